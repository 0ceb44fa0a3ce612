//! Hides the secrets of the URLs in free text: a message, a command, or what another program printed.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::safe_url::{HIDDEN, SafeUrl, is_of_scheme, shown};

/// Punctuation that may follow a URL without being part of it.
const CLOSING: [char; 10] = ['\'', '"', '`', ')', ']', '>', ',', '.', ':', ';'];

pub fn hide_secrets(mut text: &str) -> String {
    let mut hidden = String::with_capacity(text.len());
    while let Some(at) = text.find("://") {
        let (before, from_url) = text.split_at(text[..at].trim_end_matches(is_of_scheme).len());
        let url = &from_url[..length_of_url(from_url, at - before.len() + "://".len())];
        hidden += before;
        // A list of URLs may have no spaces, and a URL may appear in the path of another.
        let next = url.match_indices("://").nth(1).filter(|(at, _)| !url[..*at].contains(['?', '#']));
        let first = next.map(|(at, _)| url[..at].trim_end_matches(is_of_scheme).trim_end_matches(CLOSING));
        let first = first.filter(|first| SafeUrl::new(*first).looks_whole()).unwrap_or(url);
        hidden += &SafeUrl::new(first).to_string();
        text = &from_url[first.len()..];
    }
    hidden + text
}

/// Also hides the pieces of URLs that Python's libraries print: a path with no server, and the start of a password that
/// they took for a port.
pub fn hide_secrets_in_output(text: &str) -> String {
    static PIECE: LazyLock<Regex> = LazyLock::new(|| {
        let path = r"(?<lead>: )(?<path>/t/\S+|/\S*\?\S*=\S*)";
        let port = r"(?<port>cast to integer value as |nonnumeric port: |Failed to parse: [^\s/:]+:)[^/\n][^\n]*";
        Regex::new(&format!("{path}|{port}")).expect("it is valid")
    });
    let hide = |found: &Captures| match found.name("port") {
        Some(words) => format!("{}{HIDDEN}", words.as_str()),
        None => format!("{}{}", &found["lead"], shown(&found["path"], true)),
    };
    PIECE.replace_all(&hide_secrets(text), hide).into_owned()
}

/// A URL ends with its word, unless that word ends inside a password with a space. `body` is where its scheme ends.
fn length_of_url(text: &str, body: usize) -> usize {
    let end_of_word = |from: usize| {
        let word = text[from..].split(char::is_whitespace).next().unwrap_or_default();
        let trimmed = word.trim_end_matches(CLOSING);
        // The bracket that closes an IPv6 address is part of the URL.
        let has_bracket = trimmed.contains('[') && !trimmed.contains(']') && word[trimmed.len()..].starts_with(']');
        from + trimmed.len() + usize::from(has_bracket)
    };
    let end = end_of_word(body);
    if SafeUrl::new(&text[..end]).looks_whole() {
        return end;
    }
    let line = text[end..].lines().next().unwrap_or_default();
    line.split("://").next().and_then(|rest| rest.rfind('@')).map_or(end, |at| end_of_word(end + at))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_url_of_a_text_loses_its_secrets_and_nothing_else_changes() {
        for (text, hidden) in [
            (
                "a 'http://me:a b@c d@e.f/g', then (https://h.i/j?k=l).",
                "a 'http://***@e.f/g', then (https://h.i/j?***).",
            ),
            ("https://a.b/c,https://me:word@d.e/f", "https://a.b/c,https://***@d.e/f"),
            ("--index=http://me:a#1@127.0.0.1:9\nme@home", "--index=http://***@127.0.0.1:9\nme@home"),
            ("for url: /t/TOKEN/c/f (why)", "for url: /t/***/c/f (why)"),
            ("broken': /stack/?sig=SECRET", "broken': /stack/?***"),
            ("Port could not be cast to integer value as 'SECRET'", "Port could not be cast to integer value as ***"),
        ] {
            assert_eq!(hide_secrets_in_output(text), hidden);
            assert_eq!(hide_secrets_in_output(hidden), hidden);
        }
        for text in ["see 'http://a.b:9', [http://[::1]] or me@a.b", "://", "ä://", "http:// x", "`/tmp/t/a/b`: why?"]
        {
            assert_eq!(hide_secrets_in_output(text), text);
        }
    }
}
