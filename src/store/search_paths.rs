//! The variables, such as `PATH` and `CUDA_HOME`, that make programs and builds find an environment's packages.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;

use super::{Contents, LAUNCHER, Receipt};
use crate::process::quote;
use crate::stack::Component;
use crate::stack::lookup::is_dir;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SearchPaths {
    /// Directories that go in front of each list, such as `PATH`.
    pub prepend: BTreeMap<&'static str, Vec<String>>,
    pub set: BTreeMap<String, String>,
    /// Set only where the user has not.
    pub defaults: BTreeMap<String, String>,
}

impl SearchPaths {
    /// The variables that are lists of directories.
    pub const LISTS: [&str; 6] =
        ["PATH", "CPATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH"];

    /// The variables of one generation. They never change.
    pub fn of(dir: &Path, contents: &Contents) -> Self {
        let mut paths = Self::default();
        paths.add_dir("PATH", &dir.join("bin"), may_exist);
        for receipt in contents.receipts() {
            paths.add_package(&dir.join(receipt.component.role()), receipt);
        }
        paths.add_settings(dir, contents);
        paths
    }

    /// The variables for the `current` link. It may later point to any generation, so every role gets its directories.
    pub fn following(link: &Path, contents: &Contents) -> Self {
        let mut paths = Self::default();
        paths.add_dir("PATH", &link.join("bin"), |_| true);
        for component in Component::installable().filter(|one| *one != Component::MPICH) {
            paths.add_dirs(&link.join(component.role()), component, |_| true);
        }
        contents.receipts().for_each(|receipt| paths.add_variables(&link.join(receipt.component.role()), receipt));
        paths.add_settings(link, contents);
        paths
    }

    pub fn add_package(&mut self, prefix: &Path, receipt: &Receipt) {
        self.add_dirs(prefix, receipt.component, may_exist);
        self.add_variables(prefix, receipt);
    }

    /// Never `stubs/` or `compat/`: either would hide the driver's own libcuda.
    fn add_dirs(&mut self, prefix: &Path, component: Component, wanted: fn(&Path) -> bool) {
        let lib = prefix.join(library_dir(component));
        let (bin, include, pkgconfig) = (prefix.join("bin"), prefix.join("include"), lib.join("pkgconfig"));
        let dirs: [&Path; 6] = [&bin, &include, &lib, &lib, &pkgconfig, prefix];
        for (variable, dir) in Self::LISTS.into_iter().zip(dirs) {
            self.add_dir(variable, dir, wanted);
        }
    }

    pub fn add_dir(&mut self, variable: &'static str, dir: &Path, wanted: fn(&Path) -> bool) {
        if wanted(dir) {
            self.prepend.entry(variable).or_default().push(dir.display().to_string());
        }
    }

    fn add_variables(&mut self, prefix: &Path, receipt: &Receipt) {
        let prefix = prefix.display().to_string();
        self.set
            .extend(receipt.env.iter().map(|(name, value)| (name.clone(), value.replace(Receipt::PREFIX, &prefix))));
    }

    fn add_settings(&mut self, dir: &Path, contents: &Contents) {
        if let Some(compiler) = &contents.compiler {
            self.set_compiler(&compiler.cxx);
        }
        // Without it, ranks under mpirun each become "PE 0 of 1" and still exit 0.
        let has_mpi = contents.receipts().any(|receipt| receipt.component.is_mpi());
        if has_mpi && contents.member(Component::NVSHMEM).is_some() {
            self.defaults.insert("NVSHMEM_BOOTSTRAP".into(), "MPI".into());
        }
        // Over ssh, Open MPI passes on its own variables alone, so its daemons start through the launcher.
        if let Some(openmpi) = contents.member(Component::OPENMPI) {
            let (variable, daemon) = match openmpi.receipt.version.major() {
                ..5 => ("OMPI_MCA_orte_launch_agent", "orted"),
                _ => ("PRTE_MCA_prte_launch_agent", "prted"),
            };
            let launcher = quote(&dir.join(LAUNCHER).display().to_string());
            self.defaults.insert(variable.into(), format!("{launcher} {daemon}"));
        }
    }

    pub fn set_compiler(&mut self, cxx: &Path) {
        self.set.extend(["NVCC_CCBIN", "CUDAHOSTCXX"].map(|name| (name.to_owned(), cxx.display().to_string())));
    }

    /// `old` with this variable's directories in front, each once, and no empty entry, which would mean the working directory.
    pub fn joined(dirs: &[String], old: Option<&str>) -> String {
        let is_kept = |entry: &&str| !entry.is_empty() && !dirs.iter().any(|dir| dir == entry);
        dirs.iter().map(String::as_str).chain(old.unwrap_or_default().split(':').filter(is_kept)).join(":")
    }

    /// The variables that change, given the `old` ones.
    pub fn over(&self, old: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut changed = self.set.clone();
        changed.extend(self.defaults.clone().into_iter().filter(|(name, _)| !old.contains_key(name)));
        for (name, dirs) in &self.prepend {
            changed.insert((*name).to_owned(), Self::joined(dirs, old.get(*name).map(String::as_str)));
        }
        changed
    }
}

/// The directory of a package that goes on the loader's path.
pub(super) fn library_dir(component: Component) -> &'static str {
    if component == Component::CUDA { "lib64" } else { "lib" }
}

/// An unreadable directory stays on the path, so that the shell or the loader reports it.
fn may_exist(dir: &Path) -> bool {
    is_dir(dir).unwrap_or(true)
}
