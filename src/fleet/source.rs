//! Reads one file or pipe, and works out which node sent what.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufReader};
use std::mem::take;

use super::launcher::{Note, is_launcher};
use super::limits;
use super::message::{EXITED_WITH_A_VERDICT, Message, host_in, starts_a_summary};
use super::roster::NameIndex;
use super::split::{Content, Piece, Splitter};
use crate::stack::{Error, ErrorCode, Result, Timestamp};

pub type Deliver<'a> = &'a mut dyn FnMut(Delivery) -> Result<()>;

pub struct Delivery {
    pub node: String,
    /// The file and line.
    pub place: String,
    /// When that file was last written.
    pub modified: Option<Timestamp>,
    pub message: Message,
    /// It counts only if nothing else that the node sent accounts for it: a login banner, or a launcher's note.
    pub is_aside: bool,
}

impl Delivery {
    pub fn new(node: String, place: String, message: Message) -> Self {
        Self { node, place, modified: None, message, is_aside: false }
    }

    fn aside(node: String, place: String, message: Message) -> Self {
        Self { is_aside: true, ..Self::new(node, place, message) }
    }
}

pub struct Source<'a> {
    name: String,
    /// The node that the file's name stands for. A pipe, or a lone file of gathered output, has none.
    owner: Option<String>,
    modified: Option<Timestamp>,
    deliver: Deliver<'a>,
    /// gpuenv's documents that are yet to be delivered.
    ready: Vec<Delivery>,
    unlabelled_documents: usize,
    /// The node behind each label that brought a document of gpuenv's.
    labels_with_json: HashMap<String, String>,
    /// The nodes behind srun's task numbers, which repeat from step to step.
    nodes_of_tasks: NameIndex,
    /// The last line that is no JSON, by label. Whether labels name nodes is known only at the end.
    asides: BTreeMap<String, Delivery>,
    /// The first JSON that is not gpuenv's, by label.
    foreign: BTreeMap<Option<String>, Delivery>,
    /// What the launcher said of each node, with the node's task where srun names it.
    notes: Vec<(Option<String>, Delivery)>,
    has_too_many_notes: bool,
    /// Text that no node's label claims. Between two documents, only the last paragraph's first line is kept.
    strays: Vec<Stray>,
    /// How many of those came before the last document.
    settled_strays: usize,
    /// The number of the last stray line, and whether it had a label.
    last_stray: Option<(usize, bool)>,
}

struct Stray {
    line: usize,
    has_label: bool,
    message: Message,
}

impl<'a> Source<'a> {
    pub fn new(name: String, owner: Option<String>, deliver: Deliver<'a>) -> Self {
        Self {
            name,
            owner,
            modified: None,
            deliver,
            ready: Vec::new(),
            unlabelled_documents: 0,
            labels_with_json: HashMap::new(),
            nodes_of_tasks: NameIndex::default(),
            asides: BTreeMap::new(),
            foreign: BTreeMap::new(),
            notes: Vec::new(),
            has_too_many_notes: false,
            strays: Vec::new(),
            settled_strays: 0,
            last_stray: None,
        }
    }

    pub fn read(mut self, file: io::Result<File>) -> Result<()> {
        let file = match file {
            Ok(file) => file,
            Err(cause) => return self.fail(&cause),
        };
        self.modified = file.metadata().ok().as_ref().and_then(Timestamp::of_file);
        let (mut splitter, mut last_document) = (Splitter::new(BufReader::new(file)), 0);
        let mut allowance = limits::BYTES_WITHOUT_REPORT;
        loop {
            let goes_on = match splitter.advance(&mut |piece| self.take(piece)) {
                Ok(goes_on) => goes_on,
                Err(cause) => return self.fail(&cause),
            };
            if !self.ready.is_empty() {
                (last_document, allowance) = (splitter.bytes_read(), limits::BYTES_WITHOUT_REPORT);
                self.ready.drain(..).try_for_each(&mut self.deliver)?;
            }
            if self.has_too_many_notes || splitter.labels() > limits::NODES {
                return self.refuse(&format!("it names more than the limit of {} nodes", limits::NODES));
            }
            if splitter.bytes_read() - last_document > allowance + splitter.labels() * limits::BYTES_PER_LABEL {
                if allowance == limits::SUMMARY_BYTES || !starts_a_summary(splitter.open_document()) {
                    return self.refuse(&format!("it runs for over {} MiB without a report", allowance >> 20));
                }
                allowance = limits::SUMMARY_BYTES;
            }
            if !goes_on {
                return self.finish();
            }
        }
    }

    fn take(&mut self, piece: Piece) {
        match piece.content {
            Content::Json(json) => self.document(piece.label, piece.line, json),
            Content::Other { text, whole } => match piece.label.filter(|label| is_launcher(label)) {
                Some(launcher) => self.note(launcher, piece.line, text),
                None => self.other_line(piece.label, piece.line, text, whole),
            },
        }
    }

    fn place(&self, line: usize) -> String {
        format!("{}:{line}", self.name)
    }

