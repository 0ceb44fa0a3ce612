//! A dotted number that keeps its spelling: `535.104.05` and `24.10-1.1.4.0` are not semver.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

use itertools::Itertools;
use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

const SEPARATORS: [char; 2] = ['.', '-'];

/// Ordered and compared by its numbers alone.
#[derive(Clone, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", extend("pattern" = "^[0-9]+([.-][0-9]+)*$"))]
pub struct Version {
    text: Arc<str>,
    fields: Arc<[u32]>,
}

impl Version {
    pub fn from_fields(fields: &[u32]) -> Self {
        Self { text: fields.iter().join(".").into(), fields: fields.into() }
    }

    /// The dotted number that `text` starts with: `5.15.0` of `5.15.0-119-generic`.
    pub fn leading(text: &str) -> Option<Self> {
        let number = text.trim_start().split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        number.trim_end_matches('.').parse().ok()
    }

    pub fn fields(&self) -> &[u32] {
        &self.fields
    }

    pub fn major(&self) -> u32 {
        self.fields.first().copied().unwrap_or(0)
    }

    pub fn minor(&self) -> u32 {
        self.fields.get(1).copied().unwrap_or(0)
    }

    /// The first `count` fields, spelled as before.
    pub fn truncated(&self, count: usize) -> Self {
        let count = count.clamp(1, self.fields.len().max(1));
        let end = self.text.match_indices(SEPARATORS).nth(count - 1).map_or(self.text.len(), |(at, _)| at);
        Self { text: self.text[..end].into(), fields: self.fields.iter().take(count).copied().collect() }
    }

    /// With zeros up to `count` fields: GDRCopy 2.5 is also typed as 2.5.0.
    pub fn padded(&self, count: usize) -> Self {
        let mut fields = self.fields.to_vec();
        fields.resize(count.max(fields.len()), 0);
        Self::from_fields(&fields)
    }

    /// The lowest version that `>self` matches.
    pub fn successor(&self) -> Self {
        let mut fields = self.fields.to_vec();
        if let Some(last) = fields.last_mut() {
            *last = last.saturating_add(1);
        }
        Self::from_fields(&fields)
    }

    pub fn starts_with(&self, series: &Self) -> bool {
        self.fields.starts_with(&series.fields)
    }

    /// Whether the fields that both have are equal, as for `12.4` and `12.4.1`.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.starts_with(other) || other.starts_with(self)
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.trim();
        let bare = bare.strip_prefix(['v', 'V']).unwrap_or(bare);
        let number = |field: &str| field.parse().ok().filter(|_| !field.starts_with('+'));
        let fields: Option<Arc<[u32]>> = bare.split(SEPARATORS).map(number).collect();
        let fields = fields.ok_or_else(|| format!("`{text}` is not a version such as 12.4 or 2.27.7"))?;
        Ok(Self { text: bare.into(), fields })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.fields == other.fields
    }
}

impl Eq for Version {}

impl Hash for Version {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fields.hash(state);
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        self.fields.cmp(&other.fields)
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn keeps_its_spelling_and_orders_by_number() {
        assert_eq!(version("535.104.05").to_string(), "535.104.05");
        assert!(version("535.104.05") > version("535.86.10"));
        assert!(version("24.10-1.1.4.0") > version("24.07-0.6.1.0"));
        assert!(version("2.20") > version("2.2"));
        assert_eq!(version("24.07-0.6").truncated(2).as_str(), "24.07");
    }

    #[test]
    fn refuses_what_is_no_number() {
        for text in ["", "12.", "1..2", "abc", "1.+2", "99999999999", "１２"] {
            assert!(text.parse::<Version>().is_err(), "{text}");
        }
    }

    #[test]
    fn finds_the_number_that_a_text_starts_with() {
        assert_eq!(Version::leading("5.15.0-119-generic"), Some(version("5.15.0")));
        assert_eq!(Version::leading("2.35."), Some(version("2.35")));
        assert_eq!(Version::leading("none"), None);
    }
}
