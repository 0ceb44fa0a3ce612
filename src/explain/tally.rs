//! What one signature matched, in bounded memory, and the short cuts that keep a flood of its lines cheap.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use rustc_hash::FxHashSet;

use super::block::Block;
use super::passage::Sighting;
use super::signature::Across;

/// After this many matches, or this many misses, lines like those already examined are passed over.
const FLOOD: u64 = 1000;
const SWAMPED: u64 = 10 * FLOOD;
/// The most ranks, hosts or remembered lines that are kept.
const MOST: usize = 1 << 16;
const MOST_VALUES: usize = 16;

/// The words by which one process's greeting differs from the next one's.
static WHEREABOUTS: LazyLock<Regex> = LazyLock::new(|| {
    RegexBuilder::new(
        r"(?i)\b(?:(?:on|at|from|processor|host|hostname|node|pid)\W+)+\S+|\b[a-z][a-z-]*\d\S*|\([^)]*\)|\[[^\]]*\]",
    )
    .unicode(false)
    .build()
    .expect("the pattern is valid")
});

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: usize,
    /// How many lines of text come before it. One line of JSON may hold many.
    pub position: usize,
    pub line: u64,
    pub quote: String,
}

impl Place {
    pub fn new(file: usize, block: &Block, line: usize, quote: String) -> Self {
        Self { file, position: block.position(line), line: block.number(line), quote }
    }

    pub fn is_at(&self, other: &Self) -> bool {
        (self.file, self.position) == (other.file, other.position)
    }
}

/// A file, and the host and rank as far as the line tells them.
type Speaker = (usize, Option<String>, Option<u32>);

#[derive(Default)]
pub struct Tally {
    /// The first match in each file.
    pub firsts: Vec<Place>,
    pub first_value: Option<String>,
    pub count: u64,
    pub ranks: BTreeSet<u32>,
    pub hosts: BTreeSet<String>,
    /// Each value with its first line, and who gave it.
    pub values: BTreeMap<String, (Place, BTreeSet<Speaker>)>,
    greetings: FxHashSet<u64>,
    greeting_repeats: bool,
    misses: u64,
    missed_shapes: FxHashSet<u64>,
    fields: Vec<Range<usize>>,
    known_speakers: FxHashSet<u64>,
}

impl Tally {
    /// Whether this line can add nothing. A line of a known speaker is still counted.
    pub fn passes_over(&mut self, line: &[u8], sequel: &[u8], file: usize) -> bool {
        if self.count >= FLOOD && self.known_speakers.contains(&self.speaker(line, file)) {
            self.count += 1;
            return true;
        }
        self.misses >= FLOOD && self.missed_shapes.contains(&self.shape(line, sequel))
    }

    pub fn miss(&mut self, line: &[u8], sequel: &[u8]) {
        self.misses += 1;
        if self.misses >= FLOOD && self.missed_shapes.len() < MOST {
            self.missed_shapes.insert(self.shape(line, sequel));
        }
    }

    pub fn add(&mut self, sighting: Sighting, place: Place, line: &[u8], across: Option<Across>) {
        self.count += 1;
        self.fields = sighting.fields;
        if self.count >= FLOOD && self.known_speakers.len() < MOST {
            self.known_speakers.insert(self.speaker(line, place.file));
        }
        if across == Some(Across::SeveralProcesses) && sighting.rank.is_none() && self.count < FLOOD {
            let greeting = WHEREABOUTS.replace_all(sighting.message.as_bytes(), b"");
            self.greeting_repeats |= !self.greetings.insert(hash(0, greeting.trim_ascii_end(), |word| word));
        }
        if let Some(value) = sighting.value {
            self.add_value(value, (place.file, sighting.host.clone(), sighting.rank), &place);
        }
        self.ranks.extend(sighting.rank.filter(|_| self.ranks.len() < MOST));
        self.hosts.extend(sighting.host.filter(|_| self.hosts.len() < MOST));
        if self.firsts.last().is_none_or(|first| first.file != place.file) {
            self.firsts.push(place);
        }
    }

    pub fn first_in(&self, file: usize) -> Option<&Place> {
        self.firsts.get(self.firsts.binary_search_by_key(&file, |place| place.file).ok()?)
    }

    /// Lines of different files have no order, so either may have come first.
    pub fn may_precede(&self, other: &Self) -> bool {
        let Some(later) = other.firsts.first() else { return false };
        self.firsts.iter().any(|place| place.file != later.file || place.position < later.position)
    }

    pub fn shows(&self, across: Option<Across>) -> bool {
        match across {
            None => self.count > 0,
            Some(Across::SeveralValues) => self.values.len() > 1,
            Some(Across::SeveralHosts) => self.hosts.len() > 1,
            Some(Across::SeveralProcesses) => self.ranks.len() > 1 || self.hosts.len() > 1 || self.greeting_repeats,
            // The same speakers with two values are two runs, one after the other.
            Some(Across::ValuesDiffer) => {
                let speakers = || self.values.values().map(|(_, speakers)| speakers);
                speakers().any(|one| speakers().any(|other| one.is_disjoint(other)))
            }
        }
    }

    fn add_value(&mut self, value: String, speaker: Speaker, place: &Place) {
        self.first_value.get_or_insert_with(|| value.clone());
        if self.values.len() < MOST_VALUES || self.values.contains_key(&value) {
            let (_, speakers) = self.values.entry(value).or_insert_with(|| (place.clone(), BTreeSet::new()));
            speakers.extend(Some(speaker).filter(|_| speakers.len() < MOST / MOST_VALUES));
        }
    }

    /// Stands for a line's length and what it holds where the last match had its host, rank and value.
    fn speaker(&self, line: &[u8], file: usize) -> u64 {
        let fields = self.fields.iter().filter_map(|field| line.get(field.start.saturating_sub(1)..=field.end));
        fields.fold((file as u64) << 32 | line.len() as u64, |seed, field| hash(seed, field, |word| word))
    }

    /// Stands for a line, whatever its decimal and hexadecimal digits are. Those in `sequel`, right after the anchor,
    /// are often an error's number, so they count unless they prove to differ in every line.
    fn shape(&self, line: &[u8], sequel: &[u8]) -> u64 {
        let seed = if self.misses < SWAMPED { hash(0, sequel, |word| word) } else { 0 };
        hash(seed, line, |word| word.map(|byte| if matches!(byte, b'0'..=b'9' | b'a'..=b'f') { b'0' } else { byte }))
    }
}

fn hash(seed: u64, bytes: &[u8], mask: impl Fn([u8; 8]) -> [u8; 8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    // By shifts: reading a word that was just written byte by byte stalls the processor.
    let last = rest.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)).to_le_bytes();
    words.iter().chain([&last]).fold(seed, |hash, word| {
        (hash ^ u64::from_le_bytes(mask(*word))).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    })
}
