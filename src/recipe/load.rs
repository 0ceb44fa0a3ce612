//! Reads the built-in recipes and their overlays, checks what serde cannot, and sorts them into build order.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component as PathPart, Path, PathBuf};

use include_dir::{Dir, include_dir};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use super::build::{Build, Download, Edit, MACHINE_PLACEHOLDERS, Source};
use super::model::{Recipe, Recipes, Role};
use super::template;
use crate::stack::document::{Document, Format};
use crate::stack::{Component, Result, Version, hide_secrets, is_sha256};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/recipes");

/// One component's recipe, or additions to it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecipeFile {
    #[serde(rename = "format")]
    _format: Format,
    recipe: Recipe,
}

impl Recipes {
    pub fn load(overlays: &[PathBuf]) -> Result<Self> {
        Self::from_documents(&Document::layers(&BUILT_IN, overlays)?)
    }

    pub fn from_documents(documents: &[Document]) -> Result<Self> {
        let (mut recipes, mut orderings, mut implied) = (BTreeMap::new(), Vec::new(), Vec::new());
        for document in documents {
            let added = document.toml::<RecipeFile>()?.recipe;
            orderings.extend(added.dependencies().map(|role| (document, added.component, *role)));
            implied.extend(added.with.iter().map(|(component, names)| (document, *component, names.list())));
            let recipe = match recipes.entry(added.component) {
                Entry::Vacant(entry) => entry.insert(added),
                Entry::Occupied(entry) => entry.into_mut().overlay(added),
            };
            for name in &recipe.component.definition().home {
                recipe.env.entry(name.clone()).or_insert_with(|| "{prefix}".to_owned());
            }
            recipe.check(document)?;
        }
        for (document, component, names) in implied {
            let option = |name| recipes.get(&component)?.options.get(name);
            if let Some(name) = names.iter().find(|name| option(*name).is_none_or(|option| !option.needs.is_empty())) {
                let cause =
                    format!("`with` takes options that add no component, and {component} has none named `{name}`");
                return Err(document.error_about(name, &cause));
            }
        }
        in_build_order(recipes.into_values().collect()).map(Self).map_err(|cycle| {
            let is_in_cycle =
                |from, role: Role| cycle.windows(2).any(|pair| pair[0] == from && role.is_filled_by(pair[1]));
            let latest = orderings.iter().rfind(|(_, from, role)| is_in_cycle(*from, *role));
            let (document, _, role) = latest.expect("a file has declared each dependency");
            let cause = format!("the recipes depend on each other in a cycle: {}", cycle.iter().join(" -> "));
            document.error_about(&format!("\"{}\"", role.name()), &cause)
        })
    }
}

/// Sorts the recipes topologically, and keeps their order where no dependency decides. The error is a cycle, with its
/// first component repeated at the end.
fn in_build_order(mut pending: Vec<Recipe>) -> Result<Vec<Recipe>, Vec<Component>> {
    let awaited = |recipe: &Recipe, pending: &[Recipe]| {
        pending.iter().position(|other| recipe.dependencies().any(|role| role.is_filled_by(other.component)))
    };
    let mut sorted = Vec::new();
    while let Some(ready) = pending.iter().position(|recipe| awaited(recipe, &pending).is_none()) {
        sorted.push(pending.remove(ready));
    }
    // Each recipe that is left waits for another, so following the dependencies must lead into a cycle.
    let mut path = Vec::new();
    for recipe in std::iter::successors(pending.first(), |recipe| pending.get(awaited(recipe, &pending)?)) {
        let start = path.iter().position(|component| *component == recipe.component);
        path.push(recipe.component);
        if let Some(start) = start {
            return Err(path.split_off(start));
        }
    }
    Ok(sorted)
}

impl Recipe {
    fn overlay(&mut self, added: Self) -> &mut Self {
        fn replace<T: Default + PartialEq>(earlier: &mut T, later: T) {
            if later != T::default() {
                *earlier = later;
            }
        }
        replace(&mut self.needs, added.needs);
        replace(&mut self.uses, added.uses);
        self.with.extend(added.with);
        replace(&mut self.provides, added.provides);
        replace(&mut self.edits, added.edits);
        replace(&mut self.refuses, added.refuses);
        replace(&mut self.files, added.files);
        self.links.extend(added.links);
        self.env.extend(added.env);
        self.vars.extend(added.vars);
        self.options.extend(added.options);
        // A site's builds come first, so they win a tie with the built-in ones.
        self.builds.retain(|earlier| added.builds.iter().all(|later| later.name != earlier.name));
        self.builds.splice(0..0, added.builds);
        self
    }

