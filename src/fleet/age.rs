//! Decides whether a report is recent enough to describe its node, for `--max-age`.

use std::time::Duration;

use super::model::ReportKind;
use crate::stack::{Finding, FindingId, Status, Timestamp, count};

pub enum Age {
    /// The report is used. The finding is present if its age could not be determined.
    Current(Option<Box<Finding>>),
    /// The report was made at this time, which is too long ago.
    Stale(Timestamp),
}

impl Age {
    /// Uses the report's own time, or the file's time if the report has none or is dated in the future. Clocks may
    /// differ by up to `limit`.
    pub fn of(own: Option<Timestamp>, file: Option<Timestamp>, now: Timestamp, limit: Duration) -> Self {
        let is_ahead = |time: &Timestamp| time.since(now) > limit;
        match (own.filter(|time| !is_ahead(time)).or(file), own.or(file)) {
            (Some(made), _) if now.since(made) > limit => Self::Stale(made),
            (_, Some(claimed)) => Self::Current(is_ahead(&claimed).then(|| Box::new(ahead(claimed, now)))),
            (_, None) => Self::Current(Some(Box::new(undated()))),
        }
    }
}

pub fn stale(kind: ReportKind, made: Timestamp, status: Status) -> Finding {
    let summary = format!("its {kind} report is {} old, so it was not counted", roughly(Timestamp::now().since(made)));
    Finding::fail(FindingId::FleetStale, kind.to_string(), summary)
        .evidence(format!("it dates from {made}, and its status was {status}"))
        .fix(format!("check that the node is up and that its clock is right, and run `gpuenv {kind}` there again"))
        .fix("to judge old reports on purpose, raise --max-age or give `--max-age none`")
}

fn ahead(claimed: Timestamp, now: Timestamp) -> Finding {
    let summary = format!("its report is dated {} ahead, so its age is not known", roughly(claimed.since(now)));
    Finding::warn(FindingId::FleetClock, "", summary)
        .evidence(format!("it is dated {claimed}"))
        .fix("set the clocks of that node and of this host, and make the report again")
}

fn undated() -> Finding {
    let summary = "its report has no time and came through a pipe, so its age was not checked";
    Finding::skip(FindingId::FleetStale, "", summary).fix("upgrade gpuenv on that node, or name the report's file")
}

/// Formats a duration in the largest unit of which it has at least two.
fn roughly(span: Duration) -> String {
    let seconds = span.as_secs() as usize;
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "second"));
    count(seconds / length, unit)
}
