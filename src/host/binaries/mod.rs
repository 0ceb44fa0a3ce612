//! Follows what a program or a Python import would load, without running anything.
//!
//! `target` works out what `--for` names, and `installed` lists a Python environment's distributions. `framework`,
//! `package` and `file` load their files into simulated processes, and `follower` and `fault` turn each process into
//! facts.

mod binary;
mod distribution;
mod environment;
mod fault;
mod file;
mod follower;
mod framework;
mod imports;
mod installed;
mod model;
mod optional;
mod package;
mod requirement;
mod source_tree;
mod target;

use rayon::ThreadPoolBuilder;

use super::loader::Linker;
use super::software::{Environment, Scanner, Software};
use super::{Root, Scope, Target, Variables};
use crate::stack::{Result, libraries};
use follower::Follower;
use installed::Installed;

pub use model::{
    Binaries, CondaClient, DeviceCode, Fault, Installer, Kind, Loadable, LoadedCopy, Origin, Package, Pin, SharedFile,
};

/// On NFS the threads mostly wait, so their number does not depend on the processors.
const THREADS: usize = 8;

/// Returns the scope with the target in it, and with the variables that activating its environment would set.
pub fn select_target(typed: &str, root: &Root, scope: Scope) -> Result<Scope> {
    on_threads(|| target::select(typed, root, scope))
}

/// Whether there is anything to follow. The system's own Python counts only if it has a framework.
pub(super) fn is_wanted(scope: &Scope, software: &Software) -> bool {
    scope.target.is_some() || software.python.has_own_packages
}

pub(super) fn inspect(root: &Root, scope: &Scope, variables: &Variables, software: &Software) -> Binaries {
    // Wheels keep their builders' directories in their search paths. That these can't be read is no problem of the host.
    let root = &root.unrecorded();
    let scanner = &Scanner::new(root, scope, variables);
    on_threads(|| {
        let environment = &Environment::find(scanner);
        let (installed, linker) = (&Installed::read(root, environment), &Linker::new(&scanner.loader));
        let follower = Follower { root, scanner, software, environment, installed, linker };
        let has_nvcc = libraries::compiler_wheels().first().is_some_and(|nvcc| installed.get(nvcc).is_some());
        let compiler = libraries::compiler_wheels().iter().filter_map(|name| installed.get(name).filter(|_| has_nvcc));
        Binaries {
            target: scope.target.clone(),
            installer: environment::installer(&follower),
            loadables: match &scope.target {
                Some(Target::Program { path }) => vec![file::follow(&follower, path, Kind::Program)],
                Some(Target::Library { path }) => vec![file::follow(&follower, path, Kind::Library)],
                target => environment::follow(&follower, target.as_ref()),
            },
            compiler_wheels: compiler.map(|wheel| wheel.package(root)).collect(),
            timed_out: false,
        }
    })
}

/// Where a limit on processes or memory refuses more threads, the work stays on this one.
fn on_threads<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let alone = |_| ThreadPoolBuilder::new().num_threads(1).use_current_thread().build();
    match ThreadPoolBuilder::new().num_threads(THREADS).build().or_else(alone) {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
}
