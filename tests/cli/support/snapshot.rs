//! Compares the whole result of a run (exit code, stdout and stderr) with a file in `tests/cli/snapshots`.
//!
//! After changing an output on purpose, run `INSTA_UPDATE=always cargo test --test cli NAME` and read the diff.
//! A snapshot must be the same on every machine, so take it from a `Tree`, stand-in recipes or a typed target.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;
use walkdir::WalkDir;

use super::{Ran, repository};

const SNAPSHOTS: &str = "tests/cli/snapshots";

/// What differs between runs or machines, as a regular expression and its replacement.
/// The replacement for the sandbox is as long as the real path, so that columns stay aligned.
const FILTERS: &[(&str, &str)] = &[
    (r"/tmp/box[A-Za-z0-9]{6}", "/tmp/[SANDBOX]"),
    (r"(/pkgs/[\w.-]+)-[0-9a-f]{16}-[A-Za-z0-9]{8}\b", "$1-[KEY]-[RANDOM]"),
    (r"(/(?:generations|logs|tmp)/[\w.-]+)-[A-Za-z0-9]{8}\b", "$1-[RANDOM]"),
    (r"127\.0\.0\.1:\d{4,5}\b", "127.0.0.1:[PORT]"),
    (r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z", "[TIME]"),
    (r"(?m)(_timestamp_seconds\{.*\}) \d+$", "$1 [TIME]"),
    (concat!(r#"(gpuenv |"gpuenv": ?"|version=")"#, env!("CARGO_PKG_VERSION"), r"\b"), "$1[VERSION]"),
];

impl Ran {
    /// Asserts that the run equals `tests/cli/snapshots/NAME.snap`. Write the name as a string literal.
    #[track_caller]
    pub fn matches_snapshot(self, name: &str) -> Self {
        self.matches_snapshot_with(name, &[])
    }

    /// Like [`Ran::matches_snapshot`], with further filters that apply after the common ones.
    #[track_caller]
    pub fn matches_snapshot_with(self, name: &str, filters: &[(&str, &str)]) -> Self {
        let Self { code, stdout, stderr } = &self;
        let mut settings = insta::Settings::clone_current();
        settings.set_snapshot_path(repository(SNAPSHOTS));
        settings.set_prepend_module_to_snapshot(false);
        settings.set_omit_expression(true);
        FILTERS.iter().chain(filters).for_each(|(pattern, replacement)| settings.add_filter(pattern, *replacement));
        let run = format!("exit code: {code}\n----- stdout -----\n{stdout}----- stderr -----\n{stderr}");
        settings.bind(|| insta::assert_snapshot!(name, run));
        self
    }
}

/// insta fails a test whose snapshot differs or is missing, but does not notice a file that no test reads.
#[test]
fn every_snapshot_file_is_used_by_a_test() {
    let call = Regex::new(r#"\.matches_snapshot(?:_with)?\(\s*"([\w-]+)""#).unwrap();
    let (mut used, mut stored) = (BTreeSet::new(), BTreeSet::new());
    for path in WalkDir::new(repository("tests/cli")).into_iter().map(|entry| entry.unwrap().into_path()) {
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("rs") => used.extend(call.captures_iter(&fs::read_to_string(&path).unwrap()).map(|c| c[1].to_owned())),
            Some("snap") => stored.extend(path.file_stem().map(|name| name.to_string_lossy().into_owned())),
            _ => {}
        }
    }
    let unused: Vec<_> = stored.difference(&used).collect();
    assert!(unused.is_empty(), "no test uses these files in {SNAPSHOTS}, so delete them: {unused:?}");
}