    fn document(&mut self, label: Option<&str>, line: usize, json: &[u8]) {
        // A trace has millions of objects, and its first says all there is to say.
        if !self.foreign.is_empty()
            && memchr::memmem::find(json, br#""format""#).is_none()
            && self.foreign.contains_key(&label.map(str::to_owned))
        {
            return;
        }
        let (message, place) = (Message::parse(json), self.place(line));
        let host = match &message {
            Message::Report(_, report) => report.host.clone().filter(|host| !host.trim().is_empty()),
            Message::Fault(_) => host_in(json),
            Message::Foreign(_) => {
                let node = label.map_or_else(|| place.clone(), node_of_label);
                self.foreign.entry(label.map(str::to_owned)).or_insert(Delivery::new(node, place, message));
                return;
            }
            Message::Summary(_) | Message::Ended(_) | Message::Unread(_) => None,
        };
        self.unlabelled_documents += usize::from(label.is_none());
        self.settled_strays = self.strays.len();
        // The name by which the node was called is the one that its administrator knows.
        let node = (label.filter(|label| !is_task_number(label)).map(str::to_owned).or(host))
            .or_else(|| label.map(node_of_label))
            .or_else(|| self.owner.clone().filter(|_| self.unlabelled_documents == 1))
            .unwrap_or_else(|| place.clone());
        if label.is_some_and(is_task_number) {
            self.nodes_of_tasks.insert(&node, 0);
        }
        self.labels_with_json.extend(label.map(|label| (label.to_owned(), node.clone())));
        self.ready.push(Delivery { modified: self.modified, ..Delivery::new(node, place, message) });
    }

    fn note(&mut self, launcher: &str, line: usize, text: &[u8]) {
        let text = String::from_utf8_lossy(text);
        let Some(note) = Note::read(launcher, text.trim(), limits::NODES - self.notes.len()) else {
            self.has_too_many_notes = true;
            return;
        };
        let (mut tasks, place) = (note.tasks.into_iter(), self.place(line));
        for node in note.nodes {
            self.notes.push((tasks.next(), Delivery::aside(node, place.clone(), Message::ended(note.text))));
        }
    }

    fn other_line(&mut self, label: Option<&str>, line: usize, text: &[u8], whole: &[u8]) {
        if let Some(label) = label {
            let aside = Delivery::aside(node_of_label(label), self.place(line), Message::garbage(text));
            self.asides.insert(label.to_owned(), aside);
        }
        let has_label = label.is_some();
        if self.last_stray.replace((line, has_label)) != Some((line - 1, has_label)) {
            self.strays.extract_if(self.settled_strays.., |stray| stray.has_label == has_label).for_each(drop);
            self.strays.push(Stray { line, has_label, message: Message::garbage(whole) });
        }
    }

    fn finish(mut self) -> Result<()> {
        // In a node's own file, the `bash` of `bash: gpuenv: command not found` is no node.
        let is_anonymous = self.owner.is_none() && self.unlabelled_documents == 0 && !self.foreign.contains_key(&None);
        let labels_are_nodes = !self.labels_with_json.is_empty() || is_anonymous;
        self.join_tasks_with_nodes();
        if labels_are_nodes {
            self.asides.retain(|label, _| !self.labels_with_json.contains_key(label));
            take(&mut self.asides).into_values().try_for_each(&mut self.deliver)?;
            self.strays.retain(|stray| !stray.has_label);
        }
        if labels_are_nodes || self.owner.is_none() {
            take(&mut self.notes).into_iter().try_for_each(|(_, note)| (self.deliver)(note))?;
        }
        let mut foreign = take(&mut self.foreign).into_values();
        if !labels_are_nodes && self.unlabelled_documents == 0 {
            // Whatever else it holds, a file with nothing of gpuenv's in it is listed once.
            let text = self.strays.pop().map(|stray| stray.message);
            let message = foreign.next().map(|json| json.message).or(text);
            let node = self.owner.unwrap_or_else(|| self.name.clone());
            return (self.deliver)(Delivery::new(
                node,
                self.name,
                message.unwrap_or(Message::silence("the file is empty")),
            ));
        }
        if labels_are_nodes {
            foreign.try_for_each(&mut self.deliver)?;
        } else if let Some(json) = foreign.next() {
            (self.deliver)(Delivery { node: json.place.clone(), ..json })?;
        }
        if self.owner.is_some() && !labels_are_nodes && self.unlabelled_documents == 1 {
            return Ok(());
        }
        take(&mut self.strays).into_iter().try_for_each(|Stray { line, message, .. }| {
            let place = self.place(line);
            (self.deliver)(Delivery::new(place.clone(), place, message))
        })
    }

    /// srun labels lines by task and its own notes by node, whose Slurm name need not be its host name.
    fn join_tasks_with_nodes(&mut self) {
        for (task, json) in &mut self.foreign {
            if let Some(node) = task.as_ref().and_then(|task| self.labels_with_json.get(task)) {
                json.node.clone_from(node);
            }
        }
        for (task, note) in self.notes.iter_mut().filter_map(|(task, note)| Some((task.as_ref()?, note))) {
            let is_verdict = matches!(&note.message, Message::Ended(how) if how.ends_with(EXITED_WITH_A_VERDICT));
            if let Some(node) = self.labels_with_json.get(task) {
                if is_verdict && self.nodes_of_tasks.find(&note.node).is_none() {
                    note.node.clone_from(node);
                }
            } else if let Some(json) = self.foreign.get_mut(&Some(task.clone())) {
                json.node.clone_from(&note.node);
                self.asides.remove(task);
            } else if let Some(aside) = self.asides.get_mut(task) {
                aside.node.clone_from(&note.node);
            }
        }
    }

    fn fail(self, cause: &io::Error) -> Result<()> {
        let message = format!("{} cannot be read: {cause}", self.name);
        self.give_up(Error::new(ErrorCode::UnreadableFile, message).hint("check the path and its permissions"))
    }

    fn refuse(self, reason: &str) -> Result<()> {
        let error = limits::exceeded(format!("{} was not read to its end: {reason}", self.name));
        self.give_up(error)
    }

    /// One file among many is listed with its fault. Where it is the whole fleet's, there is nothing to judge.
    fn give_up(self, error: Error) -> Result<()> {
        match self.owner {
            Some(node) => (self.deliver)(Delivery::new(node, self.name, Message::Unread(error))),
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
