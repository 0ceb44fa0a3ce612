//! A `[[component]]` entry: everything that gpuenv needs to know about an ordinary component.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Framework;

/// A component: its names, and the files and variables by which a copy is found.
#[serde_with::apply(Vec => #[serde(default)])]
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Definition {
    /// The flag, the manifest key, and the key in rules and in `stack`.
    pub name: String,
    /// The name as its makers write it.
    pub title: Option<String>,
    /// Components with the same role replace each other in an environment. Only built-in components set it.
    pub role: Option<String>,
    /// False for a part of the machine or a build tool, which no environment holds. Only built-in components set it.
    pub installable: Option<bool>,
    /// Files in `bin/` that mark a copy.
    pub programs: Vec<String>,
    /// Files in `include/` that mark a copy.
    pub headers: Vec<String>,
    /// Files in `lib/` that mark a copy: its sonames, newest first.
    pub libraries: Vec<String>,
    /// The pkg-config package that states the version.
    pub pkg_config: Option<String>,
    /// The macros in one of `headers` that hold the fields of the version.
    pub version_macros: Vec<String>,
    /// Each binary is built for one CUDA release, which rules name as `NAME-cuda`.
    #[serde(default)]
    pub built_for_cuda: bool,
    /// Variables that name its prefix. doctor searches them, and an environment sets them.
    pub home: Vec<String>,
    /// More such variables, which doctor searches and an environment leaves alone.
    pub other_homes: Vec<String>,
    /// The name of its wheel, without an ending such as `-cu12`.
    pub wheel: Option<String>,
    /// The prefixes that its wheels make below `site-packages`, as globs.
    pub wheel_dirs: Vec<String>,
    /// Set for a framework, which is found in the Python environment and which no gpuenv environment holds.
    pub python: Option<Framework>,
}

impl Definition {
    /// Every variable that can name its prefix, in the order of precedence.
    pub fn homes(&self) -> impl Iterator<Item = &str> {
        self.home.iter().chain(&self.other_homes).map(String::as_str)
    }

    /// The names by which programs ask the loader for its libraries.
    pub fn sonames(&self) -> impl Iterator<Item = &str> {
        self.libraries.iter().map(String::as_str).filter(|name| name.contains(".so."))
    }

    /// Whether it names any file by which a copy can be found.
    pub fn is_detectable(&self) -> bool {
        [&self.programs, &self.headers, &self.libraries].iter().any(|files| !files.is_empty())
    }

    /// Merges a later entry of the same name into this one. Lists grow, so a site's entry keeps working when a later
    /// gpuenv has that component built in.
    pub fn extend(&mut self, later: Self) {
        for (list, added) in [
            (&mut self.programs, later.programs),
            (&mut self.headers, later.headers),
            (&mut self.libraries, later.libraries),
            (&mut self.home, later.home),
            (&mut self.other_homes, later.other_homes),
            (&mut self.wheel_dirs, later.wheel_dirs),
        ] {
            let new: Vec<String> = added.into_iter().filter(|entry| !list.contains(entry)).collect();
            list.extend(new);
        }
        self.title = later.title.or(self.title.take());
        self.pkg_config = later.pkg_config.or(self.pkg_config.take());
        self.wheel = later.wheel.or(self.wheel.take());
        self.python = later.python.or(self.python.take());
        self.built_for_cuda |= later.built_for_cuda;
        if !later.version_macros.is_empty() {
            self.version_macros = later.version_macros;
        }
    }
}
