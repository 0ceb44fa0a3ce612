//! Finds the signatures' anchors in a log quickly, so that regular expressions run on only a few lines.
//!
//! The text is first normalised to lower-case letters and digits, so wrapping, spacing, quotes and case do not matter.
//! An automaton for hundreds of anchors would have to step through every byte. Instead, only every fourth position is
//! looked up, in a hash table of the five-byte n-grams from the rarest window of each long anchor.

use aho_corasick::{AhoCorasick, MatchKind};

use crate::stack::{ErrorCode, Result};

pub const MIN_ANCHOR: usize = 4;
const NGRAM: usize = 5;
const STRIDE: usize = 4;
/// An anchor of at least this length always contains a whole n-gram that starts at a sampled position.
const LONG: usize = NGRAM + STRIDE - 1;
const SLOT_BITS: u32 = 16;

/// Maps a letter or digit to its lower case, and any other byte to 0.
static FOLDED: [u8; 256] = {
    let mut table = [0; 256];
    let mut byte = 0_u8;
    while byte < 128 {
        if byte.is_ascii_alphanumeric() {
            table[byte as usize] = byte.to_ascii_lowercase();
        }
        byte += 1;
    }
    table
};

/// Appends the letters and digits of `text`, in lower case.
pub fn normalise(text: &[u8], out: &mut Vec<u8>) {
    // This loop sees every byte of the log, so it has no branch, and its `u8` index needs no bounds check.
    let mut buffer = [0; 256];
    for chunk in text.chunks(255) {
        let mut kept = 0_u8;
        for &byte in chunk {
            let folded = FOLDED[usize::from(byte)];
            buffer[usize::from(kept)] = folded;
            kept += u8::from(folded != 0);
        }
        out.extend_from_slice(&buffer[..usize::from(kept)]);
    }
}

pub fn key(anchor: &str) -> Vec<u8> {
    let mut key = Vec::new();
    normalise(anchor.as_bytes(), &mut key);
    key
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub start: usize,
    pub end: usize,
    pub signature: usize,
}

struct Anchor {
    key: Vec<u8>,
    signature: usize,
}

/// One n-gram of a long anchor.
struct Ngram {
    anchor: usize,
    /// The window of the anchor that contains the n-gram. Comparing it rejects most false candidates cheaply.
    window: [u8; LONG],
    in_window: usize,
    in_anchor: usize,
}

pub struct Prefilter {
    long: Vec<Anchor>,
    /// Indexed by an n-gram's hash. Holds 0 for no entry, or else the index in `buckets` plus one.
    slots: Vec<u32>,
    buckets: Vec<Vec<Ngram>>,
    short: Vec<Anchor>,
    any_short: AhoCorasick,
}

impl Prefilter {
    /// Takes the anchors of each signature, in order.
    pub fn new<'a>(signatures: impl Iterator<Item = &'a [String]>) -> Result<Self> {
        let (long, short): (Vec<_>, Vec<_>) = signatures
            .enumerate()
            .flat_map(|(signature, anchors)| anchors.iter().map(move |text| Anchor { key: key(text), signature }))
            .partition(|anchor| anchor.key.len() >= LONG);
        let (mut slots, mut buckets) = (vec![0; 1 << SLOT_BITS], Vec::new());
        for (anchor, (start, window)) in rarest_windows(&long).into_iter().enumerate() {
            for (in_window, ngram) in window.array_windows().enumerate() {
                let slot = &mut slots[slot_of(ngram)];
                if *slot == 0 {
                    buckets.push(Vec::new());
                    *slot = buckets.len() as u32;
                }
                buckets[*slot as usize - 1].push(Ngram { anchor, window, in_window, in_anchor: start + in_window });
            }
        }
        let any_short = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostFirst)
            .build(short.iter().map(|anchor| &anchor.key))
            .map_err(|cause| ErrorCode::BadFile.error(format!("the signatures' anchors can't be used: {cause}")))?;
        Ok(Self { long, slots, buckets, short, any_short })
    }

    /// Replaces `hits` with every occurrence of an anchor in `normalised`, in order.
    pub fn find(&self, normalised: &[u8], hits: &mut Vec<Hit>) {
        hits.clear();
        let mut try_at = |start: usize, anchor: &Anchor| {
            let end = start.wrapping_add(anchor.key.len());
            // Checking the last byte first avoids most full comparisons.
            if normalised.get(start..end).is_some_and(|text| text.last() == anchor.key.last() && text == anchor.key) {
                hits.push(Hit { start, end, signature: anchor.signature });
            }
        };
        let mut at = 0;
        while let Some(ngram) = normalised.get(at..).and_then(<[u8]>::first_chunk) {
            if let Some(bucket) = self.slots[slot_of(ngram)].checked_sub(1) {
                for entry in &self.buckets[bucket as usize] {
                    let window = normalised.get(at.wrapping_sub(entry.in_window)..).and_then(<[u8]>::first_chunk);
                    if window == Some(&entry.window) {
                        try_at(at.wrapping_sub(entry.in_anchor), &self.long[entry.anchor]);
                    }
                }
            }
            at += STRIDE;
        }
        let mut from = 0;
        while let Some(found) = normalised.get(from..).and_then(|rest| self.any_short.find(rest)) {
            self.short.iter().for_each(|anchor| try_at(from + found.start(), anchor));
            from += found.start() + 1;
        }
        hits.sort_unstable();
    }
}

/// For each anchor, the window whose n-grams occur least in other anchors, and its offset. Words that many anchors
/// share, such as "failed", are also the most common words in a log of errors.
fn rarest_windows(long: &[Anchor]) -> Vec<(usize, [u8; LONG])> {
    let mut holders = vec![0_usize; 1 << SLOT_BITS];
    for ngram in long.iter().flat_map(|anchor| anchor.key.array_windows()) {
        holders[slot_of(ngram)] += 1;
    }
    let sharing = |window: &[u8; LONG]| window.array_windows().map(|ngram| holders[slot_of(ngram)]).sum::<usize>();
    let rarest = |anchor: &Anchor| {
        let windows = anchor.key.array_windows().copied().enumerate();
        windows.min_by_key(|(_, window)| sharing(window)).expect("a long anchor has a stretch")
    };
    long.iter().map(rarest).collect()
}

fn slot_of(&[a, b, c, d, e]: &[u8; NGRAM]) -> usize {
    let word = u64::from(u32::from_le_bytes([a, b, c, d])) | u64::from(e) << 32;
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOT_BITS)) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_plain_search_finds() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut word = |length| (0..random.usize(length)).map(|_| random.char('a'..='b')).collect::<String>();
        for _ in 0..20 {
            let anchors: Vec<Vec<String>> = (0..12).map(|_| vec![word(MIN_ANCHOR..20)]).collect();
            // Long anchors rarely occur by chance, so plant some, including at both ends.
            let text = format!("{}{}{}{}{}", anchors[0][0], word(0..200), anchors[1][0], word(0..200), anchors[2][0]);
            let mut hits = Vec::new();
            Prefilter::new(anchors.iter().map(Vec::as_slice)).unwrap().find(text.as_bytes(), &mut hits);
            let mut found: Vec<_> = hits.iter().map(|hit| (hit.start, hit.signature)).collect();
            found.sort_unstable();
            let everywhere = (0..text.len()).flat_map(|start| (0..anchors.len()).map(move |one| (start, one)));
            let plain: Vec<_> =
                everywhere.filter(|&(start, one)| text[start..].starts_with(&anchors[one][0])).collect();
            assert_eq!(found, plain);
        }
    }
}
