//! Child processes under a deadline, which end with their whole group even if gpuenv is killed.

mod group;
mod log;
mod running;

use std::io;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use crate::stack::hide_secrets;

pub use log::{hide_secrets_in_log, telling_lines};
pub use running::{End, Output, Running};

/// Runs a command to its end or its deadline, and gathers what it printed.
pub fn run(command: &mut Command, deadline: Duration) -> io::Result<Output> {
    Ok(Running::start(command)?.finish(deadline))
}

/// Work on a thread of its own, which can be given up on when it hangs.
pub struct Background<T>(mpsc::Receiver<T>);

impl<T: Send + 'static> Background<T> {
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || drop(sender.send(work())));
        Self(receiver)
    }

    /// `None` if it is not done within `deadline`; it may be waited for again.
    pub fn wait(&self, deadline: Duration) -> Option<T> {
        self.0.recv_timeout(deadline).ok()
    }
}

/// A command as one would type it into a shell, for logs and messages.
pub fn spell(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    show_all(words.map(|word| word.to_string_lossy()))
}

/// As [`quote_all`], without the secrets of URLs.
pub fn show_all(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    quote_all(words.into_iter().map(|word| hide_secrets(word.as_ref())))
}

/// Words joined for a POSIX shell, each quoted only where it must be.
pub fn quote_all(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

pub fn quote(word: &str) -> String {
    // shlex would also quote the `=` and `,` of every `--flag=a,b`.
    let plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "=,%+-./:@_".contains(c));
    match shlex::try_quote(word) {
        Ok(quoted) if !plain => quoted.into_owned(),
        _ => word.replace('\0', ""),
    }
}
