//! Picks the first real cause from what the signatures matched.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::json;

use super::Scan;
use super::signature::{Across, Role, Signature};
use super::tally::{Place, Tally};
use crate::stack::{Error, ErrorCode, Finding, FindingId, Status, Version};

/// The id of the finding that says that no cause is known.
pub const UNKNOWN: FindingId = FindingId::LogUnknown;
/// The id of the finding for a file that was not examined, or not to its end.
pub const UNREADABLE: FindingId = FindingId::LogUnreadable;
/// How far conditions are followed, so that a circle of them in an overlay ends.
const DEEPEST: usize = 5;

/// A signature that the log holds, with its conditions met.
struct Seen<'a> {
    signature: &'a Signature,
    tally: &'a Tally,
    first: &'a Place,
    role: Role,
}

impl Seen<'_> {
    fn id(&self) -> FindingId {
        self.signature.finding.unwrap_or(UNKNOWN)
    }

    fn fill(&self, template: &str) -> String {
        template.replace("{value}", self.tally.first_value.as_deref().unwrap_or("?"))
    }
}

/// The signatures that matched, before their conditions on each other are applied.
struct Conditions<'a>(&'a [(&'a Signature, &'a Tally)]);

impl Conditions<'_> {
    fn by(&self, signature: &Signature, tally: &Tally, depth: usize) -> bool {
        let Some(depth) = depth.checked_sub(1) else { return true };
        let version = |tally: &Tally| Version::leading(tally.first_value.as_deref()?);
        let exceeds = |other| version(tally).zip(version(other)).is_some_and(|(own, other)| own > other);
        signature.with.iter().all(|name| self.named(name, depth).is_some())
            && signature.without.iter().all(|name| self.named(name, depth).is_none())
            && !signature.not_after.iter().any(|name| self.all_named(name, depth).any(|other| other.may_precede(tally)))
            && signature.exceeds.as_ref().is_none_or(|name| self.named(name, depth).is_some_and(exceeds))
    }

    fn named(&self, name: &str, depth: usize) -> Option<&Tally> {
        self.all_named(name, depth).next()
    }

    fn all_named(&self, name: &str, depth: usize) -> impl Iterator<Item = &Tally> {
        let found = self.0.iter().filter(move |(one, tally)| one.is_called(name) && self.by(one, tally, depth));
        found.map(|(_, tally)| *tally)
    }
}

