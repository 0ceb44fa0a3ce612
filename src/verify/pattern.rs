//! Test data for the probes. It is quick to write and to check, and reveals a lost, shifted or misrouted block.

/// The number of words after which the data repeats. It is prime, so a shift by a page or chunk never goes unseen.
const PERIOD: u32 = 16381;

pub struct Pattern(Vec<u8>);

impl Pattern {
    pub fn of(word: impl Fn(u32) -> [u8; 4]) -> Self {
        Self((0..PERIOD).flat_map(word).collect())
    }

    /// A pattern in which every bit varies, and which differs for each seed.
    pub fn seeded(seed: usize) -> Self {
        Self::of(|index| (index + 1).wrapping_add((seed as u32) << 14).wrapping_mul(0x9e37_79b1).to_ne_bytes())
    }

    pub fn fill(&self, data: &mut [u8]) {
        data.chunks_mut(self.0.len()).for_each(|chunk| chunk.copy_from_slice(&self.0[..chunk.len()]));
    }

    /// The error describes the first byte that differs from the pattern.
    pub fn check(&self, data: &[u8]) -> Result<(), String> {
        let mut chunks = data.chunks(self.0.len()).enumerate();
        let wrong = chunks.find(|(_, chunk)| !self.0.starts_with(chunk)).and_then(|(number, chunk)| {
            let (at, (got, sent)) = chunk.iter().zip(&self.0).enumerate().find(|(_, (got, sent))| got != sent)?;
            let at = number * self.0.len() + at;
            Some(format!("byte {at} of {} is {got:#04x}, not {sent:#04x}", data.len()))
        });
        wrong.map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_a_flipped_bit_a_shifted_page_and_another_sender() {
        let (pattern, mut data) = (Pattern::seeded(1), vec![0; 1 << 20]);
        assert!(pattern.check(&data).is_err());
        pattern.fill(&mut data);
        assert_eq!(pattern.check(&data), Ok(()));
        assert!(Pattern::seeded(2).check(&data).is_err());
        assert!(pattern.check(&data[65536..]).is_err());
        data[(1 << 20) - 1] ^= 1;
        assert!(pattern.check(&data).unwrap_err().starts_with("byte 1048575 of 1048576"));
    }
}
