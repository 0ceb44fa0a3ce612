//! Writes the output of `gpuenv env` in the language of each shell and module system.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;

use super::text::escaped;
use crate::host::Variables;
use crate::ops::VariableChanges;
use crate::process::quote;
use crate::stack::document::Format;
use crate::store::{EnvName, LAUNCHER, SearchPaths, Store};

/// What `env` prints as JSON.
#[derive(Serialize, JsonSchema)]
pub struct Activation {
    pub format: Format,
    pub kind: &'static str,
    #[serde(flatten)]
    pub outcome: EnvOutput,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum EnvOutput {
    /// The variables that activation sets.
    Variables { variables: Variables },
    /// Under `--add-to`: the rc file's line, and whether the file lacked it.
    Line { line: String, changed: bool },
}

impl Activation {
    pub fn of(outcome: EnvOutput) -> Self {
        Self { format: Format, kind: "env", outcome }
    }
}

const FILES_GONE: &str = "'gpuenv: the files that this activates are gone; run gpuenv env again'";

/// The script may be saved and sourced much later, so it first checks that the packages still exist.
pub fn posix(changes: &VariableChanges) -> String {
    let guard = |path: &PathBuf| {
        format!("test -e {} || {{ echo {FILES_GONE} >&2; return 1; }};\n", quote(&path.display().to_string()))
    };
    let line = |(name, value): (&String, &Option<String>)| {
        value.as_ref().map_or(format!("unset {name}\n"), |value| format!("export {name}={}\n", quote(value)))
    };
    changes.required_dirs.iter().map(guard).chain(changes.variables.iter().map(line)).collect()
}

/// Search paths need no special form, because fish splits any variable whose name ends in `PATH` at its colons.
pub fn fish(changes: &VariableChanges) -> String {
    let guard = |path: &PathBuf| {
        let path = escaped(&path.display().to_string(), "\\'");
        format!("test -e '{path}'; or begin; echo {FILES_GONE} >&2; exit 1; end;\n")
    };
    let line = |(name, value): (&String, &Option<String>)| match value {
        Some(value) => format!("set -gx {name} '{}';\n", escaped(value, "\\'")),
        None => format!("set -e {name};\n"),
    };
    changes.required_dirs.iter().map(guard).chain(changes.variables.iter().map(line)).collect()
}

/// Prefers single quotes, because the programs that read dotenv files disagree about double quotes.
pub fn dotenv(variables: &Variables) -> String {
    let line = |(name, value): (&String, &String)| match value {
        plain if quote(plain) == *plain => format!("{name}={plain}\n"),
        text if !text.contains('\'') => format!("{name}='{text}'\n"),
        text => format!("{name}=\"{}\"\n", escaped(text, "\\\"$`")),
    };
    variables.iter().map(line).collect()
}

/// Variables that `sh` sets by itself while it runs a generation's launcher. A modulefile must not copy them.
const SET_BY_SHELL: &str = "PWD OLDPWD SHLVL _";

/// The inputs of a modulefile. The modulefile holds no paths of packages: it looks its environment up on each load.
pub struct Modulefile<'a> {
    pub store: &'a Store,
    /// `None` for whichever environment is current.
    pub name: Option<&'a EnvName>,
    /// The path of gpuenv. On a node that has this program, a load gets the checks of `gpuenv run`. On other nodes it
    /// gets only the launcher's checks.
    pub gpuenv: &'a Path,
}

impl Modulefile<'_> {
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
        // Lmod loads a new module before it unloads the old one, so each module records its changes in its own variable.
        let record = format!("GPUENV_MODULE_{:08X}", crc32fast::hash(link.as_os_str().as_encoded_bytes()));
        [
            // A loaded module keeps its generation, so it must not pass for a shell that follows `gpuenv use`.
            ("name", self.name.map_or("(module)", EnvName::as_str).to_owned()),
            ("command", command),
            ("record", record),
            ("lists", SearchPaths::LISTS.join(" ")),
            ("ignored", SET_BY_SHELL.to_owned()),
        ]
    }
}
