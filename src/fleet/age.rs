//! Whether a report is recent enough to speak for its node.

use std::time::Duration;

use super::node::Kind;
use crate::stack::{Finding, FindingId, Status, Timestamp, count};

pub enum Age {
    /// The report counts. A finding comes with it if its age could not be told.
    Current(Option<Box<Finding>>),
    /// It was made at this time, and says nothing about the node today.
    Stale(Timestamp),
}

impl Age {
    /// The report's own time counts, and its file's where it has none or one in the future. Clocks may differ by as
    /// much as `limit`.
    pub fn of(own: Option<Timestamp>, file: Option<Timestamp>, now: Timestamp, limit: Duration) -> Self {
        let is_ahead = |time: &Timestamp| time.since(now) > limit;
        match (own.filter(|time| !is_ahead(time)).or(file), own.or(file)) {
            (Some(made), _) if now.since(made) > limit => Self::Stale(made),
            (_, Some(claimed)) => Self::Current(is_ahead(&claimed).then(|| Box::new(ahead(claimed, now)))),
            (_, None) => Self::Current(Some(Box::new(undated()))),
        }
    }
}

pub fn stale(kind: Kind, made: Timestamp, status: Status) -> Finding {
    let summary = format!("its {kind} report is {} old, so it was not counted", roughly(Timestamp::now().since(made)));
    Finding::new(Status::Fail, FindingId::FleetStale, kind.into_str(), summary)
        .evidence(format!("it dates from {made}, and its status was {status}"))
        .fix(format!("check that the node is up and that its clock is right, and run `gpuenv {kind}` there again"))
        .fix("to judge old reports on purpose, raise --max-age or give `--max-age none`")
}

fn ahead(claimed: Timestamp, now: Timestamp) -> Finding {
    let summary = format!("its report is dated {} ahead, so its age is not known", roughly(claimed.since(now)));
    Finding::new(Status::Warn, FindingId::FleetClock, "", summary)
        .evidence(format!("it is dated {claimed}"))
        .fix("set the clocks of that node and of this host, and make the report again")
}

fn undated() -> Finding {
    let summary = "its report has no time and came through a pipe, so its age was not checked";
    Finding::new(Status::Skip, FindingId::FleetStale, "", summary)
        .fix("upgrade gpuenv on that node, or name the report's file")
}

/// In the largest unit that it holds twice.
fn roughly(span: Duration) -> String {
    let seconds = span.as_secs() as usize;
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "second"));
    count(seconds / length, unit)
}
