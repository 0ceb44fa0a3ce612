//! Reads one file or pipe, and works out which node sent each report, error message and launcher message in it.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufReader};
use std::mem::take;

use super::hostlist::NameIndex;
use super::launcher::{LauncherMessage, is_launcher};
use super::limits;
use super::message::{Envelope, Message, Sink, host_in, starts_a_summary};
use super::split::{Segment, SegmentContent, Splitter};
use crate::stack::{Error, ErrorCode, Result, Timestamp};

#[derive(Default)]
pub struct InputReader {
    name: String,
    /// The node that the file is named after. A pipe has none, and nor does a single file of many nodes' output.
    owner: Option<String>,
    modified: Option<Timestamp>,
    /// gpuenv documents that have been parsed but not yet passed on.
    ready: Vec<Envelope>,
    unlabelled_documents: usize,
    /// The node for each label that has carried a gpuenv document.
    labels_with_json: HashMap<String, String>,
    /// The nodes that reported under an srun task number. The numbers themselves repeat from step to step.
    nodes_of_tasks: NameIndex,
    /// The last non-JSON line of each label. Whether the labels are node names is known only at the end.
    fallbacks: BTreeMap<String, Envelope>,
    /// The first JSON document of each label that is not gpuenv's.
    foreign: BTreeMap<Option<String>, Envelope>,
    /// The launcher's messages about each node, with the task number if srun gives one.
    notes: Vec<(Option<String>, Envelope)>,
    has_too_many_notes: bool,
    /// Text that belongs to no node. Between two documents, only the first line of the last paragraph is kept.
    orphans: Vec<OrphanLine>,
    /// How many of those lines came before the last document.
    settled_orphans: usize,
    /// The line number of the last such line, and whether it had a label.
    last_orphan: Option<(usize, bool)>,
}

struct OrphanLine {
    line: usize,
    has_label: bool,
    message: Message,
}

impl InputReader {
    pub fn new(name: String, owner: Option<String>) -> Self {
        Self { name, owner, ..Self::default() }
    }

    pub fn read(mut self, file: io::Result<File>, sink: Sink) -> Result<()> {
        tracing::trace!("reading reports from {}", self.name);
        let file = match file {
            Ok(file) => file,
            Err(cause) => return self.fail(&cause, sink),
        };
        self.modified = file.metadata().ok().as_ref().and_then(Timestamp::of_file);
        let (mut splitter, mut last_document) = (Splitter::new(BufReader::new(file)), 0);
        let mut allowance = limits::BYTES_WITHOUT_REPORT;
        loop {
            let has_more = match splitter.advance(&mut |segment| self.take(segment)) {
                Ok(has_more) => has_more,
                Err(cause) => return self.fail(&cause, sink),
            };
            if !self.ready.is_empty() {
                (last_document, allowance) = (splitter.bytes_read, limits::BYTES_WITHOUT_REPORT);
                self.ready.drain(..).try_for_each(&mut *sink)?;
            }
            if self.has_too_many_notes || splitter.labels() > limits::NODES {
                return self.refuse(&format!("it names more than the limit of {} nodes", limits::NODES), sink);
            }
            if splitter.bytes_read - last_document > allowance + splitter.labels() * limits::BYTES_PER_LABEL {
                if allowance == limits::SUMMARY_BYTES || !starts_a_summary(splitter.open_document()) {
                    return self.refuse(&format!("it runs for over {} MiB without a report", allowance >> 20), sink);
                }
                allowance = limits::SUMMARY_BYTES;
            }
            if !has_more {
                return self.finish(sink);
            }
        }
    }

    fn take(&mut self, segment: Segment) {
        match segment.content {
            SegmentContent::Json(json) => self.document(segment.label, segment.line, json),
            SegmentContent::Other { text, whole } => match segment.label.filter(|label| is_launcher(label)) {
                Some(launcher) => self.note(launcher, segment.line, text),
                None => self.other_line(segment.label, segment.line, text, whole),
            },
        }
    }

    fn location(&self, line: usize) -> String {
        format!("{}:{line}", self.name)
    }

