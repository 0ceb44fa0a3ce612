//! Records when a generation stopped being its environment's current one, and pins. `gc` uses both to decide what to keep.

use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};

use super::disk::{entries, file_name, link_target, relink, unlink, write_whole};
use super::{EnvName, Generation, Store};
use crate::stack::Result;
use crate::stack::lookup::exists;

impl Store {
    pub(super) fn retirement_mark(&self, id: &str) -> PathBuf {
        self.dir.join("retired").join(id)
    }

    /// Notes for `gc` that jobs may have started in this generation until now.
    pub(super) fn retire(&self, id: &str) -> Result<()> {
        if !exists(&self.generation_dir(id))? {
            return Ok(());
        }
        match self.area("retired").and_then(|_| write_whole(&self.retirement_mark(id), b"")) {
            // The disk is full, or the mark is another user's. `gc` also goes by the generation's own time.
            Err(_) if touch(&self.generation_dir(id)).is_ok() => Ok(()),
            outcome => outcome,
        }
    }

    /// The generation before `now`, which is claimed if `claim` is set. `None` once `gc` has begun to remove it.
    pub fn earlier_generation(&self, now: &Generation, claim: bool) -> Result<Option<Generation>> {
        let Some(id) = &now.contents.previous else { return Ok(None) };
        claim.then(|| self.claim(&self.generation_dir(id))).transpose()?;
        if exists(&self.retirement_mark(id))? { self.generation(id) } else { Ok(None) }
    }

    /// Keeps a generation for as long as its environment exists, because a saved dotenv file can't notice its removal.
    pub fn pin(&self, name: &EnvName, generation: &Generation) -> Result<()> {
        let (pin, target) = (self.dir.join("pins").join(generation.id()), Path::new("../envs").join(name.as_str()));
        if link_target(&pin)?.is_none() {
            self.area("pins")?;
            relink(&pin, &target)?;
        }
        Ok(())
    }

    /// The id of each pinned generation, with the name of its environment.
    pub(super) fn pins(&self) -> Result<Vec<(String, String)>> {
        let mut pins = Vec::new();
        for pin in entries(&self.dir.join("pins"))?.iter().filter(|pin| !file_name(pin).starts_with('.')) {
            let target = link_target(pin)?.filter(|target| target.starts_with("../envs"));
            pins.extend(target.map(|target| (file_name(pin), file_name(&target))));
        }
        Ok(pins)
    }

    pub fn is_pinned(&self, name: &EnvName) -> Result<bool> {
        Ok(self.pins()?.iter().any(|(_, of)| of == name.as_str()))
    }

    /// Removes one environment's pins, or all pins. Their generations count as retired now.
    pub(super) fn unpin(&self, only: Option<&EnvName>) -> Result<()> {
        for (id, _) in self.pins()?.iter().filter(|(_, name)| only.is_none_or(|only| only.as_str() == name)) {
            self.retire(id)?;
            unlink(&self.dir.join("pins").join(id))?;
        }
        Ok(())
    }
}

/// Sets the path's time to now. Any user with write access may do that, but only the owner may set another time.
fn touch(path: &Path) -> rustix::io::Result<()> {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let times = Timestamps { last_access: now, last_modification: now };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())
}
