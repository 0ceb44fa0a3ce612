//! A URL that may hold a password, a token or a signature, and that never shows it.

use std::fmt;

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use schemars::JsonSchema;
use serde_with::SerializeDisplay;
use url::{Host, Url};

/// Replaces a secret.
pub const HIDDEN: &str = "***";

/// How many `@` signs are tried as the end of the credentials, so that hostile text can't make parsing slow.
const MAX_ATTEMPTS: usize = 64;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Printing or serializing it hides the user name, the password, the query and conda's `/t/TOKEN/`. Only
/// [`Self::expose`] gives them out.
#[derive(Clone, PartialEq, Eq, SerializeDisplay, JsonSchema)]
#[schemars(with = "String", inline, description = "")]
pub struct SafeUrl(String);

/// The parts of a URL as a person wrote it, who may not have percent-encoded the password.
struct UrlParts<'a> {
    /// With its `://`, or empty.
    scheme: &'a str,
    credentials: Option<&'a str>,
    /// The host and the port.
    server: &'a str,
    /// The path, the query and the fragment.
    rest: &'a str,
}

impl SafeUrl {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The URL for a request, with its credentials percent-encoded.
    pub fn expose(&self) -> Result<Url, url::ParseError> {
        Url::parse(&self.expose_text())
    }

    /// As it was written, but with its credentials percent-encoded, so that another program reads them whole.
    pub fn expose_text(&self) -> String {
        match UrlParts::of(&self.0) {
            Some(UrlParts { scheme, credentials: Some(credentials), server, rest }) => {
                format!("{scheme}{}@{server}{rest}", credentials.splitn(2, ':').map(encoded).join(":"))
            }
            _ => self.0.clone(),
        }
    }

    pub fn has_secret(&self) -> bool {
        self.to_string() != self.0
    }

    /// The last part of the path.
    pub fn file_name(&self) -> &str {
        let rest =
            UrlParts::of(&self.0).map_or("", |parts| if parts.rest.is_empty() { parts.server } else { parts.rest });
        split_path(rest).0.rsplit('/').next().unwrap_or_default()
    }

    /// Whether it has a server and a path or a domain. A URL that was cut at a space in its password does not.
    pub(super) fn looks_whole(&self) -> bool {
        UrlParts::of(&self.0).is_some_and(|parts| parts.has_domain() || parts.rest.starts_with('/'))
    }
}

impl From<Url> for SafeUrl {
    fn from(url: Url) -> Self {
        Self(url.into())
    }
}

impl<'a> UrlParts<'a> {
    /// A password may hold `#`, `/`, `?` or `@`, and a path or a query may hold `@`. So each `@` is tried as the end
    /// of the credentials, and the first that a domain follows is taken. `None` where no server can be found.
    fn of(text: &'a str) -> Option<Self> {
        let (scheme, body) = split_scheme(text);
        let reading = |at: Option<usize>| {
            let after = &body[at.map_or(0, |at| at + 1)..];
            let (server, rest) = after.split_at(after.find(['/', '?', '#']).unwrap_or(after.len()));
            let has_at_in_fragment = rest.split_once('#').is_some_and(|(_, fragment)| fragment.contains('@'));
            let is_local = at.is_none() && server.is_empty() && rest.starts_with('/');
            let parts = Self { scheme, credentials: at.map(|at| &body[..at]), server, rest };
            (is_local || is_server(server) && !has_at_in_fragment).then_some(parts)
        };
        let ends = || [None].into_iter().chain(body.match_indices('@').map(|(at, _)| Some(at)).take(MAX_ATTEMPTS));
        let is_plain = |parts: &Self| parts.credentials.is_none() && !parts.server.contains(':');
        let is_likely = |parts: &Self| parts.has_domain() || is_plain(parts) && parts.rest.starts_with('/');
        ends().filter_map(reading).find(is_likely).or_else(|| ends().find_map(reading))
    }

    fn has_domain(&self) -> bool {
        self.server.contains(['.', '[']) || self.server.split(':').next() == Some("localhost")
    }

    /// Whether a later `@` could as well be the end of the credentials.
    fn is_ambiguous(&self) -> bool {
        let is_bare_domain = self.credentials.is_none() && self.has_domain() && !self.server.contains(':');
        self.rest.contains('@') && !is_bare_domain && !self.server.is_empty()
    }
}

