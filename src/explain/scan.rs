//! Reads the logs of one job, and tallies what each signature matches.

use std::io::{self, Read};
use std::sync::mpsc;

use super::Signatures;
use super::block::{Block, REACH};
use super::feed::Feed;
use super::passage::examine;
use super::sieve::Hit;
use super::signature::Role;
use super::tally::{Place, Tally};
use super::unpack::Unread;

/// Enough letters and digits after an anchor to take in a PCI address and an error's number.
const SEQUEL: usize = 16;
const QUEUED_BLOCKS: usize = 8;

pub struct Scan<'a> {
    pub(super) signatures: &'a Signatures,
    /// One for each signature.
    pub(super) tallies: Vec<Tally>,
    pub(super) files: Vec<String>,
    pub(super) unread: Vec<Unread>,
    /// The first line that looks like an error and is not known to be harmless.
    pub(super) first_error: Option<Place>,
    pub(super) has_text: bool,
}

impl<'a> Scan<'a> {
    pub fn new(signatures: &'a Signatures) -> Self {
        let tallies = signatures.all.iter().map(|_| Tally::default()).collect();
        Self { signatures, tallies, files: Vec::new(), unread: Vec::new(), first_error: None, has_text: false }
    }

    /// Whether there was text to examine, and nothing was left out.
    pub fn is_complete(&self) -> bool {
        self.has_text && self.unread.is_empty()
    }

    /// One thread cuts the text into blocks while another searches them. What came before an error still counts.
    pub(super) fn read(&mut self, name: &str, text: impl Read) -> io::Result<()> {
        let file = self.files.len();
        self.files.push(name.to_owned());
        let (mut feed, mut block) = (Feed::new(text), Block::default());
        std::thread::scope(|scope| {
            let (sender, blocks) = mpsc::sync_channel(QUEUED_BLOCKS);
            scope.spawn(move || self.search(blocks, file));
            while block.advance(&mut feed) && sender.send(block.lines_alone()).is_ok() {}
        });
        feed.error.map_or(Ok(()), Err)
    }

    /// Only a known message counts in binary data. That it has none, or a word such as "error", shows nothing.
    pub(super) fn read_for_causes(&mut self, name: &str, data: impl Read) -> io::Result<()> {
        let before = (self.has_text, self.first_error.clone());
        let outcome = self.read(name, data);
        (self.has_text, self.first_error) = before;
        outcome
    }

    fn search(&mut self, blocks: mpsc::Receiver<Block>, file: usize) {
        let (mut hits, mut last_tried) = (Vec::new(), vec![None; self.tallies.len()]);
        for block in blocks {
            self.has_text |= !block.boiled.is_empty();
            self.signatures.sieve.find(&block.boiled, &mut hits);
            last_tried.fill(None);
            let mut line = 0;
            for hit in &hits {
                line = block.line_at(hit.start, line);
                if block.due.contains(&line) && last_tried[hit.signature].replace(line) != Some(line) {
                    self.try_hit(&block, hit, line, file);
                }
            }
            if self.first_error.is_none() {
                self.first_error = super::suspect::first_error(self.signatures, &block, &hits, file);
            }
        }
    }

    fn try_hit(&mut self, block: &Block, hit: &Hit, line: usize, file: usize) {
        let (signature, tally) = (&self.signatures.all[hit.signature], &mut self.tallies[hit.signature]);
        let only_first_counts = matches!(signature.role, Role::Consequence | Role::Harmless | Role::Context);
        let is_settled = only_first_counts && tally.shows(signature.across);
        let raw = block.raw(line);
        let sequel = block.boiled.get(hit.end..hit.end + SEQUEL).unwrap_or_default();
        if is_settled || tally.passes_over(raw, sequel, file) {
            return;
        }
        let last = block.line_at(hit.end - 1, line).min(line + REACH);
        match examine(signature, block, line..=last) {
            Some(sighting) => {
                let place = Place::new(file, block, line, sighting.quote.clone());
                tally.add(sighting, place, raw, signature.across);
            }
            None => tally.miss(raw, sequel),
        }
    }
}
