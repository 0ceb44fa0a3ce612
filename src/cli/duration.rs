//! Parses the value of every `--timeout` flag.

use std::time::Duration;

/// A bare number is seconds.
pub fn timeout(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(text.trim()).ok());
    time.filter(|time| !time.is_zero()).ok_or_else(|| "give a time above zero, such as 90 or 5m".to_owned())
}
