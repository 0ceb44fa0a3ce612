//! The libFuzzer target. It runs the parser that `GPUENV_FUZZ_PARSER` names, with the seeds that `fuzz/run` supplies.
#![no_main]

use std::fs;
use std::sync::LazyLock;

use gpuenv::fuzzing;
use tempfile::TempDir;

static PARSER: LazyLock<String> =
    LazyLock::new(|| std::env::var("GPUENV_FUZZ_PARSER").expect("GPUENV_FUZZ_PARSER names the parser"));
static DIR: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

/// Writes the bytes to this path in an otherwise empty directory.
fn placed(path: &str, bytes: &[u8]) -> std::path::PathBuf {
    let file = DIR.path().join(path);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    match PARSER.as_str() {
        "words" => fuzzing::words(&text),
        "rules" => fuzzing::rules(&text),
        "recipe" => fuzzing::recipe(&text),
        "snapshot" => fuzzing::snapshot(&text),
        "log" => fuzzing::log(&text),
        "perftest" => fuzzing::perftest(&text),
        "project" => fuzzing::manifest_or_lock(&placed("file", bytes)),
        "fleet" => fuzzing::reports(&placed("file", bytes)),
        "binary" => fuzzing::binary(placed("lib.so", bytes).parent().unwrap()),
        file_of_a_node => {
            placed(file_of_a_node, bytes);
            fuzzing::node(DIR.path())
        }
    };
});
