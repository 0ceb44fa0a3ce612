//! Reads a stream one chunk at a time, and rewrites any JSON in it as plain lines for [`super::block`].

use std::io::{self, Read};

use super::json::Unwrapper;

const BLOCK_BYTES: u64 = 128 << 10;
/// The deepest nesting: a program's JSON inside a container runtime's JSON inside a log service's JSON.
const NESTING: usize = 3;

pub struct ChunkReader<R> {
    stream: R,
    /// The incomplete line at the end of the previous chunk.
    tail: Vec<u8>,
    unwrappers: [Unwrapper; NESTING],
    pub ended: bool,
    /// Why the stream ended early.
    pub error: Option<io::Error>,
}

impl<R: Read> ChunkReader<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, tail: Vec::new(), unwrappers: Default::default(), ended: false, error: None }
    }

    pub fn append_to(&mut self, bytes: &mut Vec<u8>) {
        let start = bytes.len();
        bytes.append(&mut self.tail);
        let read = self.stream.by_ref().take(BLOCK_BYTES).read_to_end(bytes);
        self.ended = !matches!(read, Ok(length) if length as u64 == BLOCK_BYTES);
        self.error = read.err();
        if !self.ended {
            // If no line ends in this chunk, cut at a comma or space, so that no escape or number is split.
            let block = &bytes[start..];
            let last = memchr::memrchr2(b'\n', b'\r', block).or_else(|| memchr::memrchr2(b',', b' ', block));
            let end =
                last.filter(|last| block.len() - last < BLOCK_BYTES as usize).map_or(block.len(), |last| last + 1);
            self.tail.extend_from_slice(&block[end..]);
            bytes.truncate(start + end);
        }
        let mut has_quotes = memchr::memchr(b'"', &bytes[start..]).is_some();
        for unwrapper in &mut self.unwrappers {
            if has_quotes || unwrapper.is_in_json() {
                let block = bytes.split_off(start);
                unwrapper.rewrite(&block, self.ended, bytes);
                has_quotes = bytes[start..] != block && memchr::memchr(b'"', &bytes[start..]).is_some();
            }
        }
    }
}
