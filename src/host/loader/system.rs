//! The settings that are built into a host's loader, such as its default directories, and the processor features that
//! select `glibc-hwcaps` subdirectories.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use object::elf;

use super::Elf;
use crate::host::{Root, Topic};
use crate::stack::Version;

#[derive(Debug, PartialEq, Eq)]
pub struct Machine {
    pub name: &'static str,
    /// The multiarch triple, which names Debian's library directories.
    pub triple: &'static str,
    pub(super) elf: u16,
    /// The flags of this architecture's libraries in `ld.so.cache`.
    pub(super) cache_flags: usize,
}

static MACHINES: [Machine; 3] = [
    Machine { name: "x86_64", triple: "x86_64-linux-gnu", elf: elf::EM_X86_64.0, cache_flags: 0x0303 },
    Machine { name: "aarch64", triple: "aarch64-linux-gnu", elf: elf::EM_AARCH64.0, cache_flags: 0x0a03 },
    Machine { name: "ppc64le", triple: "powerpc64le-linux-gnu", elf: elf::EM_PPC64.0, cache_flags: 0x0503 },
];

/// The features that each level of the x86-64 psABI adds, as `/proc/cpuinfo` names them.
const X86_LEVELS: [(&str, &[&str]); 3] = [
    ("x86-64-v2", &["cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3"]),
    ("x86-64-v3", &["avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe"]),
    ("x86-64-v4", &["avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"]),
];

pub struct System {
    root: Root,
    pub machine: &'static Machine,
    /// The value of `$LIB`: `lib64`, `lib` or `lib/x86_64-linux-gnu`.
    pub lib: String,
    pub default_dirs: Vec<PathBuf>,
    pub glibc: Option<Version>,
    /// Read only when a search needs it, because `/proc/cpuinfo` is slow on a large node.
    cpu: OnceLock<BTreeSet<String>>,
}

impl System {
    pub fn read(root: &Root) -> Self {
        let shell = Elf::open(&root.about(Topic::System), "/bin/sh").ok().map(|shell| shell.machine);
        let multiarch = MACHINES.iter().map(|machine| format!("lib/{}", machine.triple));
        let layouts: Vec<String> = multiarch.chain(["lib64".into(), "lib".into()]).collect();
        let libc_in = |lib: &String| {
            let libc =
                ["/", "/usr"].iter().find_map(|top| Elf::open(root, Path::new(top).join(lib).join("libc.so.6")).ok());
            Some((lib.clone(), libc.filter(|libc| shell.is_none_or(|shell| shell == libc.machine))?))
        };
        let (lib, libc) = layouts.iter().find_map(libc_in).unzip();
        let lib = lib.or_else(|| layouts.iter().find(|lib| root.exists(format!("/usr/{lib}"))).cloned());
        let lib = lib.unwrap_or_else(|| "lib".into());
        let number = shell.or(libc.as_ref().map(|libc| libc.machine));
        let machine = MACHINES.iter().find(|machine| match number {
            Some(number) => machine.elf == number,
            None => machine.name == std::env::consts::ARCH,
        });
        let mut default_dirs = vec![format!("/{lib}").into(), format!("/usr/{lib}").into()];
        if lib.contains('/') {
            default_dirs.extend(["/lib".into(), "/usr/lib".into()]);
        }
        Self {
            root: root.about(Topic::System),
            machine: machine.unwrap_or(&MACHINES[0]),
            lib,
            default_dirs,
            glibc: libc.and_then(|libc| libc.find(".rodata", " release version ", Version::leading)),
            cpu: OnceLock::new(),
        }
    }

    /// The subdirectories of `glibc-hwcaps` that this processor can use, best first.
    pub(super) fn hwcaps(&self) -> Vec<&'static str> {
        if self.glibc_from(33) { self.levels().into_iter().rev().collect() } else { Vec::new() }
    }

    /// The subdirectories that glibc searched before 2.37, best first. Those for single CPU features are not modelled.
    pub(super) fn legacy_subdirs(&self) -> Vec<String> {
        if self.glibc_from(37) {
            return Vec::new();
        }
        let (platform, machine) = (self.platform(), self.machine.name);
        let mut dirs = vec![format!("tls/{platform}"), format!("tls/{machine}"), "tls".into()];
        dirs.extend([platform.into(), machine.into()]);
        dirs.dedup();
        dirs
    }

    /// Whether `dir` has any legacy subdirectory. This check avoids reading `/proc/cpuinfo`.
    pub(super) fn has_legacy_subdirs(&self, dir: &Path) -> bool {
        !self.glibc_from(37) && ["tls", "haswell", self.machine.name].iter().any(|sub| self.root.exists(dir.join(sub)))
    }

    /// The value of `$PLATFORM`.
    pub(super) fn platform(&self) -> &'static str {
        let is_haswell = self.levels().contains(&"x86-64-v3") && self.cpu().contains("GenuineIntel");
        if is_haswell && self.glibc_from(26) { "haswell" } else { self.machine.name }
    }

    fn levels(&self) -> Vec<&'static str> {
        let usable = X86_LEVELS.iter().take_while(|(_, flags)| flags.iter().all(|flag| self.cpu().contains(*flag)));
        usable.map(|(level, _)| *level).collect()
    }

    fn glibc_from(&self, minor: u32) -> bool {
        self.glibc.as_ref().is_none_or(|glibc| *glibc >= Version::from_fields(&[2, minor]))
    }

    /// The words of the first processor's entry in `/proc/cpuinfo`.
    fn cpu(&self) -> &BTreeSet<String> {
        self.cpu.get_or_init(|| {
            let start = self.root.bytes("/proc/cpuinfo", 4096).unwrap_or_default();
            String::from_utf8_lossy(&start).split_whitespace().map(str::to_owned).collect()
        })
    }
}
