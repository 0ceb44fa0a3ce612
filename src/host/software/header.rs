//! Reads the macros of a C header.

use std::path::Path;

use crate::host::Root;
use crate::stack::Version;

/// Versions stand near the top, and `cuda.h` is a megabyte long.
const HEAD: u64 = 64 << 10;

pub struct Header(String);

impl Header {
    pub fn read(root: &Root, path: &Path) -> Option<Self> {
        let head = root.bytes(path, HEAD)?;
        // A zero byte means that this is not text. Reading the whole file records why.
        let text = if head.contains(&0) { root.text(path)? } else { String::from_utf8_lossy(&head).into_owned() };
        Some(Self(text))
    }

    /// What follows `#define NAME` on its line.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.0.match_indices(name).find_map(|(at, _)| {
            let before = self.0.get(..at)?.trim_end_matches([' ', '\t']).strip_suffix("define")?;
            let after = self.0.get(at + name.len()..)?.strip_prefix([' ', '\t'])?;
            before.trim_end().ends_with('#').then(|| after.lines().next().unwrap_or_default().trim())
        })
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        Some(Version::leading(self.value(name)?.trim_start_matches('('))?.major())
    }

    /// A version that has one macro for each field.
    pub fn version(&self, names: &[impl AsRef<str>]) -> Option<Version> {
        let fields: Option<Vec<u32>> = names.iter().map(|name| self.number(name.as_ref())).collect();
        fields.filter(|fields| !fields.is_empty()).map(|fields| Version::from_fields(&fields))
    }

    /// The number in the last `#if` that compares `name` with this sign.
    pub fn limit(&self, name: &str, sign: &str) -> Option<u32> {
        let limit = |line: &str| Version::leading(line.split_once(name)?.1.trim_start().strip_prefix(sign)?);
        Some(self.0.lines().rev().filter(|line| line.starts_with("#if")).find_map(limit)?.major())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_whole_names_in_definitions_only() {
        let text = "/* CUDA_VERSION 1 */\r\n#define __CUDA_VERSION 2\r\n#define CUDA_VERSION_X 3\r\n#  define CUDA_VERSION\t 12040 /* x */\r\n";
        assert_eq!(Header(text.into()).number("CUDA_VERSION"), Some(12040));
        assert_eq!(Header(text.into()).number("VERSION"), None);
    }

    #[test]
    fn reads_the_limit_of_a_comparison() {
        let header = Header("#if __GNUC__ > 13\n#endif\n#if __GNUC__ >= 4\n#if (__clang_major__ >= 18) || x".into());
        assert_eq!((header.limit("__GNUC__", ">"), header.limit("__clang_major__", ">=")), (Some(13), Some(18)));
    }
}
