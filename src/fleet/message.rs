//! Classifies what a node sent as a report or as a failure to report, and wraps it with where it came from.

use regex::bytes::regex;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::launcher::CommandEnd;
use super::model::{Fleet, ReportKind};
use crate::stack::document::Format;
use crate::stack::{Error, Finding, FindingId, Report, Result, Timestamp};

const MAX_QUOTE: usize = 200;
const BY_HAND: &str = "run `gpuenv doctor --json` on that node and see what it prints";

/// The callback that receives each message as it is read.
pub type Sink<'a> = &'a mut dyn FnMut(Envelope) -> Result<()>;

/// A message with its sender and its place in the input.
pub struct Envelope {
    pub node: String,
    /// The file and line.
    pub location: String,
    /// When that file was last written.
    pub modified: Option<Timestamp>,
    pub message: Message,
    /// Set for a login banner or a launcher's message, which counts only if nothing else from the node explains it.
    pub is_fallback: bool,
}

impl Envelope {
    pub fn new(node: String, location: String, message: Message) -> Self {
        Self { node, location, modified: None, message, is_fallback: false }
    }

    pub fn fallback(node: String, location: String, message: Message) -> Self {
        Self { is_fallback: true, ..Self::new(node, location, message) }
    }
}

pub enum Message {
    Report(ReportKind, Box<Report>),
    /// The output of an earlier `gpuenv fleet --json`.
    Summary(Box<Fleet>),
    Failure(Box<Finding>),
    /// JSON that shows no sign of being gpuenv's.
    Foreign(Box<Finding>),
    /// A file or directory that was not read to its end.
    Unread(Error),
    /// The launcher's message about how the node's command ended.
    Ended(CommandEnd),
}

/// The fields that identify a gpuenv document of any kind and format version.
#[derive(Deserialize)]
struct Header {
    format: u64,
    kind: Option<String>,
    status: Option<String>,
    error: Option<ErrorBody>,
}

#[derive(Deserialize)]
struct ErrorBody {
    code: Option<String>,
    message: String,
    hint: Option<String>,
}

impl Message {
    pub fn parse(json: &[u8]) -> Self {
        let report = serde_json::from_slice::<Report>(json).map_err(|cause| cause.to_string());
        match report.map(|report| (report.kind.parse(), report)) {
            Ok((Ok(kind), report)) => Self::Report(kind, Box::new(report)),
            other => match serde_json::from_slice(json) {
                Ok(summary) => Self::Summary(summary),
                Err(_) => Self::why_no_report(json, &other.err().unwrap_or_default()),
            },
        }
    }

    fn why_no_report(json: &[u8], cause: &str) -> Self {
        let no_report = || format!("the JSON is not a gpuenv report: {cause}");
        if let Err(cause) = serde_json::from_slice::<IgnoredAny>(json) {
            let summary = match cause.is_eof() {
                true => "the report is cut off".to_owned(),
                false => format!("the report is not valid JSON: {cause}"),
            };
            return if regex!(r#""format"\s*:\s*\d+\s*,"#).is_match(json) {
                Self::unreadable(&summary, BY_HAND)
            } else {
                Self::foreign(&summary)
            };
        }
        match serde_json::from_slice::<Header>(json) {
            Err(_) | Ok(Header { kind: None, status: None, error: None, .. }) => Self::foreign(&no_report()),
            Ok(Header { format, .. }) if serde_json::from_value::<Format>(format.into()).is_err() => {
                let summary = format!("the report has format {format}, which this gpuenv cannot read");
                Self::unreadable(&summary, "merge the reports with the gpuenv release that made them")
            }
            Ok(Header { error: Some(ErrorBody { code, message, hint }), .. }) => match code.as_deref() {
                Some("unreachable") => Self::no_report_sent(&message),
                _ => Self::unreadable(&format!("gpuenv did not run: {message}"), hint.as_deref().unwrap_or(BY_HAND)),
            },
            Ok(Header { kind: Some(kind), .. }) if kind.parse::<ReportKind>().is_err() => Self::other_command(&kind),
            Ok(_) => Self::unreadable(&no_report(), BY_HAND),
        }
    }

    fn foreign(summary: &str) -> Self {
        let finding = Finding::fail(FindingId::FleetUnreadable, "", shortened(summary));
        let fix = format!("if no node sent it, leave it out of the input; otherwise {BY_HAND}");
        Self::Foreign(Box::new(finding.fix(fix)))
    }

    /// The message is not shortened, because it names a path.
    pub fn of_error(error: &Error) -> Self {
        let finding = Finding::fail(FindingId::FleetUnreadable, "", &error.message);
        Self::Failure(Box::new(Finding { fix: Vec::from_iter(error.hint.clone()), ..finding }))
    }

    /// For an expected node that sent nothing, when part of the input could not be read.
    pub fn maybe_unread(path: &str) -> Self {
        let summary = format!("its report may be in {path}, which was not read");
        let finding = Finding::fail(FindingId::FleetUnreadable, "", summary);
        Self::Failure(Box::new(finding.fix("make that path readable or leave it out, and run `gpuenv fleet` again")))
    }

    pub fn other_command(kind: &str) -> Self {
        let summary = format!("this is the output of `gpuenv {kind}`, not of doctor or verify");
        Self::unreadable(&summary, "leave it out of the input")
    }

    pub fn plain_text(line: &[u8]) -> Self {
        match str::from_utf8(line) {
            Ok("") => Self::no_report_sent("it printed only a blank line"),
            Ok(line) if line.trim_start().starts_with("ssh: ") => Self::no_report_sent(line.trim()),
            Ok(line) => Self::unreadable(&format!("sent text that is not a report: {}", line.trim()), BY_HAND),
            Err(_) => Self::unreadable("sent bytes that are not UTF-8 text", "save the report as UTF-8"),
        }
    }

    fn unreadable(summary: &str, fix: &str) -> Self {
        Self::Failure(Box::new(Finding::fail(FindingId::FleetUnreadable, "", shortened(summary)).fix(fix)))
    }

    /// For a node that sent a report, but whose command then crashed or hung.
    pub fn cut_short(note: &str) -> Self {
        let summary = shortened(&format!("a further report may be lost, as the launcher says: {note}"));
        let finding = Finding::fail(FindingId::FleetNoReport, "", summary);
        Self::Failure(Box::new(finding.fix("run the same command on that node and see how it ends")))
    }

    pub fn no_report_sent(reason: &str) -> Self {
        let finding = Finding::fail(FindingId::FleetNoReport, "", shortened(&format!("sent no report: {reason}")));
        Self::Failure(Box::new(finding.fix("check that the node is up and can be reached, and that it has gpuenv")))
    }
}

/// The host that a document names, even if the document is not valid JSON.
pub fn host_in(json: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(regex!(r#""host"\s*:\s*"([^"\\]+)""#).captures(json)?.get(1)?.as_bytes()).into_owned())
}

/// Whether an incomplete document is the start of `gpuenv fleet --json` output, with sorted keys or not.
pub fn starts_a_summary(json: &[u8]) -> bool {
    regex!(r#""counts"\s*:\s*\{[^{}]*"missing"\s*:"#).is_match(json.get(..8 << 10).unwrap_or(json))
}

fn shortened(text: &str) -> String {
    text.char_indices().nth(MAX_QUOTE).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}
