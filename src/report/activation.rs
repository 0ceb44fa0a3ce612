//! An environment's variables, in each shell's and module system's own language.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;

use super::text::escaped;
use crate::host::Variables;
use crate::process::quote;
use crate::stack::document::Format;
use crate::store::{LAUNCHER, SearchPaths};

/// What `env` prints as JSON.
#[derive(Serialize, JsonSchema)]
pub struct Activation {
    pub format: Format,
    pub kind: &'static str,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Outcome {
    /// The variables that activation sets.
    Variables { variables: Variables },
    /// Under `--add-to`: the rc file's line, and whether the file lacked it.
    Line { line: String, changed: bool },
}

impl Activation {
    pub fn of(outcome: Outcome) -> Self {
        Self { format: Format, kind: "env", outcome }
    }
}

/// A variable's new value, or `None` to unset it.
pub type Change<'a> = (&'a String, Option<&'a String>);

const GONE: &str = "'gpuenv: the files that this activates are gone; run gpuenv env again'";

/// Where the text is saved and read later, it sets nothing unless each of `needed` is still there.
pub fn posix(changes: &[Change], needed: &[PathBuf]) -> String {
    let guard = |path: &PathBuf| {
        format!("test -e {} || {{ echo {GONE} >&2; return 1; }};\n", quote(&path.display().to_string()))
    };
    let line = |(name, value): &Change| {
        value.map_or(format!("unset {name}\n"), |value| format!("export {name}={}\n", quote(value)))
    };
    needed.iter().map(guard).chain(changes.iter().map(line)).collect()
}

/// fish splits a variable whose name ends in PATH at its colons by itself.
pub fn fish(changes: &[Change], needed: &[PathBuf]) -> String {
    let guard = |path: &PathBuf| {
        format!("test -e '{}'; or begin; echo {GONE} >&2; exit 1; end;\n", escaped(&path.display().to_string(), "\\'"))
    };
    let line = |(name, value): &Change| match value {
        Some(value) => format!("set -gx {name} '{}';\n", escaped(value, "\\'")),
        None => format!("set -e {name};\n"),
    };
    needed.iter().map(guard).chain(changes.iter().map(line)).collect()
}

/// Single quotes mean the same to every reader of such files, so double ones are the last resort.
pub fn dotenv(variables: &Variables) -> String {
    let line = |(name, value): (&String, &String)| match value {
        plain if quote(plain) == *plain => format!("{name}={plain}\n"),
        text if !text.contains('\'') => format!("{name}='{text}'\n"),
        text => format!("{name}=\"{}\"\n", escaped(text, "\\\"$`")),
    };
    variables.iter().map(line).collect()
}

/// What the shell that runs a generation's launcher sets by itself.
const OF_THE_SHELL: &str = "PWD OLDPWD SHLVL _";

/// A modulefile that loads whichever generation `link` leads to at that time.
pub fn lmod(name: &str, link: &Path) -> String {
    let text = |value: &str| format!("\"{}\"", escaped(value, "\\\"\n"));
    let launcher = quote(&link.join(LAUNCHER).display().to_string());
    let values =
        module_values(name, launcher).map(|(variable, value)| format!("local {variable} = {}\n", text(&value)));
    let title = text(&format!("gpuenv environment {name}"));
    format!("whatis({title})\n{}{}", values.concat(), include_str!("activation/module.lua"))
}

/// Like [`lmod`], for Environment Modules, which has `family` from 5.1.
pub fn tcl(name: &str, link: &Path) -> String {
    let text = |value: &str| format!("\"{}\"", escaped(value, "\\\"$[]{}"));
    let launcher = link.join(LAUNCHER).display().to_string();
    let values = module_values(name, launcher).map(|(variable, value)| format!("set {variable} {}\n", text(&value)));
    let title = text(&format!("gpuenv environment {name}"));
    format!("#%Module1.0\nmodule-whatis {title}\n{}{}", values.concat(), include_str!("activation/module.tcl"))
}

/// The variables that the fixed part of a modulefile reads.
fn module_values(name: &str, launcher: String) -> [(&'static str, String); 4] {
    [
        ("name", name.into()),
        ("launcher", launcher),
        ("lists", SearchPaths::LISTS.join(" ")),
        ("ignored", OF_THE_SHELL.into()),
    ]
}
