//! Reads gzip, zstd, xz and bzip2 by their first bytes. Names cannot be trusted: one of NVIDIA's `.txz` files is a
//! plain tar.

use std::io::{self, BufReader, Cursor, Read};

enum Compression {
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

fn compression_of(head: &[u8]) -> Option<Compression> {
    match head {
        [0x1f, 0x8b, ..] => Some(Compression::Gzip),
        // pzstd starts its files with a skippable frame.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Compression::Zstd),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Compression::Xz),
        [b'B', b'Z', b'h', _, b'1', b'A', ..] => Some(Compression::Bzip2),
        _ => None,
    }
}

pub fn is_compressed(head: &[u8]) -> bool {
    compression_of(head).is_some()
}

/// Decompresses `stream`, or passes it through if it is not compressed.
pub fn decompressed<'a>(mut stream: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut head = Vec::new();
    stream.by_ref().take(6).read_to_end(&mut head)?;
    let compression = compression_of(&head);
    let whole = BufReader::with_capacity(128 << 10, Cursor::new(head).chain(stream));
    Ok(match compression {
        Some(Compression::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
        Some(Compression::Zstd) => Box::new(zstd::Decoder::with_buffer(whole)?),
        Some(Compression::Xz) => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(whole)),
        Some(Compression::Bzip2) => Box::new(bzip2::bufread::MultiBzDecoder::new(whole)),
        None => Box::new(whole),
    })
}
