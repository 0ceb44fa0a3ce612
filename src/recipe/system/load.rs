//! Reads the built-in system recipes and their overlays, and checks the names that the files take from each other.

use std::collections::BTreeSet;
use std::path::PathBuf;

use include_dir::{Dir, include_dir};
use itertools::{Itertools, chain};
use schemars::JsonSchema;
use serde::Deserialize;

use super::action::{Action, ActionKind};
use super::headers::{HeaderNames, Headers};
use super::method::{Method, Snippet, Values};
use super::part::SystemPart;
use crate::recipe::{Download, Placeholders, Recipes, Source, StringOrList, template};
use crate::stack::document::{Document, Format};
use crate::stack::{Result, Stack};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/recipes/system");

/// The placeholders that the planner sets, in `plan::system::placeholders`.
const PROVIDED: &str = "arch bridged-switches built-for cache companions companions-from-nvidia cuda.major cuda.minor \
    cuda.version download driver-match driver-running driver.major driver.minor driver.version has-dkms \
    has-nvidia-repository has-runfile installed jobs kept-driver kernel kernels loaded major match minor module os-major \
    os-minor packages patch-digests patches prefix registry replaces-modules services stale stale-build \
    unfinished-packages unlisted version with.cuda with.driver";

#[serde_with::apply(Vec => #[serde(default)])]
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SystemRecipeFile {
    #[serde(rename = "format")]
    _format: Format,
    values: Vec<Values>,
    #[serde(rename = "way")]
    methods: Vec<Method>,
    #[serde(rename = "piece")]
    snippets: Vec<Snippet>,
    headers: Vec<Headers>,
}

impl SystemRecipeFile {
    /// The placeholders that this file defines.
    fn defined(&self) -> impl Iterator<Item = &String> {
        let own =
            self.methods.iter().flat_map(|one| one.set.keys().chain(one.vars.values().flat_map(|vars| vars.keys())));
        self.values.iter().flat_map(|values| values.set.keys()).chain(own)
    }

    fn check(&self, document: &Document, placeholders: &BTreeSet<&str>, snippets: &BTreeSet<&String>) -> Result<()> {
        let (methods, shared) = (|| self.methods.iter(), || self.snippets.iter());
        let actions = || chain(methods().flat_map(|one| &one.actions), shared().flat_map(|one| &one.actions));
        for action in actions() {
            if let ActionKind::Use(name) = &action.kind
                && !snippets.contains(name)
            {
                return Err(document.error_about(&format!("\"{name}\""), &format!("there is no piece `{name}`")));
            }
        }
        let sets = self.values.iter().map(|values| &values.set).chain(methods().map(|one| &one.set));
        let downloads = chain(methods().flat_map(|one| &one.downloads), shared().flat_map(|one| &one.downloads));
        let templates = methods()
            .flat_map(|one| one.packages.iter().chain(&one.keeps).chain(&one.version_glob).chain(&one.prefix))
            .chain(sets.flat_map(|set| set.values()).flat_map(StringOrList::as_slice))
            .chain(downloads.flat_map(Download::templates))
            .chain(actions().flat_map(Action::templates));
        template::check(document, templates, |name| placeholders.contains(name.strip_prefix("each.").unwrap_or(name)))?;
        self.headers.iter().try_for_each(|headers| headers.check(document))
    }
}

impl HeaderNames {
    /// The built-in variants alone, for advice that must read no file.
    pub fn built_in() -> Self {
        let document = Document::new("built-in headers.toml", include_str!("../../../recipes/system/headers.toml"));
        Self(document.toml().map(|file: SystemRecipeFile| file.headers).unwrap_or_default())
    }
}

#[derive(Default)]
pub struct SystemRecipes {
    values: Vec<Values>,
    methods: Vec<Method>,
    snippets: Vec<Snippet>,
    pub headers: HeaderNames,
}

impl SystemRecipes {
    pub fn load(overlays: &[PathBuf], recipes: &Recipes) -> Result<Self> {
        let documents = Document::layers(&BUILT_IN, overlays)?;
        let files: Vec<SystemRecipeFile> = documents.iter().map(Document::toml).try_collect()?;
        let of_builds = recipes.iter().flat_map(|recipe| &recipe.builds).flat_map(|build| build.vars.values());
        let of_files = files.iter().flat_map(SystemRecipeFile::defined);
        let defined = of_builds.flat_map(|vars| vars.keys()).chain(of_files).map(String::as_str);
        let placeholders = PROVIDED.split(' ').chain(defined).collect();
        let snippets = files.iter().flat_map(|file| &file.snippets).map(|snippet| &snippet.name).collect();
        files.iter().zip(&documents).try_for_each(|(file, document)| file.check(document, &placeholders, &snippets))?;
        files.into_iter().zip(&documents).try_fold(Self::default(), |all, (mut file, document)| {
            file.methods.iter_mut().try_for_each(|method| method.complete(recipes, document))?;
            Ok(all.overlay(file))
        })
    }

    /// A later file's methods, snippets and headers come first, so they win. Its values stay in the position of the
    /// values that they replace, because later values are computed from them.
    fn overlay(mut self, file: SystemRecipeFile) -> Self {
        for added in file.values {
            match self.values.iter_mut().find(|earlier| earlier.name == added.name) {
                Some(earlier) => earlier.set.extend(added.set),
                None => self.values.push(added),
            }
        }
        self.methods.retain(|old| file.methods.iter().all(|new| (new.part, &new.name) != (old.part, &old.name)));
        self.methods.splice(0..0, file.methods);
        self.snippets.splice(0..0, file.snippets);
        self.headers.0.splice(0..0, file.headers);
        self
    }

    /// In the order of preference.
    pub fn methods(&self, part: SystemPart) -> impl Iterator<Item = &Method> {
        self.methods.iter().filter(move |method| method.part == part)
    }

    pub fn snippet(&self, name: &str, stack: &Stack) -> Option<&Snippet> {
        self.snippets.iter().find(|snippet| snippet.name == name && snippet.when.holds(stack))
    }

    /// Sets the placeholders of each `[[values]]` entry that holds for this stack.
    pub fn define(&self, placeholders: &mut Placeholders, stack: &Stack) {
        for values in self.values.iter().filter(|values| values.when.holds(stack)) {
            if values.only_if.as_ref().is_none_or(|name| placeholders.has(name)) {
                placeholders.define(&values.set);
            }
        }
    }
}

impl Method {
    /// Adds the releases and files of the store build that `build` names.
    fn complete(&mut self, recipes: &Recipes, document: &Document) -> Result<()> {
        let error = |text: &str, cause| document.error_about(text, &format!("`{text}` {cause}"));
        if !matches!(self.from, Source::Distro | Source::Vendor | Source::Tarball) {
            return Err(error(self.from.into_str(), "installs nothing as root; use distro, vendor or source"));
        }
        if let Some(name) = &self.build {
            let build = self.part.released_with().and_then(|component| recipes.get(component)?.build(name));
            let build = build.ok_or_else(|| error(name, "is no build in the recipe of this part's component"))?;
            self.versions.extend(build.versions.iter().cloned());
            self.vars.extend(build.vars.clone());
            self.downloads.extend(build.downloads.iter().cloned());
        }
        self.versions.extend(self.built_for.keys().cloned());
        self.versions.sort();
        Ok(())
    }
}
