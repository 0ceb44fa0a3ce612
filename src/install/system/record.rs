//! The record of one run: what it ran, what it wrote, and the files that it replaced.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::host::node::Package;
use crate::plan::system::{SystemFile, SystemStep};
use crate::stack::document::Format;
use crate::stack::{Error, ErrorCode, Result, Version, hide_secrets, lookup};
use crate::store::{write_json, write_whole};

/// Holds a directory for each run, with `record.json`, `log` and `kept/`.
const RUNS: &str = "/var/lib/gpuenv/runs";
const LOCK: &str = "/run/gpuenv/lock";

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Record {
    format: Format,
    gpuenv: String,
    started: String,
    /// The steps that were finished, each with its release.
    steps: BTreeMap<String, Option<Version>>,
    commands: Vec<Ran>,
    files: Vec<Replaced>,
    /// The packages of the GPU stack that were added, removed or changed.
    packages: BTreeMap<String, Change>,
    /// Why the run stopped.
    error: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Ran {
    command: Vec<String>,
    outcome: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replaced {
    path: PathBuf,
    /// Where the earlier file is; none where there was none.
    kept: Option<PathBuf>,
    /// The step failed, and the earlier state was put back.
    restored: bool,
}

impl Replaced {
    pub fn new(path: &Path, kept: Option<PathBuf>) -> Self {
        Self { path: path.to_owned(), kept, restored: false }
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Change {
    before: Option<String>,
    after: Option<String>,
}

/// Saves the record after each change, so that a run that is cut off leaves one too.
pub struct Journal {
    dir: PathBuf,
    pub log: File,
    record: Record,
}

/// Excludes other runs until the returned file is dropped.
pub fn lock() -> Result<File> {
    touch(Path::new(LOCK))?;
    let file = fs_err::File::open(LOCK)?.into_file();
    let busy = |_| ErrorCode::Busy.error("another `gpuenv install --system` is running").hint("wait for it to end");
    file.try_lock().map(|()| file).map_err(busy)
}

impl Journal {
    pub fn begin() -> Result<Self> {
        let started = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let dir = Path::new(RUNS).join(started.replace(':', "-"));
        fs_err::create_dir_all(&dir)?;
        let log = fs_err::File::options().create(true).append(true).open(dir.join("log"))?.into_file();
        let record = Record { gpuenv: env!("CARGO_PKG_VERSION").to_owned(), started, ..Record::default() };
        Ok(Self { dir, log, record })
    }

    pub fn log_path(&self) -> PathBuf {
        self.dir.join("log")
    }

    pub fn ran(&mut self, command: &[String], outcome: &str) -> Result<()> {
        let command = command.iter().map(|word| hide_secrets(word)).collect();
        self.record.commands.push(Ran { command, outcome: outcome.to_owned() });
        self.save()
    }

    pub fn step_done(&mut self, step: &SystemStep) -> Result<()> {
        self.record.steps.insert(step.component.clone(), step.version.clone());
        self.save()
    }

    /// Writes the file and keeps the earlier one. Returns `None` if the file already has this content.
    pub fn write(&mut self, file: &SystemFile) -> Result<Option<Replaced>> {
        let earlier = lookup::unless_absent(fs_err::read(&file.path))?;
        if earlier.as_deref() == Some(file.content.as_bytes()) {
            return Ok(None);
        }
        let kept = earlier.map(|_| self.free_place(&file.path)).transpose()?;
        kept.iter().try_for_each(|kept| fs_err::copy(&file.path, kept).map(drop))?;
        let replaced = self.note(&file.path, kept)?;
        file.path.parent().into_iter().try_for_each(fs_err::create_dir_all)?;
        write_whole(&file.path, file.content.as_bytes())?;
        Ok(Some(replaced))
    }

    /// Records where the file at `path` will be kept, and returns that place. Returns `None` if there is no such file.
    pub fn place_for(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        let kept = lookup::unless_absent(fs_err::symlink_metadata(path))?.map(|_| self.free_place(path)).transpose()?;
        kept.map_or(Ok(None), |kept| Ok(self.note(path, Some(kept))?.kept))
    }

    pub fn restore(&mut self, replaced: &Replaced) -> Result<()> {
        match &replaced.kept {
            Some(kept) => write_whole(&replaced.path, &fs_err::read(kept)?)?,
            None => remove(&replaced.path)?,
        }
        let entries =
            self.record.files.iter_mut().filter(|one| (&one.path, &one.kept) == (&replaced.path, &replaced.kept));
        entries.for_each(|entry| entry.restored = true);
        self.save()
    }

    pub fn end(mut self, before: &[Package], after: &[Package], error: Option<&Error>) -> Result<PathBuf> {
        let packages = &mut self.record.packages;
        before.iter().for_each(|one| packages.entry(one.name.clone()).or_default().before = Some(one.version.clone()));
        after.iter().for_each(|one| packages.entry(one.name.clone()).or_default().after = Some(one.version.clone()));
        packages.retain(|_, change| change.before != change.after);
        self.record.error = error.map(|error| error.message.clone());
        self.save()?;
        Ok(self.dir)
    }

    fn note(&mut self, path: &Path, kept: Option<PathBuf>) -> Result<Replaced> {
        let replaced = Replaced::new(path, kept);
        self.record.files.push(replaced.clone());
        self.save().map(|()| replaced)
    }

    /// A file that is replaced twice in one run is kept twice.
    fn free_place(&self, path: &Path) -> Result<PathBuf> {
        let mut place = self.dir.join("kept").join(path.strip_prefix("/").unwrap_or(path));
        place.parent().into_iter().try_for_each(fs_err::create_dir_all)?;
        while lookup::unless_absent(fs_err::symlink_metadata(&place))?.is_some() {
            place.add_extension("later");
        }
        Ok(place)
    }

    fn save(&self) -> Result<()> {
        write_json(&self.dir.join("record.json"), &self.record)
    }
}

pub fn touch(path: &Path) -> Result<()> {
    path.parent().into_iter().try_for_each(fs_err::create_dir_all)?;
    Ok(fs_err::write(path, "")?)
}

pub fn remove(path: &Path) -> Result<()> {
    lookup::unless_absent(fs_err::remove_file(path))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_written_as_it_was() {
        let sample = include_str!("../../../tests/samples/system-record-format-1.json");
        let record: Record = serde_json::from_str(sample).unwrap();
        assert_eq!(serde_json::to_value(record).unwrap(), serde_json::from_str::<serde_json::Value>(sample).unwrap());
    }
}