    /// Checks the recipe after `document` was laid over it, so any new error is in that file.
    fn check(&self, document: &Document) -> Result<()> {
        let shared = self.env.values().chain(self.edits.iter().flat_map(Edit::templates));
        template::check(document, shared, |name| self.has_placeholder(name, &self.builds, true))?;
        for build in &self.builds {
            let own = std::slice::from_ref(build);
            template::check(document, build.install_templates(), |name| self.has_placeholder(name, own, true))?;
            template::check(document, build.fetch_templates(), |name| self.has_placeholder(name, own, false))?;
            if let Some((text, cause)) = self.mistake_in(build) {
                return Err(document.error_about(&text, &format!("build `{}`: `{text}` {cause}", build.name)));
            }
        }
        Ok(())
    }

    /// Paths and the machine's tools are known only at install time, so they cannot name a file to fetch.
    fn has_placeholder(&self, name: &str, builds: &[Build], at_install: bool) -> bool {
        let is_role = |name: &str| Component::all().any(|one| [one.name(), one.role()].contains(&name));
        let is_field = |name: &str| ["version", "major", "minor"].contains(&name) || (at_install && name == "prefix");
        let mut vars = builds.iter().flat_map(|build| build.vars.values()).chain([&self.vars]);
        match name.split_once('.') {
            Some(("option", option)) => self.options.contains_key(option),
            Some(("with", role)) => is_role(role),
            Some((role, field)) => is_role(role) && is_field(field),
            None if is_field(name) || name == "arch" || vars.any(|vars| vars.contains_key(name)) => true,
            None => at_install && (["jobs", "download"].contains(&name) || MACHINE_PLACEHOLDERS.contains(&name)),
        }
    }

    /// The first wrong text in the build, and what is wrong with it.
    fn mistake_in(&self, build: &Build) -> Option<(String, String)> {
        let about = |text: &str, cause: &str| Some((text.to_owned(), cause.to_owned()));
        let has_files = match build.from {
            Source::Pip | Source::Conda => !build.packages.is_empty(),
            Source::Vendor | Source::Tarball => !build.downloads.is_empty(),
            Source::Host | Source::Distro => {
                return about(build.from.into_str(), "takes no build; use pip, conda, vendor or source");
            }
        };
        if !has_files {
            return about(&build.name, "names no files: pip and conda need `packages`, the others a `download`");
        }
        if let Some((name, version)) = unset_var(build) {
            return about(&format!("{{{name}}}"), &format!("has no value in vars.\"{version}\""));
        }
        let of_downloads = build.downloads.iter().flat_map(|download| &download.option);
        let mut options = build.options.iter().chain(build.packages_with.keys()).chain(of_downloads);
        if let Some(option) = options.find(|option| !self.options.contains_key(*option)) {
            let known = self.options.iter().map(|(name, option)| format!("\n  {name}: {}", option.summary));
            return about(option, &format!("is not among the recipe's options{}", known.collect::<String>()));
        }
        if let Some(hash) = build.downloads.iter().flat_map(|one| one.sha256.values()).find(|hash| !is_sha256(hash)) {
            return about(hash, "is not a sha256 of 64 hexadecimal digits");
        }
        if let Some(package) = build.packages.iter().find(|package| package.starts_with('-')) {
            return about(package, "is a flag, not a package");
        }
        let has_secret = |package: &&String| hide_secrets(package) != **package;
        if let Some(package) = build.packages.iter().chain(build.packages_with.values().flatten()).find(has_secret) {
            return about(package, "holds credentials; they belong in the configuration of pip or conda");
        }
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let is_name = |name: &str| name.chars().all(is_word) && name.starts_with(|c: char| !c.is_ascii_digit());
        let mut variables = self.env.keys().chain(build.env.keys()).chain(build.build_env.keys());
        if let Some(name) = variables.find(|name| !is_name(name)) {
            return about(name, "is not a variable's name");
        }
        let exposed = build.expose.iter().flat_map(|expose| [&expose.from, &expose.to]);
        let edited = self.edits.iter().chain(&build.edits).map(|edit| &edit.file);
        let mut paths = self.links.keys().chain(build.links.keys()).chain(exposed).chain(edited);
        about(paths.find(|path| !stays_inside(path))?, "leads out of the package")
    }
}

