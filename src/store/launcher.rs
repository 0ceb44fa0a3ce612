//! Writes each generation's `launch` script, which runs a command with that generation's variables.
//!
//! Open MPI's daemons start through it, and modulefiles ask it for the variables. Neither needs gpuenv on the node.

use std::path::Path;

use super::{Contents, SearchPaths};
use crate::process::quote;
use crate::stack::lookup::unless_absent;

pub const LAUNCHER: &str = "launch";

const NEED: &str =
    "need() { [ \"$@\" ] || { echo \"gpuenv: $2 is gone, empty or unreadable; install it again\" >&2; exit 125; }; }\n";

const LAST_LINE: &str = "exec \"$@\"\n";

pub(super) fn is_whole(launcher: &Path) -> std::io::Result<bool> {
    Ok(unless_absent(fs_err::read(launcher))?.is_some_and(|script| script.ends_with(LAST_LINE.as_bytes())))
}

pub(super) fn script(dir: &Path, contents: &Contents) -> String {
    let needs = contents.receipts().flat_map(|receipt| {
        let prefix = dir.join(receipt.component.role());
        receipt.checked_files().map(move |(file, stamp)| {
            let test = if stamp.is_some_and(|stamp| stamp.size > 0) { "-s" } else { "-e" };
            format!("need {test} {}\n", quote(&prefix.join(file).display().to_string()))
        })
    });
    let paths = SearchPaths::of(dir, contents);
    let lists = paths.prepend.iter().map(|(name, dirs)| (name, quote(&dirs.join(":"))));
    let lists = lists.map(|(name, dirs)| format!("export {name}={dirs}\"${{{name}:+:${name}}}\"\n"));
    let values = paths.set.iter().map(|(name, value)| format!("export {name}={}\n", quote(value)));
    let defaults =
        paths.defaults.iter().map(|(name, value)| format!("[ -n \"${name}\" ] || export {name}={}\n", quote(value)));
    format!("#!/bin/sh\n{NEED}{}{LAST_LINE}", needs.chain(lists).chain(values).chain(defaults).collect::<String>())
}
