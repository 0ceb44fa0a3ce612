//! A point in time, to the second, written as RFC 3339 in UTC.

use std::fmt;
use std::fs::Metadata;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// The end of the year 9999, which is the last that RFC 3339 can write.
const LATEST: u64 = 253_402_300_799;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", extend("format" = "date-time"))]
pub struct Timestamp(u64);

impl Timestamp {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// When a regular file was last written. The time of a pipe says nothing about what comes through it.
    pub fn of_file(file: &Metadata) -> Option<Self> {
        file.modified().ok().filter(|_| file.is_file()).map(Self::from)
    }

    pub fn unix_seconds(self) -> u64 {
        self.0
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_secs(self.0.saturating_sub(earlier.0))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().min(LATEST))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(self.0)).fmt(to)
    }
}

impl FromStr for Timestamp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = humantime::parse_rfc3339_weak(text);
        time.map(Self::from).map_err(|_| format!("`{text}` is not a time in UTC such as 2026-01-02T03:04:05Z"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_time_that_a_file_can_have_is_written_and_read_back() {
        let span = Duration::from_secs(1 << 40);
        for (time, text) in [(UNIX_EPOCH - span, "1970-01-01T00:00:00Z"), (UNIX_EPOCH + span, "9999-12-31T23:59:59Z")] {
            assert_eq!(Timestamp::from(time).to_string(), text);
            assert_eq!(text.parse(), Ok(Timestamp::from(time)));
        }
    }
}