/// A name in `vars` that some release needs and lacks. The file or argument that names it would be dropped silently.
fn unset_var(build: &Build) -> Option<(&str, &Version)> {
    let vars: BTreeSet<&str> = build.vars.values().flat_map(|vars| vars.keys()).map(String::as_str).collect();
    let is_offered = |download: &&Download| download.option.iter().all(|option| build.options.contains(option));
    let urls = build.downloads.iter().filter(is_offered).map(|download| (&download.url, Some(&download.versions)));
    let others = build.packages_for(&build.options).chain(build.steps.iter().flatten()).map(|text| (text, None));
    urls.chain(others).filter(|_| !vars.is_empty()).find_map(|(text, limit)| {
        template::names([text]).filter(|name| vars.contains(name)).find_map(|name| {
            let mut releases = build.versions.iter().filter(|one| limit.is_none_or(|limit| limit.matches(one)));
            Some((name, releases.find(|one| build.vars.get(*one).is_none_or(|vars| !vars.contains_key(name)))?))
        })
    })
}

fn stays_inside(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, PathPart::Normal(_) | PathPart::CurDir))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(recipes: &[(&str, &str)]) -> Result<Vec<&'static str>> {
        let document = |(component, keys): &(&str, &str)| {
            let text = format!("format = 1\n[recipe]\ncomponent = '{component}'\n{keys}");
            Document::new(format!("{component}.toml"), text)
        };
        let recipes = Recipes::from_documents(&recipes.iter().map(document).collect::<Vec<_>>())?;
        Ok(recipes.iter().map(|recipe| recipe.component.name()).collect())
    }

    #[test]
    fn dependencies_decide_the_build_order_and_component_order_breaks_ties() {
        let option = "options.x = { summary = '', needs = ['mpi'] }";
        let recipes = [("cuda", "uses = ['perftest']"), ("ucx", option), ("perftest", ""), ("mpich", ""), ("nccl", "")];
        assert_eq!(order(&recipes).unwrap(), ["nccl", "mpich", "ucx", "perftest", "cuda"]);
    }

    #[test]
    fn a_placeholder_that_would_never_be_filled_is_refused_with_its_line() {
        let build = "build = [{ name = 'a', from = 'pip', versions = ['1'], packages = ['a=={prefix}'] }]";
        let cases = [("env.A = '{prefx}'", "prefx"), ("env.A = '{MPI.prefix}'", "MPI.prefix"), (build, "prefix")];
        for (keys, name) in cases {
            let message = order(&[("nccl", keys)]).unwrap_err().message;
            assert!(message.starts_with(&format!("nccl.toml:4: `{{{name}}}` is no placeholder")), "{message}");
        }
    }

    #[test]
    fn a_components_home_variables_point_to_its_prefix_unless_the_recipe_sets_them() {
        let document = Document::new("cuda.toml", "format = 1\n[recipe]\ncomponent = 'cuda'\nenv.CUDA_PATH = '/a'");
        let recipes = Recipes::from_documents(&[document]).unwrap();
        let env = &recipes.get(Component::CUDA).unwrap().env;
        assert_eq!((&*env["CUDA_HOME"], &*env["CUDA_PATH"]), ("{prefix}", "/a"));
    }

    #[test]
    fn a_cycle_is_reported_in_the_file_that_closes_it() {
        let recipes = [("cuda", "uses = ['nccl']"), ("nccl", "needs = ['ucx']"), ("ucx", "needs = [\"nccl\"]")];
        let message = order(&recipes).unwrap_err().message;
        assert_eq!(message, "ucx.toml:4: the recipes depend on each other in a cycle: nccl -> ucx -> nccl");
    }
}
