//! Runs work on another thread, so that the caller can give up on it if it hangs.

use std::sync::mpsc;
use std::time::Duration;

pub struct Background<T>(mpsc::Receiver<T>);

impl<T: Send + 'static> Background<T> {
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || drop(sender.send(work())));
        Self(receiver)
    }

    /// Returns `None` if the work is not done within `deadline`. The caller may then wait again.
    pub fn wait(&self, deadline: Duration) -> Option<T> {
        self.0.recv_timeout(deadline).ok()
    }
}
