//! Small helpers for parsing and writing names.

use strum::VariantArray;

/// The known word closest to a mistyped one, if any is close.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored = known.into_iter().map(|word| (strsim::jaro_winkler(&typed, &word.to_lowercase()), word));
    let (likeness, word) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness > 0.7).then_some(word)
}

/// One lasting copy of each text, so that a name which was read from a file can be as cheap to pass as a built-in one.
pub fn intern(text: &str) -> &'static str {
    internment::Intern::<str>::from(text).as_ref()
}

/// Whether the text starts with a letter and has only letters, digits and `separator`.
pub fn is_plain_name(text: &str, separator: char) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == separator)
}

/// Formats `1 port` or `2 ports`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn is_sha256(text: &str) -> bool {
    hex::decode(text).is_ok_and(|bytes| bytes.len() == 32)
}

/// Parses one of an enum's names, in any letter case. The error suggests the nearest name, or lists them all.
pub fn parse_keyword<T: VariantArray + Copy + Into<&'static str>>(what: &str, text: &str) -> Result<T, String> {
    find_by_name(what, text, T::VARIANTS.iter().copied(), Into::into)
}

/// Like [`parse_keyword`], for choices that are not an enum.
pub fn find_by_name<T: Copy>(
    what: &str,
    text: &str,
    choices: impl Iterator<Item = T> + Clone,
    name: impl Fn(T) -> &'static str,
) -> Result<T, String> {
    let text = text.trim();
    choices.clone().find(|choice| name(*choice).eq_ignore_ascii_case(text)).ok_or_else(|| {
        let names: Vec<&str> = choices.map(name).collect();
        match nearest(text, names.iter().copied()) {
            Some(near) => format!("unknown {what} `{text}`; did you mean `{near}`?"),
            None => format!("unknown {what} `{text}`; use one of {}", names.join(", ")),
        }
    })
}

/// A Python package's name as a wheel's file name spells it. pip takes `-`, `_` and `.`, and either case, as alike.
pub fn wheel_name(name: &str) -> String {
    name.replace(['-', '.'], "_").to_lowercase()
}
