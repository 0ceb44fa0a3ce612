//! Fills the `{name}` placeholders of a recipe's texts.

use std::collections::BTreeMap;

use super::{Build, Recipe, Role};
use crate::stack::{Component, Version};

/// Those that depend on the machine that the package is built for.
const OF_THE_MACHINE: [&str; 4] = ["cc", "cxx", "gencode", "cuda-archs"];
const OF_THE_PACKAGE: [&str; 7] = ["version", "major", "minor", "prefix", "jobs", "arch", "download"];
const OF_A_COMPONENT: [&str; 4] = ["prefix", "version", "major", "minor"];

#[derive(Clone, Debug, Default)]
pub struct Placeholders(BTreeMap<String, String>);

impl Placeholders {
    pub fn new(recipe: &Recipe, build: Option<&Build>, version: &Version, options: &[String]) -> Self {
        let mut values = Self(recipe.vars.clone());
        values.0.extend(build.and_then(|build| build.vars.get(version)).cloned().unwrap_or_default());
        values.set_version("", version);
        for option in recipe.options.keys() {
            values.set(format!("option.{option}"), u8::from(options.contains(option)));
        }
        for role in Component::all().map(|component| component.name()).chain(["mpi"]) {
            values.set(format!("with.{role}"), 0);
        }
        values
    }

    pub fn set(&mut self, name: impl Into<String>, value: impl ToString) {
        self.0.insert(name.into(), value.to_string());
    }

    /// Makes another component known, under its name and its role.
    pub fn set_component(&mut self, component: Component, version: &Version, prefix: Option<&str>) {
        for name in [component.name(), component.role()] {
            self.set(format!("with.{name}"), 1);
            self.set_version(&format!("{name}."), version);
            self.0.extend(prefix.map(|prefix| (format!("{name}.prefix"), prefix.to_owned())));
        }
    }

    fn set_version(&mut self, owner: &str, version: &Version) {
        self.set(format!("{owner}version"), version);
        self.set(format!("{owner}major"), version.major());
        self.set(format!("{owner}minor"), version.minor());
    }

    /// `None` where the text names a component outside the plan, so that the caller drops it.
    pub fn fill(&self, text: &str) -> Option<String> {
        let value = |piece| match piece {
            Piece::Text(text) => Some(text),
            Piece::Name(name) => self.0.get(name).map(String::as_str),
        };
        pieces(text).into_iter().map(value).collect()
    }

    pub fn fill_all<'a>(&self, texts: impl IntoIterator<Item = &'a String>) -> Vec<String> {
        texts.into_iter().filter_map(|text| self.fill(text)).collect()
    }

    pub fn fill_values<'a>(
        &self,
        table: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> BTreeMap<String, String> {
        table.into_iter().filter_map(|(name, text)| Some((name.clone(), self.fill(text)?))).collect()
    }
}

impl Build {
    /// Whether the installed files depend on the compiler, the GPUs or other packages.
    pub fn is_bound_to_stack(&self) -> bool {
        let outside =
            |name: &str| OF_THE_MACHINE.contains(&name) || (name.contains('.') && !name.starts_with("option."));
        self.from == super::Source::Tarball || self.shaping_texts().flat_map(|text| names(text)).any(outside)
    }

    pub fn is_bound_to_gpus(&self) -> bool {
        self.shaping_texts().flat_map(|text| names(text)).any(|name| ["gencode", "cuda-archs"].contains(&name))
    }

    /// A name of `vars` that a release needs and lacks, which would drop a file or an argument unseen.
    pub(super) fn unset_var(&self) -> Option<(&str, &Version)> {
        let is_var = |name: &&str| self.vars.values().any(|vars| vars.contains_key(*name));
        self.versions.iter().filter(|_| !self.vars.is_empty()).find_map(|version| {
            let downloads = self.downloads_for(version, &self.options).map(|download| &download.url);
            let texts = downloads.chain(self.packages_for(&self.options)).chain(self.steps.iter().flatten());
            let is_set = |name: &&str| self.vars.get(version).is_some_and(|vars| vars.contains_key(*name));
            Some((texts.flat_map(|text| names(text)).find(|name| !is_set(name) && is_var(name))?, version))
        })
    }

    /// The first placeholder that nothing would fill.
    pub(super) fn unknown_placeholder<'a>(&'a self, recipe: &Recipe) -> Option<&'a str> {
        let is_role = |name: &str| Role::try_from(name.to_owned()).is_ok();
        let known = |name: &&str| match name.split_once('.') {
            Some(("option", option)) => recipe.options.contains_key(option),
            Some(("with", role)) => is_role(role),
            Some((role, field)) => is_role(role) && OF_A_COMPONENT.contains(&field),
            None if OF_THE_PACKAGE.contains(name) || OF_THE_MACHINE.contains(name) => true,
            None => self.vars.values().chain([&recipe.vars]).any(|vars| vars.contains_key(*name)),
        };
        self.shaping_texts().chain(self.naming_texts()).flat_map(|text| names(text)).find(|name| !known(name))
    }
}

enum Piece<'a> {
    Text(&'a str),
    Name(&'a str),
}

fn names(text: &str) -> impl Iterator<Item = &str> {
    pieces(text).into_iter().filter_map(|piece| match piece {
        Piece::Name(name) => Some(name),
        Piece::Text(_) => None,
    })
}

fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some(at) = text.find(['{', '}']) {
        let (before, rest) = text.split_at(at);
        let named = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (piece, after) = match named {
            _ if rest.starts_with("{{") || rest.starts_with("}}") => (Piece::Text(&rest[..1]), &rest[2..]),
            Some((name, after)) => (Piece::Name(name), after),
            None => (Piece::Text(&rest[..1]), &rest[1..]),
        };
        pieces.extend([Piece::Text(before), piece]);
        text = after;
    }
    pieces.push(Piece::Text(text));
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_once_and_drops_what_names_an_absent_component() {
        let mut values = Placeholders::default();
        values.set("prefix", "/a {version}");
        values.set_component(Component::MPICH, &"4.2.3".parse().unwrap(), Some("/m"));
        assert_eq!(values.fill("${{x}}={prefix}:{mpi.prefix}:{mpi.major}").unwrap(), "${x}=/a {version}:/m:4");
        assert_eq!(values.fill("--with-ucx={ucx.prefix}"), None);
    }
}
