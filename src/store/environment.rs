//! Named environments, each a link to a generation, and the `current` link to one of them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use itertools::Itertools;
use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use sha2::{Digest, Sha256};

use super::disk::{entries, file_name, link_name, relink, sync_directory, unlink};
use super::{Generation, Store};
use crate::stack::{ErrorCode, Result, nearest};

const NAME_LIMIT: usize = 100;

/// A name that is safe as one part of a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String")]
pub struct EnvName(String);

impl EnvName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name of a project that gives none: its directory's name, and a hash that tells it from other directories of that name.
    pub fn of_project(manifest: &Path) -> Self {
        let directory = file_name(manifest.parent().unwrap_or(manifest));
        let words = directory.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).join("-");
        let stem = if words.is_empty() { "project" } else { &words };
        let hash = Sha256::digest(manifest.as_os_str().as_encoded_bytes());
        Self(format!("{stem:.40}-{}", hex::encode(&hash[..4])))
    }
}

impl Default for EnvName {
    fn default() -> Self {
        Self("default".to_owned())
    }
}

impl FromStr for EnvName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim();
        let plain = name.chars().all(|c| c.is_alphanumeric() || "._+-".contains(c));
        if plain && name.starts_with(char::is_alphanumeric) && name.len() <= NAME_LIMIT {
            return Ok(Self(name.to_owned()));
        }
        Err(format!(
            "`{text}` cannot name an environment: start with a letter or digit, and use at most {NAME_LIMIT} letters, digits and . _ + -"
        ))
    }
}

impl fmt::Display for EnvName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Store {
    pub fn link_of(&self, name: &EnvName) -> PathBuf {
        self.dir.join("envs").join(name.as_str())
    }

    pub fn names(&self) -> Result<Vec<EnvName>> {
        let mut names = Vec::new();
        for name in entries(&self.dir.join("envs"))?.iter().filter_map(|link| file_name(link).parse().ok()) {
            names.extend(self.has(&name)?.then_some(name));
        }
        Ok(names)
    }

    pub(super) fn generation_id(&self, name: &EnvName) -> Result<Option<String>> {
        Ok(link_name(&self.link_of(name))?)
    }

    pub fn environment(&self, name: &EnvName) -> Result<Option<Generation>> {
        self.generation_id(name)?.map_or(Ok(None), |id| self.generation(&id))
    }

    /// Like [`Self::environment`], but a damaged environment counts as missing.
    pub fn intact(&self, name: &EnvName) -> Result<Option<Generation>> {
        super::unless_damaged(self.environment(name))
    }

    /// Whether the name is taken, whatever it leads to.
    pub fn has(&self, name: &EnvName) -> Result<bool> {
        Ok(self.generation_id(name)?.is_some())
    }

    /// Like [`Self::environment`], but a missing environment is an error.
    pub fn existing(&self, name: &EnvName) -> Result<Generation> {
        if let Some(generation) = self.intact(name)? {
            return Ok(generation);
        }
        if self.has(name)? {
            let message = format!("the record of the environment `{name}` is damaged or gone");
            let fix =
                format!("`gpuenv install --name {name}` installs it again, and `gpuenv remove {name}` removes it");
            return Err(ErrorCode::BadFile.error(message).hint(fix));
        }
        let names = self.names()?;
        let hint = match nearest(name.as_str(), names.iter().map(EnvName::as_str)) {
            Some(near) => format!("did you mean `{near}`? `gpuenv list` shows them all"),
            None => format!("`gpuenv list` shows the environments, and `gpuenv install --name {name}` makes this one"),
        };
        let message = format!("there is no environment `{name}` in {}", self.dir.display());
        Err(ErrorCode::UnknownEnvironment.error(message).hint(hint))
    }

    /// Like [`Self::existing`], but claims the generation, for a command that reuses its packages.
    pub fn claimed(&self, name: &EnvName) -> Result<Generation> {
        loop {
            let generation = self.existing(name)?;
            self.claim(&generation.dir)?;
            if self.generation_id(name)? == Some(generation.id()) {
                return Ok(generation);
            }
        }
    }

    pub fn point(&self, name: &EnvName, generation: &Generation) -> Result<()> {
        // `retired/` is made now, since a full disk may have no room for it by the time of `remove`.
        let (area, _) = (self.area("envs")?, self.area("retired")?);
        self.generation_id(name)?.map(|id| self.retire(&id)).transpose()?;
        relink(&self.link_of(name), &Path::new("../generations").join(generation.id()))?;
        Ok(sync_directory(&area)?)
    }

    /// Removes only the link, since jobs on other nodes may still run in its generation. It works on a full disk.
    pub fn remove(&self, name: &EnvName) -> Result<()> {
        self.generation_id(name)?.map(|id| self.retire(&id)).transpose()?;
        self.unpin(Some(name))?;
        if self.current()?.as_ref() == Some(name) {
            unlink(&self.current_link())?;
        }
        Ok(unlink(&self.link_of(name))?)
    }

    pub fn current_link(&self) -> PathBuf {
        self.dir.join("current")
    }

    pub fn current(&self) -> Result<Option<EnvName>> {
        self.chosen("current")
    }

    pub fn existing_current(&self) -> Result<EnvName> {
        let hint = "`gpuenv install` makes one, and `gpuenv use ENV` chooses among them";
        self.current()?.ok_or_else(|| ErrorCode::UnknownEnvironment.error("no environment is current").hint(hint))
    }

    /// The environment that was current before this one.
    pub fn previous(&self) -> Result<Option<EnvName>> {
        self.chosen("previous")
    }

    fn chosen(&self, link: &str) -> Result<Option<EnvName>> {
        match link_name(&self.dir.join(link))?.and_then(|name| name.parse().ok()) {
            Some(name) if self.has(&name)? => Ok(Some(name)),
            _ => Ok(None),
        }
    }

    /// Returns false if it is already current.
    pub fn make_current(&self, name: &EnvName) -> Result<bool> {
        let target = |name: &EnvName| Path::new("envs").join(name.as_str());
        match self.current()? {
            Some(current) if current == *name => return Ok(false),
            Some(current) => relink(&self.dir.join("previous"), &target(&current))?,
            None => {}
        }
        relink(&self.current_link(), &target(name))?;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn a_project_keeps_the_name_that_its_environment_was_stored_under() {
        let name = |path: &str| EnvName::of_project(Path::new(path)).to_string();
        assert_eq!(name("/srv/My App (2)/gpuenv.toml"), "My-App-2-adf9c4c9");
        assert_eq!(name("/srv/日本/gpuenv.toml"), "project-1d2291bd");
    }

    #[test]
    fn a_reader_never_finds_current_missing_during_a_thousand_switches() {
        let dir = tempfile::tempdir().unwrap();
        let (store, done) = (Store::open(dir.path().to_owned()).unwrap(), AtomicBool::new(false));
        let names: [EnvName; 2] = ["a", "b"].map(|name| name.parse().unwrap());
        for name in &names {
            store.stage(name, Default::default()).unwrap().commit().unwrap();
            store.make_current(name).unwrap();
        }
        std::thread::scope(|scope| {
            let look = || {
                (!done.load(Ordering::Relaxed))
                    .then(|| store.current_link().read_link().is_ok_and(|to| store.path().join(to).metadata().is_ok()))
            };
            let reader = scope.spawn(move || std::iter::from_fn(look).all(|found| found));
            let switched = names.iter().cycle().take(1000).all(|name| store.make_current(name).unwrap_or(false));
            done.store(true, Ordering::Relaxed);
            assert!(switched);
            assert!(reader.join().unwrap());
        });
    }
}
