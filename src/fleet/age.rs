//! Decides whether a report is recent enough to describe its node, for `--max-age`.

use std::time::Duration;

use super::model::ReportKind;
use crate::stack::{Finding, FindingId, Status, Timestamp, count};

/// Returns the time at which the report was made, if that is longer ago than `limit`. The report's own time is used, or
/// the file's time if the report has none or is dated in the future. Clocks may differ by up to `limit`.
pub fn stale_since(own: Option<Timestamp>, file: Option<Timestamp>, limit: Duration) -> Option<Timestamp> {
    let now = Timestamp::now();
    own.filter(|time| time.since(now) <= limit).or(file).filter(|made| now.since(*made) > limit)
}

/// The finding for a report whose age cannot be determined from the time that it claims.
pub fn unknown(claimed: Option<Timestamp>, limit: Duration) -> Option<Finding> {
    let Some(claimed) = claimed else {
        let summary = "its report has no time and came through a pipe, so its age was not checked";
        let finding = Finding::skip(FindingId::FleetStale, "", summary);
        return Some(finding.fix("upgrade gpuenv on that node, or name the report's file"));
    };
    let ahead = Some(claimed.since(Timestamp::now())).filter(|ahead| *ahead > limit)?;
    let summary = format!("its report is dated {} ahead, so its age is not known", roughly(ahead));
    let finding = Finding::warn(FindingId::FleetClock, "", summary).evidence(format!("it is dated {claimed}"));
    Some(finding.fix("set the clocks of that node and of this host, and make the report again"))
}

pub fn stale(kind: ReportKind, made: Timestamp, status: Status) -> Finding {
    let summary = format!("its {kind} report is {} old, so it was not counted", roughly(Timestamp::now().since(made)));
    Finding::fail(FindingId::FleetStale, kind.to_string(), summary)
        .evidence(format!("it dates from {made}, and its status was {status}"))
        .fix(format!("check that the node is up and that its clock is right, and run `gpuenv {kind}` there again"))
        .fix("to judge old reports on purpose, raise --max-age or give `--max-age none`")
}

/// Formats a duration in the largest unit of which it has at least two.
fn roughly(span: Duration) -> String {
    let seconds = span.as_secs() as usize;
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "second"));
    count(seconds / length, unit)
}