    fn document(&mut self, label: Option<&str>, line: usize, json: &[u8]) {
        // A trace file has millions of objects, and only the first one needs to be reported.
        if !self.foreign.is_empty()
            && memchr::memmem::find(json, br#""format""#).is_none()
            && self.foreign.contains_key(&label.map(str::to_owned))
        {
            return;
        }
        let (message, location) = (Message::parse(json), self.location(line));
        let host = match &message {
            Message::Report(_, report) => report.host.clone().filter(|host| !host.trim().is_empty()),
            Message::Failure(_) => host_in(json),
            Message::Foreign(_) => {
                let node = label.map_or_else(|| location.clone(), node_of_label);
                self.foreign.entry(label.map(str::to_owned)).or_insert(Envelope::new(node, location, message));
                return;
            }
            Message::Summary(_) | Message::Ended(_) | Message::Unread(_) => None,
        };
        self.unlabelled_documents += usize::from(label.is_none());
        self.settled_orphans = self.orphans.len();
        // Prefer the label to the host name in the report, because the label is the name that the administrator used.
        let node = (label.filter(|label| !is_task_number(label)).map(str::to_owned).or(host))
            .or_else(|| label.map(node_of_label))
            .or_else(|| self.owner.clone().filter(|_| self.unlabelled_documents == 1))
            .unwrap_or_else(|| location.clone());
        if label.is_some_and(is_task_number) {
            self.nodes_of_tasks.insert(&node, 0);
        }
        self.labels_with_json.extend(label.map(|label| (label.to_owned(), node.clone())));
        self.ready.push(Envelope { modified: self.modified, ..Envelope::new(node, location, message) });
    }

    fn note(&mut self, launcher: &str, line: usize, text: &[u8]) {
        let text = String::from_utf8_lossy(text);
        let Some(note) = LauncherMessage::read(launcher, text.trim(), limits::NODES - self.notes.len()) else {
            self.has_too_many_notes = true;
            return;
        };
        let (mut tasks, location) = (note.tasks.into_iter(), self.location(line));
        for node in note.nodes {
            let envelope = Envelope::fallback(node, location.clone(), Message::Ended(note.end.clone()));
            self.notes.push((tasks.next(), envelope));
        }
    }

    fn other_line(&mut self, label: Option<&str>, line: usize, text: &[u8], whole: &[u8]) {
        if let Some(label) = label {
            let fallback = Envelope::fallback(node_of_label(label), self.location(line), Message::plain_text(text));
            self.fallbacks.insert(label.to_owned(), fallback);
        }
        let has_label = label.is_some();
        if self.last_orphan.replace((line, has_label)) != Some((line - 1, has_label)) {
            self.orphans.extract_if(self.settled_orphans.., |orphan| orphan.has_label == has_label).for_each(drop);
            self.orphans.push(OrphanLine { line, has_label, message: Message::plain_text(whole) });
        }
    }

    fn finish(mut self, sink: Sink) -> Result<()> {
        // In a node's own file, the `bash` of `bash: gpuenv: command not found` is not a node.
        let is_anonymous = self.owner.is_none() && self.unlabelled_documents == 0 && !self.foreign.contains_key(&None);
        let labels_are_nodes = !self.labels_with_json.is_empty() || is_anonymous;
        self.join_tasks_with_nodes();
        if labels_are_nodes {
            self.fallbacks.retain(|label, _| !self.labels_with_json.contains_key(label));
            take(&mut self.fallbacks).into_values().try_for_each(&mut *sink)?;
            self.orphans.retain(|orphan| !orphan.has_label);
        }
        if labels_are_nodes || self.owner.is_none() {
            take(&mut self.notes).into_iter().try_for_each(|(_, note)| sink(note))?;
        }
        let mut foreign = take(&mut self.foreign).into_values();
        if !labels_are_nodes && self.unlabelled_documents == 0 {
            // A file without any gpuenv document is reported once, whatever else it holds.
            let text = self.orphans.pop().map(|orphan| orphan.message);
            let message = foreign.next().map(|json| json.message).or(text);
            let message = message.unwrap_or(Message::no_report_sent("the file is empty"));
            let node = self.owner.unwrap_or_else(|| self.name.clone());
            return sink(Envelope::new(node, self.name, message));
        }
        if labels_are_nodes {
            foreign.try_for_each(&mut *sink)?;
        } else if let Some(json) = foreign.next() {
            sink(Envelope { node: json.location.clone(), ..json })?;
        }
        if self.owner.is_some() && !labels_are_nodes && self.unlabelled_documents == 1 {
            return Ok(());
        }
        take(&mut self.orphans).into_iter().try_for_each(|OrphanLine { line, message, .. }| {
            let location = self.location(line);
            sink(Envelope::new(location.clone(), location, message))
        })
    }

    /// Links task numbers to nodes. srun labels output by task, but its own messages use the Slurm node name, which may
    /// differ from the host name.
    fn join_tasks_with_nodes(&mut self) {
        for (task, json) in &mut self.foreign {
            if let Some(node) = task.as_ref().and_then(|task| self.labels_with_json.get(task)) {
                json.node.clone_from(node);
            }
        }
        for (task, note) in self.notes.iter_mut().filter_map(|(task, note)| Some((task.as_ref()?, note))) {
            let is_verdict = matches!(&note.message, Message::Ended(end) if end.is_verdict());
            if let Some(node) = self.labels_with_json.get(task) {
                if is_verdict && self.nodes_of_tasks.find(&note.node).is_none() {
                    note.node.clone_from(node);
                }
            } else if let Some(json) = self.foreign.get_mut(&Some(task.clone())) {
                json.node.clone_from(&note.node);
                self.fallbacks.remove(task);
            } else if let Some(fallback) = self.fallbacks.get_mut(task) {
                fallback.node.clone_from(&note.node);
            }
        }
    }

    fn fail(self, cause: &io::Error, sink: Sink) -> Result<()> {
        let message = format!("{} cannot be read: {cause}", self.name);
        self.give_up(ErrorCode::UnreadableFile.error(message).hint("check the path and its permissions"), sink)
    }

    fn refuse(self, reason: &str, sink: Sink) -> Result<()> {
        let error = limits::exceeded(format!("{} was not read to its end: {reason}", self.name));
        self.give_up(error, sink)
    }

    /// One node's unreadable file becomes a finding. If the file holds the whole fleet, the command fails instead.
    fn give_up(self, error: Error, sink: Sink) -> Result<()> {
        match self.owner {
            Some(node) => sink(Envelope::new(node, self.name, Message::Unread(error))),
            None => Err(error),
        }
    }
}

fn is_task_number(label: &str) -> bool {
    label.bytes().all(|byte| byte.is_ascii_digit())
}

fn node_of_label(label: &str) -> String {
    if is_task_number(label) { format!("task{label}") } else { label.to_owned() }
}
