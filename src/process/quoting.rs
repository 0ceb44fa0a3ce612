//! Writes commands as one would type them into a POSIX shell.

use std::process::Command;

use crate::stack::hide_secrets;

/// Formats a command for a log or a message, with the secrets of URLs hidden.
pub fn spell(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    show_all(words.map(|word| word.to_string_lossy()))
}

/// Like [`quote_all`], with the secrets of URLs hidden.
pub fn show_all(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    quote_all(words.into_iter().map(|word| hide_secrets(word.as_ref())))
}

/// Joins words for a shell, and quotes only those that need it.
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