impl fmt::Display for SafeUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = split_scheme(&self.0).0;
        match UrlParts::of(&self.0) {
            Some(parts) if !parts.is_ambiguous() => {
                let credentials = parts.credentials.map(|_| format!("{HIDDEN}@")).unwrap_or_default();
                write!(f, "{scheme}{credentials}{}{}", parts.server, shown(parts.rest, !parts.server.is_empty()))
            }
            _ => match self.0.rsplit_once('@').filter(|(before, _)| !before.contains('?') && !before.contains("/t/")) {
                Some((_, after)) => write!(f, "{scheme}{HIDDEN}@{}", shown(after, true)),
                None if self.0 == scheme => f.write_str(scheme),
                None => write!(f, "{scheme}{HIDDEN}"),
            },
        }
    }
}

impl fmt::Debug for SafeUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn split_scheme(text: &str) -> (&str, &str) {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme).filter(|scheme| scheme.chars().all(is_of_scheme));
    text.split_at(scheme.map_or(0, |scheme| scheme.len() + "://".len()))
}

pub(super) fn is_of_scheme(character: char) -> bool {
    character.is_ascii_alphanumeric() || "+-.".contains(character)
}

fn is_server(text: &str) -> bool {
    let (host, port) = text.rsplit_once(':').filter(|_| !text.ends_with(']')).unwrap_or((text, "0"));
    port.parse::<u16>().is_ok() && host != HIDDEN && Host::parse(host).is_ok()
}

/// The path, then the query and the fragment.
fn split_path(rest: &str) -> (&str, &str) {
    rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()))
}

/// A path and what follows it, without their secrets. A fragment that only names a place on a page stays.
pub(super) fn shown(rest: &str, is_on_server: bool) -> String {
    let (path, end) = split_path(rest);
    let path = match path.split_once("/t/").and_then(|(before, after)| Some((before, after.split_once('/')?.1))) {
        Some((before, after)) if is_on_server => format!("{before}/t/{HIDDEN}/{after}"),
        _ => path.to_owned(),
    };
    match end.chars().next() {
        Some(mark) if end.len() > 1 && (mark == '?' || end.contains(['=', '?'])) => format!("{path}{mark}{HIDDEN}"),
        _ => path + end,
    }
}

/// Percent-encodes a user name or a password. If it has characters that a URL can't hold, it was not encoded yet,
/// so its `%` signs are literal too.
fn encoded(text: &str) -> String {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|_| !text.contains(['#', '/', '?']));
    utf8_percent_encode(decoded.as_deref().unwrap_or(text), RESERVED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_sent_whole_and_never_shown() {
        let passwords = ["a#b", "a/b", "a?b", "a@b", "a%b", "a%ffb", "a b", "12#b", "12/b", "/b", "a@b#c", "%41#", "ä"];
        for (password, host) in passwords.into_iter().flat_map(|one| [(one, "files.example"), (one, "127.0.0.1:80")]) {
            let url = SafeUrl::new(format!("ftp://me:{password}@{host}/d/f.tgz"));
            assert_eq!((url.to_string(), url.file_name()), (format!("ftp://***@{host}/d/f.tgz"), "f.tgz"));
            let sent = url.expose().unwrap();
            assert_eq!(percent_decode_str(sent.password().unwrap()).decode_utf8().unwrap(), password);
            assert_eq!((sent.username(), sent.path()), ("me", "/d/f.tgz"));
        }
        assert_eq!(SafeUrl::new("me%40a.b:a%23b@proxy:3128").expose_text(), "me%40a.b:a%23b@proxy:3128");
        assert_eq!(SafeUrl::new("http://me:1#b@proxy:3128").expose_text(), "http://me:1%23b@proxy:3128");
    }

    #[test]
    fn tokens_and_queries_are_hidden_and_the_rest_is_shown() {
        for (text, shown) in [
            ("https://TOKEN@a.example/f", "https://***@a.example/f"),
            ("https://TO/KEN@a.example/f", "https://***@a.example/f"),
            ("https://a.example/t/TOKEN/channel/f", "https://a.example/t/***/channel/f"),
            ("https://a.example/f?who=a@b.c&sig=SECRET", "https://a.example/f?***"),
            ("https://me:word@a.example/f?who=a@b.c&sig=SECRET", "https://***"),
            ("https://a.example/f#token=SECRET", "https://a.example/f#***"),
            ("https://me:SECRET", "https://***"),
            ("me:SECRET@a.example/f", "***@a.example/f"),
        ] {
            assert_eq!(SafeUrl::new(text).to_string(), shown);
            assert!(!SafeUrl::new(shown).has_secret(), "{shown}");
        }
        for text in ["https://a.example/p@1.0/f#top", "http://[::1]:8/f", "http://mirror", "file:///t/me@a/f"] {
            assert!(!SafeUrl::new(text).has_secret(), "{text}");
            assert_eq!(SafeUrl::new(text).expose_text(), text);
        }
    }
}
