//! The settings of CUDA, NCCL and the other libraries, as the files in `matrix/settings/` describe them. `host` records
//! the settings that are defined here, and `doctor` judges them.
//!
//! A file is named after the first word of its variables, and is parsed only when such a variable is set.

mod names;
mod values;

use std::sync::{LazyLock, OnceLock};

use include_dir::{Dir, include_dir};
use serde::Deserialize;

use super::document::{Document, Format};
use super::{Component, Requirement, Version};

pub use names::{closest, intended_name};
pub use values::Values;

/// The start of the variable that sets one of Open MPI's parameters. A parameter file leaves it out.
pub const MCA_PREFIX: &str = "OMPI_MCA_";

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/matrix/settings");

static FILES: LazyLock<Vec<File>> = LazyLock::new(|| {
    let file = |file: &'static include_dir::File| {
        Some(File { word: file.path().file_stem()?.to_str()?, text: file.contents_utf8()?, parsed: OnceLock::new() })
    };
    BUILT_IN.files().filter_map(file).collect()
});

struct File {
    /// The first word of its variables, in lower case.
    word: &'static str,
    text: &'static str,
    parsed: OnceLock<LibrarySettings>,
}

impl File {
    fn settings(&self) -> &LibrarySettings {
        self.parsed.get_or_init(|| Document::new(self.word, self.text).toml().expect("the built-in file is valid"))
    }
}

/// Words that are separated by white space.
#[derive(Debug, Default, Deserialize)]
pub struct Words(String);

impl Words {
    pub fn iter(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.split_ascii_whitespace()
    }

    pub fn contains(&self, word: &str) -> bool {
        self.iter().any(|one| one == word)
    }
}

/// The settings of one library. Names leave out the `prefix`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct LibrarySettings {
    #[serde(rename = "format")]
    _format: Format,
    pub component: Component,
    pub prefix: String,
    /// The newest series whose values are listed. A later one may accept more.
    pub known_up_to: Option<Version>,
    /// The names that the library reads, and whose values are neither judged nor recorded.
    unjudged: Words,
    /// Real names that are no misspelling, and that no misspelling is taken for.
    others: Words,
    #[serde(default, rename = "mistake")]
    mistakes: Vec<Alias>,
    #[serde(rename = "setting")]
    pub definitions: Vec<SettingDefinition>,
    #[serde(default, rename = "option")]
    pub options: Vec<OptionDefinition>,
    #[serde(default, rename = "limit")]
    pub limits: Vec<LeastLimit>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct SettingDefinition {
    pub names: Words,
    /// The releases that read it.
    #[serde(default)]
    pub releases: Requirement,
    /// The allowed values, or the allowed entries of a `list`.
    pub value: Option<Values>,
    pub list: Option<ListSyntax>,
    pub needs: Option<Need>,
    /// What an invalid value does.
    #[serde(default)]
    pub invalid: Effect,
    /// The releases that an invalid value stops. The others ignore it.
    #[serde(default)]
    pub stops_in: Requirement,
    /// It is read only if this other variable is unset or has this value.
    pub only_if: Option<Precondition>,
    /// It is not read if this other variable is set.
    pub overridden_by: Option<String>,
    /// Further names of components.
    #[serde(default)]
    pub aliases: Vec<Alias>,
    /// The components that are installed and cannot be used, each with its successor.
    #[serde(default)]
    pub removed: Vec<Alias>,
    /// Its value names network interfaces or RDMA devices, which are redacted in a way of their own.
    #[serde(default)]
    pub lists_devices: bool,
    pub cite: String,
}

