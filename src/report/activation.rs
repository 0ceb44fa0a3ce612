//! An environment's variables, in each shell's and module system's own language.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;

use super::text::escaped;
use crate::host::Variables;
use crate::process::quote;
use crate::stack::document::Format;
use crate::store::{EnvName, LAUNCHER, SearchPaths, Store};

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

/// What a modulefile is made from. It looks its environment up each time that it is loaded.
pub struct Module<'a> {
    pub store: &'a Store,
    /// `None` for whichever environment is current.
    pub name: Option<&'a EnvName>,
    /// Where a node has this gpuenv, a load is checked as `gpuenv run` is. Elsewhere the launcher's own checks serve.
    pub gpuenv: &'a Path,
}

impl Module<'_> {
    pub fn lmod(&self) -> String {
        let text = |value: &str| format!("\"{}\"", escaped(value, "\\\"\n"));
        let values = self.values().map(|(variable, value)| format!("local {variable} = {}\n", text(&value)));
        values.concat() + include_str!("activation/module.lua")
    }

    pub fn tcl(&self) -> String {
        let text = |value: &str| format!("\"{}\"", escaped(value, "\\\"$[]{}"));
        let values = self.values().map(|(variable, value)| format!("set {variable} {}\n", text(&value)));
        format!("#%Module1.0\n{}{}", values.concat(), include_str!("activation/module.tcl"))
    }

    /// The variables that the fixed part of a modulefile reads.
    fn values(&self) -> [(&'static str, String); 5] {
        let link = self.name.map_or_else(|| self.store.current_link(), |name| self.store.link_of(name));
        let [gpuenv, store, launcher] =
            [self.gpuenv, self.store.path(), &link.join(LAUNCHER)].map(|path| quote(&path.display().to_string()));
        let choice = self.name.map(|name| format!(" --env {}", quote(name.as_str()))).unwrap_or_default();
        let command = format!(
            "exec 2>&1; /usr/bin/env -i GPUENV_HOME={store} {gpuenv} run --ignore-manifest{choice} /bin/sh -c :; \
             [ $? = 125 ] || /usr/bin/env -i PATH= /bin/sh {launcher} /usr/bin/env GPUENV_ENV=; :"
        );
        // Lmod loads a module before it unloads the one that this replaces, so each has a record of its own.
        let record = format!("GPUENV_MODULE_{:08X}", crc32fast::hash(link.as_os_str().as_encoded_bytes()));
        [
            // A loaded module keeps its generation, so it must not pass for a shell that follows `gpuenv use`.
            ("name", self.name.map_or("(module)", EnvName::as_str).to_owned()),
            ("command", command),
            ("record", record),
            ("lists", SearchPaths::LISTS.join(" ")),
            ("ignored", OF_THE_SHELL.to_owned()),
        ]
    }
}