impl Scan<'_> {
    /// The cause (`fail`), silent faults (`warn`), later errors (`skip`), and what is not known (`skip`). Never `ok`.
    pub fn findings(&self) -> Vec<Finding> {
        let seen = self.seen();
        let with_role = |role| seen.iter().filter(move |one| one.role == role);
        let causes = self.first_in_each_file(&seen);
        let raised = causes.iter().map(|cause| (*cause, Status::Fail));
        let warnings = with_role(Role::Warning).map(|warning| (warning, Status::Warn));
        let later = with_role(Role::Cause).chain(with_role(Role::Symptom)).map(|error| (error, Status::Skip));
        let mut findings: Vec<Finding> = Vec::new();
        for (one, status) in raised.chain(warnings).chain(later) {
            if findings.iter().all(|finding| finding.id != one.id()) {
                let finding = self.finding(one, status, &seen);
                findings.push(match causes.first().filter(|_| status == Status::Skip) {
                    Some(cause) => finding.follows_from(cause.id()),
                    None => finding,
                });
            }
        }
        let is_quoted = |place: &Place| with_role(Role::Warning).any(|warning| warning.first.is_at(place));
        let unexplained = self.first_error.as_ref().filter(|place| !is_quoted(place));
        if findings.is_empty() || (causes.is_empty() && unexplained.is_some()) {
            findings.push(self.unknown(&seen, unexplained));
        }
        findings.extend(
            self.unread.iter().map(|unread| {
                Finding::new(Status::Skip, UNREADABLE, &unread.name, &unread.reason).fix(unread.next_step)
            }),
        );
        findings
    }

    /// Why there is no verdict, where no part of the input could be read as a log.
    pub fn refusal(&self) -> Option<Error> {
        let is_telling = || self.findings().iter().any(|finding| finding.status >= Status::Warn);
        let unread = self.unread.first().filter(|_| !self.has_text && !is_telling())?;
        Some(Error::new(ErrorCode::UnreadableFile, &unread.reason).hint(unread.next_step))
    }

    /// In the order of the log. On one line, the signature with more conditions comes first, then the later defined.
    fn seen(&self) -> Vec<Seen<'_>> {
        let all = self.signatures.all.iter().zip(&self.tallies).rev();
        let matched: Vec<_> = all.filter(|(signature, tally)| tally.shows(signature.across)).collect();
        let met = Conditions(&matched);
        let mut seen: Vec<Seen> = (matched.iter().filter(|(signature, tally)| met.by(signature, tally, DEEPEST)))
            .filter_map(|&(signature, tally)| {
                let is_fatal = signature.fatal_with.iter().any(|name| met.named(name, DEEPEST).is_some());
                let role = if is_fatal { Role::Cause } else { signature.role };
                Some(Seen { signature, tally, first: tally.firsts.first()?, role })
            })
            .collect();
        seen.sort_by_key(|one| (one.first.file, one.first.position, Reverse(one.signature.with.len())));
        seen
    }

    /// Lines of different files have no order, so each file's first cause counts. Any cause outranks any symptom.
    fn first_in_each_file<'s, 'a>(&self, seen: &'s [Seen<'a>]) -> Vec<&'s Seen<'a>> {
        let role = if seen.iter().any(|one| one.role == Role::Cause) { Role::Cause } else { Role::Symptom };
        let first_in = |file| {
            let line = |one: &Seen| Some(one.tally.first_in(file)?.position);
            let lines = seen.iter().filter(|one| one.role == role).filter_map(|one| Some((line(one)?, one)));
            lines.min_by_key(|(line, _)| *line).map(|(_, one)| one)
        };
        (0..self.files.len()).filter_map(first_in).collect()
    }

    fn finding(&self, one: &Seen, status: Status, seen: &[Seen]) -> Finding {
        let (signature, file) = (one.signature, &self.files[one.first.file]);
        let mut finding = Finding::new(status, one.id(), file, one.fill(&signature.summary));
        let mut places = vec![one.first];
        if matches!(signature.across, Some(Across::ValuesDiffer | Across::SeveralValues)) {
            places.extend(one.tally.values.values().map(|(place, _)| place));
        }
        let support = signature.with.iter().chain(&signature.exceeds);
        places
            .extend(support.filter_map(|name| Some(seen.iter().find(|other| other.signature.is_called(name))?.first)));
        let mut quoted = BTreeSet::new();
        places.retain(|place| quoted.insert((place.file, place.position)));
        finding.evidence = places.iter().map(|place| self.cite(place)).collect();
        if let Some(earlier) = self.unexplained_before(one.first, seen).filter(|_| status == Status::Fail) {
            finding.evidence.push(format!("before it, with no known cause: {}", self.cite(earlier)));
            finding.details.insert("earlier_line".to_owned(), json!(earlier.line));
        }
        finding.fix = signature.fix.iter().map(|fix| one.fill(fix)).collect();
        finding.rule = Some(signature.name.clone());
        finding.cite = Some(signature.cite.clone());
        // A rank that only shows a symptom may be a victim, so only lines of the same weight count.
        let alike = || seen.iter().filter(|other| other.id() == one.id() && other.role == one.role);
        let ranks: BTreeSet<_> = alike().flat_map(|other| &other.tally.ranks).collect();
        let hosts: BTreeSet<_> = alike().flat_map(|other| &other.tally.hosts).collect();
        let files: BTreeSet<_> = alike().flat_map(|other| &other.tally.firsts).map(|place| place.file).collect();
        let files: Vec<_> = files.iter().map(|file| &self.files[*file]).collect();
        let details = [
            ("line", json!(one.first.line)),
            ("count", json!(one.tally.count)),
            ("files", json!(files)),
            ("ranks", json!(ranks)),
            ("hosts", json!(hosts)),
            ("alternatives", json!(signature.or)),
        ];
        finding.details.extend(details.map(|(name, value)| (name.to_owned(), value)));
        finding
    }

    /// The log's first error, where it comes before `cause` and is no part of a known message: it may be the real one.
    fn unexplained_before(&self, cause: &Place, seen: &[Seen]) -> Option<&Place> {
        let first =
            self.first_error.as_ref().filter(|first| first.file == cause.file && first.position < cause.position)?;
        (!seen.iter().any(|one| one.role != Role::Context && one.first.is_at(first))).then_some(first)
    }

    fn unknown(&self, seen: &[Seen], error: Option<&Place>) -> Finding {
        let consequence = seen.iter().find(|one| one.role == Role::Consequence);
        let error = error.or(consequence.map(|one| one.first));
        let summary = match error {
            Some(_) => "No known cause; this is the first line that looks like an error",
            None if !self.unread.is_empty() => "No known cause in the part that could be read",
            None if self.has_text => "No known cause, and no line looks like an error",
            None => "No known cause: the log is empty",
        };
        let file = self.files.get(error.map_or(0, |place| place.file)).map_or("", String::as_str);
        let mut finding = Finding::new(Status::Skip, UNKNOWN, file, summary);
        finding.evidence.extend(error.map(|place| self.cite(place)));
        finding.details.extend(error.map(|place| ("line".to_owned(), json!(place.line))));
        let note = |one: &Seen| format!("{}:{}: {}", self.files[one.first.file], one.first.line, one.signature.summary);
        finding
            .evidence
            .extend(consequence.into_iter().chain(seen.iter().filter(|one| one.role == Role::Harmless)).map(note));
        finding.fix.extend(consequence.iter().flat_map(|one| one.signature.fix.clone()));
        finding.fix("Run `gpuenv doctor` and `gpuenv verify` on the job's nodes")
    }

    fn cite(&self, place: &Place) -> String {
        format!("{}:{}: {}", self.files[place.file], place.line, place.quote)
    }
}

#[cfg(test)]
mod tests;