/// A key of a setting whose value is a list of `key:value`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OptionDefinition {
    pub names: Words,
    pub value: Values,
    #[serde(default)]
    pub releases: Requirement,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alias {
    pub name: String,
    #[serde(rename = "for")]
    pub target: String,
    #[serde(default)]
    pub releases: Requirement,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Precondition {
    pub name: String,
    pub is: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// The program runs, but not as the setting asks.
    #[default]
    Ignored,
    Stops,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case", rename_all_fields = "kebab-case", deny_unknown_fields)]
pub enum ListSyntax {
    /// Words between commas, after an optional `^`.
    Plain,
    /// Like `Plain`, but one valid word is enough for the program to start.
    AnyOne,
    /// NCCL's `Ring,Tree;allreduce:^Ring`.
    PerCollective { collectives: Words, broadcast_needs: Option<String> },
    /// PyTorch's `key:value,key:value`, with the keys in [`LibrarySettings::options`].
    Options,
}

/// What must be on the host for a value to work.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Need {
    /// A file at that path.
    File,
    /// A file that NCCL's XML parser accepts, with this outermost element.
    Xml { root: String, missing: Effect },
    /// A plugin of NCCL's whose file name starts like this.
    Plugin(String),
    /// A network of that name: an RDMA port for `IB`, or else a plugin.
    Network,
    /// Each of those components, in the Open MPI framework that the setting is named after.
    Components,
    /// One of those network interfaces.
    Interface,
}

/// The least value of a resource limit with which a library works.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct LeastLimit {
    pub resource: Resource,
    #[serde(default)]
    pub releases: Requirement,
    #[serde(with = "serde_with::As::<serde_with::DisplayFromStr>")]
    pub least_mib: u64,
    /// How many times the GPU's memory is needed on top of that.
    #[serde(default, with = "serde_with::As::<serde_with::DisplayFromStr>")]
    pub gpu_memories: u64,
    /// A lower limit stops every program, and not only some.
    #[serde(default)]
    pub stops: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Resource {
    AddressSpace,
    Data,
}

pub fn libraries() -> impl Iterator<Item = &'static LibrarySettings> {
    FILES.iter().map(File::settings)
}

/// The definition of the variable with this name, and the library that reads it.
pub fn definition(name: &str) -> Option<(&'static LibrarySettings, &'static SettingDefinition)> {
    let (first, _) = name.split_once('_')?;
    let library = FILES.iter().find(|file| file.word.eq_ignore_ascii_case(first))?.settings();
    let name = name.strip_prefix(&library.prefix)?;
    Some((library, library.definitions.iter().find(|definition| definition.names.contains(name))?))
}

impl LibrarySettings {
    /// Whether a part of a setting's value is one of the library's own words, a misspelling of one, or a number. Such a
    /// part says nothing about a site.
    pub fn is_own_word(&self, definition: &SettingDefinition, word: &str) -> bool {
        let is_own = |words: &Words| closest(word, words.iter()).is_some();
        let by_syntax = match &definition.list {
            Some(ListSyntax::PerCollective { collectives, .. }) => is_own(collectives),
            Some(ListSyntax::Options) => self.options.iter().any(|one| is_own(&one.names) || one.value.mentions(word)),
            _ => false,
        };
        by_syntax || definition.value.as_ref().is_some_and(|values| values.mentions(word))
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn each_name_stands_once_in_the_file_of_its_prefix() {
        for file in FILES.iter() {
            let library = file.settings();
            assert!(library.prefix.to_lowercase().starts_with(&format!("{}_", file.word)));
            let twice = library.read_names().chain(library.others.iter()).duplicates().collect_vec();
            assert!(twice.is_empty(), "{twice:?}");
            assert!(library.mistakes.iter().all(|mistake| library.read_names().contains(mistake.target.as_str())));
            assert!(library.definitions.iter().all(|definition| definition.cite.starts_with("https://")));
        }
    }

    #[test]
    fn each_pattern_compiles_and_each_correction_is_valid() {
        for library in libraries() {
            let of_settings = library.definitions.iter().filter_map(|definition| definition.value.as_ref());
            for values in of_settings.chain(library.options.iter().map(|option| &option.value)) {
                assert_eq!(values.regex().is_some(), values.pattern.is_some(), "{values:?}");
                assert!(values.meant.values().all(|meant| values.accepts(meant)), "{values:?}");
                assert!(!values.expected().is_empty(), "{values:?}");
            }
        }
    }
}
