//! Finds anchors in text that is boiled down to its letters and digits.
//!
//! In that form, wrapping, spacing, quotes and letter case make no difference. An automaton for hundreds of anchors
//! must step through every byte, so long anchors are instead looked for at every fourth position, through a table
//! of the five-byte pieces in each one's least common stretch.

use aho_corasick::{AhoCorasick, MatchKind};

use crate::stack::{Error, ErrorCode, Result};

pub const SHORTEST: usize = 4;
const PIECE: usize = 5;
const STRIDE: usize = 4;
/// Wherever an anchor this long lies, a sampled position starts a whole piece of it.
const LONG: usize = PIECE + STRIDE - 1;
const SLOT_BITS: u32 = 16;

/// A letter or digit in lower case; 0 for any other byte.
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
pub fn boil_down(text: &[u8], out: &mut Vec<u8>) {
    // No branch, and an index that can't leave the buffer: this loop sees every byte of the log.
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
    boil_down(anchor.as_bytes(), &mut key);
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

/// A piece of a long anchor.
struct Clue {
    anchor: usize,
    /// The stretch that the piece is from. One comparison of it turns most candidates away.
    stretch: [u8; LONG],
    in_stretch: usize,
    in_anchor: usize,
}

pub struct Sieve {
    long: Vec<Anchor>,
    /// For each hash of a piece, 0 or one more than its index in `buckets`.
    slots: Vec<u32>,
    buckets: Vec<Vec<Clue>>,
    short: Vec<Anchor>,
    any_short: AhoCorasick,
}

impl Sieve {
    /// Takes each signature's anchors.
    pub fn new<'a>(signatures: impl Iterator<Item = &'a [String]>) -> Result<Self> {
        let (long, short): (Vec<_>, Vec<_>) = signatures
            .enumerate()
            .flat_map(|(signature, anchors)| anchors.iter().map(move |text| Anchor { key: key(text), signature }))
            .partition(|anchor| anchor.key.len() >= LONG);
        let (mut slots, mut buckets) = (vec![0; 1 << SLOT_BITS], Vec::new());
        for (anchor, (start, stretch)) in rarest_stretches(&long).into_iter().enumerate() {
            for (in_stretch, piece) in stretch.array_windows().enumerate() {
                let slot = &mut slots[slot_of(piece)];
                if *slot == 0 {
                    buckets.push(Vec::new());
                    *slot = buckets.len() as u32;
                }
                buckets[*slot as usize - 1].push(Clue { anchor, stretch, in_stretch, in_anchor: start + in_stretch });
            }
        }
        let any_short = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostFirst)
            .build(short.iter().map(|anchor| &anchor.key))
            .map_err(|cause| {
                Error::new(ErrorCode::BadFile, format!("the signatures' anchors can't be used: {cause}"))
            })?;
        Ok(Self { long, slots, buckets, short, any_short })
    }

    /// Replaces `hits` with every anchor in `boiled`, in order.
    pub fn find(&self, boiled: &[u8], hits: &mut Vec<Hit>) {
        hits.clear();
        let mut try_at = |start: usize, anchor: &Anchor| {
            let end = start.wrapping_add(anchor.key.len());
            // The last byte spares most calls to compare the whole.
            if boiled.get(start..end).is_some_and(|text| text.last() == anchor.key.last() && text == anchor.key) {
                hits.push(Hit { start, end, signature: anchor.signature });
            }
        };
        let mut at = 0;
        while let Some(piece) = boiled.get(at..).and_then(<[u8]>::first_chunk) {
            if let Some(bucket) = self.slots[slot_of(piece)].checked_sub(1) {
                for clue in &self.buckets[bucket as usize] {
                    let stretch = boiled.get(at.wrapping_sub(clue.in_stretch)..).and_then(<[u8]>::first_chunk);
                    if stretch == Some(&clue.stretch) {
                        try_at(at.wrapping_sub(clue.in_anchor), &self.long[clue.anchor]);
                    }
                }
            }
            at += STRIDE;
        }
        let mut from = 0;
        while let Some(found) = boiled.get(from..).and_then(|rest| self.any_short.find(rest)) {
            self.short.iter().for_each(|anchor| try_at(from + found.start(), anchor));
            from += found.start() + 1;
        }
        hits.sort_unstable();
    }
}

/// For each anchor, the stretch whose pieces the fewest others hold, and where it starts. Words that many anchors
/// share, such as "failed", are also those that fill a log of errors.
fn rarest_stretches(long: &[Anchor]) -> Vec<(usize, [u8; LONG])> {
    let mut holders = vec![0_usize; 1 << SLOT_BITS];
    for piece in long.iter().flat_map(|anchor| anchor.key.array_windows()) {
        holders[slot_of(piece)] += 1;
    }
    let sharing = |stretch: &[u8; LONG]| stretch.array_windows().map(|piece| holders[slot_of(piece)]).sum::<usize>();
    let rarest = |anchor: &Anchor| {
        let stretches = anchor.key.array_windows().copied().enumerate();
        stretches.min_by_key(|(_, stretch)| sharing(stretch)).expect("a long anchor has a stretch")
    };
    long.iter().map(rarest).collect()
}

fn slot_of(&[a, b, c, d, e]: &[u8; PIECE]) -> usize {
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
            let anchors: Vec<Vec<String>> = (0..12).map(|_| vec![word(SHORTEST..20)]).collect();
            // Long anchors seldom turn up by chance, so some are planted, also at both ends.
            let text = [&anchors[0][0], &word(0..200), &anchors[1][0], &word(0..200), &anchors[2][0]]
                .map(String::as_str)
                .concat();
            let mut hits = Vec::new();
            Sieve::new(anchors.iter().map(Vec::as_slice)).unwrap().find(text.as_bytes(), &mut hits);
            let mut found: Vec<_> = hits.iter().map(|hit| (hit.start, hit.signature)).collect();
            found.sort_unstable();
            let everywhere = (0..text.len()).flat_map(|start| (0..anchors.len()).map(move |one| (start, one)));
            let plain: Vec<_> =
                everywhere.filter(|&(start, one)| text[start..].starts_with(&anchors[one][0])).collect();
            assert_eq!(found, plain);
        }
    }
}
