//! Tests the cache and ELF parsers against ldconfig and against corrupted files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::cache::Cache;
use super::*;
use crate::host::{Root, Variables};

/// A small library that every glibc system has.
fn sample() -> Vec<u8> {
    let loader = Loader::of_process(&Root::live(), &Variables::new(), None);
    fs::read(loader.find("libresolv.so.2").unwrap().path).unwrap()
}

fn ldconfig(args: &[&str]) -> String {
    let output = Command::new("/sbin/ldconfig").args(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn cache_in_format(format: &str) -> (tempfile::TempDir, PathBuf) {
    let root = tempfile::tempdir().unwrap();
    // ldconfig itself cannot read these names back from the other formats.
    let hwcaps = (format == "new").then_some("opt/b/glibc-hwcaps/x86-64-v3");
    for dir in ["opt/a", "opt/b", "etc"].into_iter().chain(hwcaps) {
        fs::create_dir_all(root.path().join(dir)).unwrap();
        fs::write(root.path().join(dir).join("libresolv.so.2"), sample()).unwrap();
    }
    fs::write(root.path().join("etc/ld.so.conf"), "/opt/a\n/opt/b\n").unwrap();
    ldconfig(&["-X", "-c", format, "-r", root.path().to_str().unwrap()]);
    let file = root.path().join("etc/ld.so.cache");
    (root, file)
}

#[track_caller]
fn assert_reads_as_ldconfig_does(file: &Path) {
    let printed = ldconfig(&["-p", "-C", file.to_str().unwrap()]);
    let entry = |line: &str| {
        let (left, path) = line.split_once(" => ")?;
        Some((left.split_whitespace().next()?.to_owned(), PathBuf::from(path), left.contains("hwcap: \"")))
    };
    let theirs: Vec<_> = printed.lines().filter_map(entry).collect();
    let cache = Cache::parse(fs::read(file).unwrap());
    let is_named = |entry: &cache::CacheEntry| matches!(entry.hwcaps, cache::Hwcaps::Named(_));
    let ours: Vec<_> =
        cache.entries("").map(|one| (one.name.to_owned(), one.path.to_owned(), is_named(&one))).collect();
    assert!(theirs.len() >= 2, "{printed}");
    assert_eq!(ours, theirs, "{file:?}");
}

#[test]
fn reads_caches_as_ldconfig_prints_them() {
    assert_reads_as_ldconfig_does(Path::new("/etc/ld.so.cache"));
    for format in ["new", "compat", "old"] {
        assert_reads_as_ldconfig_does(&cache_in_format(format).1);
    }
}

/// Truncates the file, or corrupts a few bytes near either end, where the tables are.
fn corrupted(whole: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = whole.to_vec();
    if random.u8(..4) == 0 {
        bytes.truncate(random.usize(..whole.len()) >> random.usize(..8));
        return bytes;
    }
    for _ in 0..random.usize(1..12) {
        let reach = [64, 800, 6000][random.usize(..3)].min(whole.len());
        let at = if random.bool() { random.usize(..reach) } else { whole.len() - 1 - random.usize(..reach) };
        bytes[at] = [0, 0xff, 0x7f, random.u8(..)][random.usize(..4)];
    }
    bytes
}

#[test]
fn spoiled_caches_never_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for format in ["new", "compat", "old"] {
        let whole = fs::read(cache_in_format(format).1).unwrap();
        let counts = (0..2000).map(|_| Cache::parse(corrupted(&whole, &mut random)).entries("").count());
        let empty = counts.filter(|count| *count == 0).count();
        assert!((1..2000).contains(&empty), "{format}: {empty}");
    }
}

#[test]
fn spoiled_libraries_never_panic() {
    let (dir, whole, mut random) = (tempfile::tempdir().unwrap(), sample(), fastrand::Rng::with_seed(2));
    let mut load_error = 0;
    for _ in 0..1500 {
        fs::write(dir.path().join("lib.so"), corrupted(&whole, &mut random)).unwrap();
        match Elf::open(&Root::at(dir.path()), "/lib.so") {
            Ok(elf) => assert!(!elf.contains(".rodata", "no such text")),
            Err(_) => load_error += 1,
        }
    }
    assert!((1..1500).contains(&load_error), "{load_error}");
}

#[test]
fn a_library_that_is_cut_short_is_damaged() {
    let (dir, whole) = (tempfile::tempdir().unwrap(), sample());
    for length in [0, 3, 40, 700, whole.len() / 2] {
        fs::write(dir.path().join("lib.so"), &whole[..length]).unwrap();
        assert_eq!(Elf::open(&Root::at(dir.path()), "/lib.so").err(), Some(ElfError::Damaged), "{length}");
    }
}
