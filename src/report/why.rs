//! Formats the result of `gpuenv why` as text.

use super::text::{BOLD, printable, table};
use crate::host::software::{Explanation, LibraryCopy, Outcome};

pub fn text(why: &Explanation) -> String {
    let mut lines = vec![verdict(why)];
    lines.extend(needed_by(why));
    lines.extend(why.unreadable.iter().map(|problem| format!("Not checked: {problem}.")));
    let lines: Vec<String> = lines.iter().map(|line| printable(line)).collect();
    let rows: Vec<Vec<String>> = why.copies.iter().map(row).collect();
    let copies = if rows.is_empty() {
        String::new()
    } else {
        format!("\n{}", table(&["RESULT", "VERSION", "FOUND BY", "FILE"], &rows))
    };
    format!("{BOLD}{}{BOLD:#}\n{copies}", lines.join("\n"))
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
            format!(
                "{name} is not found. Add the directory of a copy such as {} to LD_LIBRARY_PATH.",
                copy.path.display()
            )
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
    let chain: Vec<String> = why.needed_by.iter().map(|file| file.display().to_string()).collect();
    Some(if chain.is_empty() {
        format!("{program} is not linked with it; this is what its own dlopen would get.")
    } else {
        format!("Needed by {}.", chain.join(", for "))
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
