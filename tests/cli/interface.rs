//! What scripts and stored files rely on stays: `tests/samples/interface.txt` lists it, and is only added to.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use regex::Regex;
use serde_json::Value;

use crate::support::{Sandbox, repository};

const LISTED: &str = "tests/samples/interface.txt";

/// Each name with the place that has it, such as `gpuenv doctor` and `--strict`.
type Names = BTreeSet<(String, String)>;

fn names_in(place: &str, pattern: &str, text: &str) -> Names {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| (place.to_owned(), found[1].to_owned())).collect()
}

/// The stem and text of each file in a directory.
fn files(dir: &str) -> impl Iterator<Item = (String, String)> {
    let paths = fs::read_dir(repository(dir)).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.is_file())
        .map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), fs::read_to_string(path).unwrap()))
}

fn flags() -> Names {
    let reference = fs::read_to_string(repository("docs/reference.md")).unwrap();
    let sections = reference.split("\n## ").skip(1).map(|section| section.split_once('\n').unwrap());
    let patterns = [r"(?m)^  (?:-\w,|   ) (--[\w-]+)", r"(?m)^  (-\w),"];
    sections.flat_map(|(command, help)| patterns.map(|pattern| names_in(command, pattern, help))).flatten().collect()
}

fn finding_ids() -> Names {
    let list = Sandbox::new().run(&["explain", "--list", "--json"]).exits(0).json();
    let ids =
        list["pages"].as_array().unwrap().iter().map(|page| page["id"].as_str().unwrap().split_once('.').unwrap());
    ids.map(|(subject, name)| (format!("finding {subject}"), name.to_owned())).collect()
}

fn error_codes() -> Names {
    let schema: Value = serde_json::from_slice(&fs::read(repository("docs/schemas/error.json")).unwrap()).unwrap();
    let codes = schema["$defs"]["ErrorCode"]["enum"].as_array().unwrap().iter();
    codes.map(|code| ("error codes".to_owned(), code.as_str().unwrap().to_owned())).collect()
}

fn ansible_arguments() -> Names {
    let modules = files("ansible/plugins/modules").chain(files("ansible/plugins/doc_fragments"));
    let documented = modules
        .flat_map(|(name, text)| names_in(&format!("ansible {name}"), r"(?m)^(?:  )?(\w+):\n +description", &text));
    let variables = |dir, pattern| files(dir).flat_map(move |(_, text)| names_in("ansible variables", pattern, &text));
    let of_playbooks = variables("ansible/playbooks", r"(gpuenv_\w+) \| default");
    documented.chain(of_playbooks).chain(variables("ansible/roles/gpuenv/meta", r"(gpuenv_\w+):")).collect()
}

/// With `with_keys`, it also takes the keys of maps such as `stack`, which are the components' names.
fn fields(whole: &Value, schema: &Value, place: &str, with_keys: bool, names: &mut Names) {
    if let Some(reference) = schema["$ref"].as_str() {
        fields(whole, whole.pointer(&reference[1..]).unwrap(), place, with_keys, names);
    }
    let is_wanted = with_keys || schema.get("patternProperties").is_none();
    for (name, inner) in schema["properties"].as_object().filter(|_| is_wanted).into_iter().flatten() {
        names.insert((place.to_owned(), name.clone()));
        fields(whole, inner, &format!("{place}/{name}"), with_keys, names);
    }
    let choices = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    for inner in choices.chain(["items", "additionalProperties"].into_iter().filter_map(|key| schema.get(key))) {
        fields(whole, inner, place, with_keys, names);
    }
}

fn present(with_keys: bool) -> Names {
    let mut names: Names = [flags(), finding_ids(), error_codes(), ansible_arguments()].into_iter().flatten().collect();
    for (name, text) in files("docs/schemas") {
        let schema = serde_json::from_str(&text).unwrap();
        fields(&schema, &schema, &format!("json {name}"), with_keys, &mut names);
    }
    names
}

fn spelled<'a>(names: impl Iterator<Item = &'a (String, String)>) -> String {
    let mut lines = BTreeMap::<&str, String>::new();
    names.for_each(|(place, name)| *lines.entry(place).or_default() += &format!(" {name}"));
    lines.iter().map(|(place, names)| format!("{place}:{names}\n")).collect()
}

#[test]
fn every_flag_field_finding_error_code_and_ansible_argument_is_kept_and_listed() {
    let text = fs::read_to_string(repository(LISTED)).unwrap();
    let lines = text.lines().map(|line| line.split_once(':').unwrap());
    let listed: Names = lines
        .flat_map(|(place, names)| names.split_whitespace().map(move |name| (place.to_owned(), name.to_owned())))
        .collect();
    let (gone, new) = (spelled(listed.difference(&present(true))), spelled(present(false).difference(&listed)));
    assert!(gone.is_empty(), "users rely on these, and they are gone:\n{gone}");
    assert!(new.is_empty(), "add these to {LISTED}:\n{new}");
}
