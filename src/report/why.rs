//! Formats the result of `gpuenv why` as text.

use itertools::Itertools;

use super::text::{BOLD, printable, table};
use crate::host::software::{Explanation, LibraryCopy, Outcome};

pub fn text(why: &Explanation) -> String {
    let unread = why.unreadable.iter().map(|problem| format!("Not checked: {problem}."));
    let lines = [verdict(why)].into_iter().chain(needed_by(why)).chain(unread).map(|line| printable(&line)).join("\n");
    let rows: Vec<Vec<String>> = why.copies.iter().map(row).collect();
    let copies = (!rows.is_empty()).then(|| format!("\n{}", table(&["RESULT", "VERSION", "FOUND BY", "FILE"], &rows)));
    format!("{BOLD}{lines}{BOLD:#}\n{}", copies.unwrap_or_default())
}

fn verdict(why: &Explanation) -> String {
    let name = &why.library;
    let with = |outcome| why.copies.iter().find(|copy| copy.outcome == outcome);
    let unsearched = why.copies.iter().find(|copy| copy.outcome == Outcome::NotSearched && !copy.stub);
    if let Some(error) = &why.load_error {
        return format!("{name} does not load: {error}.");
    }
    match (with(Outcome::Loads), with(Outcome::Damaged), unsearched) {
        (Some(copy), ..) => {
            let warning = if copy.stub { " It is a stub, which cannot run anything." } else { "" };
            format!("{name} loads from {}, by {}.{warning}", copy.path.display(), reason(copy))
        }
        (_, Some(copy), _) => {
            format!("{name} does not load: {} leads to {}, which is damaged.", reason(copy), copy.path.display())
        }
        _ if !why.unreadable.is_empty() => format!("{name} does not load from any place that could be read."),
        (.., Some(copy)) => {
            let example = copy.path.display();
            format!("{name} is not found. Add the directory of a copy such as {example} to LD_LIBRARY_PATH.")
        }
        _ => format!("{name} is not found, and no usable copy is in the usual places."),
    }
}

fn reason(copy: &LibraryCopy) -> String {
    let source = copy.rule.map_or("", |rule| rule.source());
    copy.through.as_ref().map_or_else(|| source.to_owned(), |file| format!("the {source} of {}", file.display()))
}

/// Says how the program given to `--for` comes to need the library.
fn needed_by(why: &Explanation) -> Option<String> {
    let program = why.program.as_ref()?.display();
    Some(match why.needed_by.as_slice() {
        [] => format!("{program} is not linked with it; this is what its own dlopen would get."),
        chain => format!("Needed by {}.", chain.iter().map(|file| file.display()).join(", for ")),
    })
}

fn row(copy: &LibraryCopy) -> Vec<String> {
    let outcome = match copy.outcome {
        Outcome::Loads => "loads",
        Outcome::Damaged => "damaged",
        Outcome::Shadowed => "shadowed",
        Outcome::Foreign => "other machine",
        Outcome::Unreadable => "unreadable",
        Outcome::NotSearched => "not searched",
    };
    let number = copy.version.as_ref().map_or("-", |version| version.as_str());
    let version = match copy {
        LibraryCopy { stub: true, .. } => "stub".to_owned(),
        LibraryCopy { compat: true, .. } => format!("{number} compat"),
        _ => number.to_owned(),
    };
    let rule = copy.rule.map_or("-", |rule| rule.source());
    vec![outcome.to_owned(), version, rule.to_owned(), copy.path.display().to_string()]
}
