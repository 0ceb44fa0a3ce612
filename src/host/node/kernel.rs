//! Lists the loaded modules and the installed kernels, and finds the NVIDIA module that each kernel has on disk.

use std::io::Read;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use memchr::memmem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Flavour;
use crate::host::loader::{Elf, ElfError};
use crate::host::{ProblemKind, Root, Topic};
use crate::stack::{Version, decompressed};

/// Debian calls the module `nvidia-current`, `nvidia-current-open` or `nvidia-tesla-470`.
const NAME_PARTS: [&str; 5] = ["current", "open", "tesla", "legacy", "srv"];

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Kernel {
    pub release: String,
    /// Whether the kernel's image exists. A removed kernel often leaves its module directory behind.
    pub bootable: bool,
    /// Whether the headers for building modules are installed.
    pub has_headers: bool,
    pub nvidia: Option<ModuleFile>,
    /// Whether the kernel has the main module but not nvidia_uvm, which an install can leave out.
    pub lacks_uvm: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ModuleFile {
    pub path: PathBuf,
    /// For a compressed module, the version is read only if a diagnosis depends on it.
    pub version: Option<Version>,
    pub flavour: Option<Flavour>,
}

pub fn loaded_modules(root: &Root) -> Option<Vec<String>> {
    let list = root.text("/proc/modules")?;
    Some(list.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect())
}

pub fn installed(root: &Root) -> Vec<Kernel> {
    let base = ["/lib/modules", "/usr/lib/modules"].into_iter().find(|base| root.exists(base));
    let Some(base) = base else { return Vec::new() };
    let kernel = |release: String| read(root, &Path::new(base).join(&release), release);
    root.list(base).into_iter().filter_map(kernel).sorted_by_cached_key(|kernel| numbers_in(&kernel.release)).collect()
}

/// The numbers by which releases are ordered.
pub(super) fn numbers_in(release: &str) -> Vec<u64> {
    // The numbers after the distribution's tag, as in `.el9_4.x86_64`, do not order the builds.
    let build = release.split(|c: char| c.is_ascii_alphabetic()).next().unwrap_or_default();
    build.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}

fn read(root: &Root, dir: &Path, release: String) -> Option<Kernel> {
    let index = root.bytes(dir.join("modules.dep"), 16 << 20)?;
    let on_disk = |role| module_in(&index, role).map(|path| dir.join(path)).filter(|path| root.exists(path));
    let module = on_disk(None);
    let in_boot = |image: &&str| root.about(Topic::Boot).exists(format!("/boot/{image}-{release}"));
    Some(Kernel {
        bootable: root.exists(dir.join("vmlinuz")) || ["vmlinuz", "Image"].iter().any(in_boot),
        has_headers: root.about(Topic::System).exists(dir.join("build")),
        lacks_uvm: module.is_some() && on_disk(Some("uvm")).is_none(),
        nvidia: module.map(|path| ModuleFile::at(root, path)),
        release,
    })
}

/// Finds in the text of `modules.dep` the path of the main module, or of the module whose name ends in `role`.
fn module_in<'a>(index: &'a [u8], role: Option<&str>) -> Option<&'a str> {
    memmem::find_iter(index, b"nvidia").find_map(|at| {
        let start = memchr::memrchr(b'\n', index.get(..at)?).map_or(0, |end| end + 1);
        let line = index.get(start..)?;
        let path = std::str::from_utf8(line.get(..memchr::memchr(b':', line)?)?).ok()?;
        let (name, _) = path.rsplit('/').next()?.split_once(".ko")?;
        let mut parts = name.split(['-', '_']);
        let is_variant = |part: &str| NAME_PARTS.contains(&part) || part.starts_with(|c: char| c.is_ascii_digit());
        let has_role = role.is_none() || parts.next_back() == role;
        (has_role && parts.next() == Some("nvidia") && parts.all(is_variant)).then_some(path)
    })
}

impl ModuleFile {
    fn at(root: &Root, path: PathBuf) -> Self {
        if path.extension().is_none_or(|end| end != "ko") {
            return Self { path, ..Self::default() };
        }
        let opened = Elf::open(root, &path);
        // A module's section table is at its end, so a truncated module shows no licence.
        let flavour = opened.as_ref().ok().and_then(|elf| elf.find(".modinfo", "license=", flavour_of));
        if flavour.is_none() && matches!(opened, Ok(_) | Err(ElfError::Damaged)) {
            root.report_file(&path, ProblemKind::Damaged);
        }
        Self { path, flavour, version: opened.ok().and_then(|elf| elf.find(".modinfo", "version=", release_in)) }
    }

    pub(super) fn unpack(&mut self, root: &Root) {
        let Some(file) = self.version.is_none().then(|| root.open(&self.path)).flatten() else { return };
        let info = decompressed(file).ok().and_then(modinfo).unwrap_or_default();
        let values = |name: &'static str| {
            let entries =
                info.split(|byte| !(b' '..=b'~').contains(byte)).filter_map(|entry| std::str::from_utf8(entry).ok());
            entries.filter_map(move |entry| Some(entry.split_once(name)?.1))
        };
        self.version = values("version=").find_map(release_in);
        self.flavour = values("license=").find_map(flavour_of);
    }
}

fn release_in(text: &str) -> Option<Version> {
    text.parse().ok().filter(|_| text.contains('.'))
}

fn flavour_of(licence: &str) -> Option<Flavour> {
    Some(if licence.contains("GPL") { Flavour::Open } else { Flavour::Proprietary })
}

/// The bytes around `.modinfo`. The stream is searched in blocks, so that a 100 MB module is never held in memory.
fn modinfo(stream: Box<dyn Read>) -> Option<Vec<u8>> {
    const BLOCK: usize = 128 << 10;
    const REACH: usize = 16 << 10;
    let (mut stream, mut window) = (stream.take(512 << 20), Vec::new());
    loop {
        let count = stream.by_ref().take(BLOCK as u64).read_to_end(&mut window).ok()?;
        match memmem::find(&window, b"\0vermagic=") {
            Some(at) => {
                stream.take(REACH as u64).read_to_end(&mut window).ok()?;
                window.truncate(at + REACH);
                return Some(window.split_off(at.saturating_sub(REACH)));
            }
            None if count == 0 => return None,
            None => drop(window.drain(..window.len().saturating_sub(REACH))),
        }
    }
}
