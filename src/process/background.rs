//! Runs work on plain threads. The work mostly waits for devices, the network or child processes, so a pool with one
//! thread for each CPU would be too small.

use std::sync::mpsc;
use std::time::Duration;

/// Maps `items` on at most `threads` threads, and returns the results in order once all have finished.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], threads: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(threads.max(1)).max(1));
        let running: Vec<_> = shares.map(|share| scope.spawn(|| Vec::from_iter(share.iter().map(&work)))).collect();
        running.into_iter().flat_map(|thread| thread.join().expect("the work does not panic")).collect()
    })
}

/// Work that the caller can give up on if it hangs.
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
