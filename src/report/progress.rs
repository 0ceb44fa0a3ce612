//! Shows an install's progress on standard error. A terminal gets bars. Anything else gets one line for each stage
//! and for each tenth of a build.

use std::io::Write;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use crate::install::{Progress, Task};

const WAITING: &str = "{spinner} {prefix:18} {msg} ({elapsed})";
const COUNTING: &str = "{spinner} {prefix:18} {msg:12} {wide_bar} {decimal_bytes}/{decimal_total_bytes} ({eta})";
const BUILDING: &str = "{spinner} {prefix:18} {msg} {wide_bar} {left} ({elapsed})";

#[derive(Default)]
pub struct Bars(MultiProgress);

impl Progress for Bars {
    fn task(&self, title: &str) -> Box<dyn Task> {
        let bar = ProgressBar::no_length().with_style(style(WAITING)).with_prefix(title.to_owned());
        let bar = self.0.add(bar.with_finish(ProgressFinish::AndClear));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Box::new(Bar(bar))
    }

    fn note(&self, text: &str) {
        self.0.suspend(|| line(text));
    }
}

struct Bar(ProgressBar);

impl Task for Bar {
    fn stage(&self, name: &str) {
        if self.0.is_hidden() {
            line(&format!("{}: {name}", self.0.prefix()));
        }
        self.0.set_style(style(WAITING));
        self.0.set_message(name.to_owned());
        self.0.set_length(0);
        self.0.reset();
    }

    fn expect(&self, bytes: u64) {
        self.0.inc_length(bytes);
        self.0.set_style(style(COUNTING));
    }

    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }

    fn reach(&self, percent: u64) {
        let (before, text) = (self.0.position(), share_done(percent, self.0.elapsed()));
        if self.0.is_hidden() && percent / 10 > before / 10 {
            line(&format!("{}: {}: {text}", self.0.prefix(), self.0.message()));
        }
        self.0.set_style(style(&BUILDING.replace("{left}", &text)));
        self.0.set_length(100);
        self.0.set_position(percent);
    }
}

/// Estimates the time left from the pace so far, as in `40%, about 3 min left`.
fn share_done(percent: u64, elapsed: Duration) -> String {
    match (elapsed.as_secs() * 100_u64.saturating_sub(percent)).checked_div(percent) {
        Some(seconds @ 90..) => format!("{percent}%, about {} min left", (seconds + 30) / 60),
        Some(seconds) if percent < 100 => format!("{percent}%, about {} s left", seconds.max(1).next_multiple_of(5)),
        _ => format!("{percent}%"),
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

fn line(text: &str) {
    // A failure to show progress must not fail the install.
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_the_pace_so_far() {
        let after = |seconds, percent| share_done(percent, Duration::from_secs(seconds));
        assert_eq!(
            [after(60, 25), after(120, 80), after(0, 50), after(9, 0), after(200, 100)],
            ["25%, about 3 min left", "80%, about 30 s left", "50%, about 5 s left", "0%", "100%"]
        );
    }
}
