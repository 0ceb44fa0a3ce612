//! Finds the compilers and every copy of each user-space component, and works out which copies a program would use.
//!
//! `prefixes` lists the directories to search, `installs` looks in each for the files that a component's definition names,
//! `active` picks the copy in use, and `loading` checks that its library would load. Only CUDA, MPI and NVSHMEM need
//! modules of their own.

mod active;
mod compilers;
mod copies;
mod cuda;
mod header;
mod install_dirs;
mod installs;
mod library;
mod loading;
mod model;
mod mpi;
mod nvshmem;
mod prefixes;
mod python;
mod scanner;
mod sites;
mod version_text;

use super::node::Node;
use super::{Root, Scope, Variables};

pub(super) use python::{Environment, is_environment, version_of_wheel_holding};
pub(super) use scanner::{Scanner, dir_of, file_name};
pub(super) use sites::paths_in_path_file;

pub use compilers::ccbin_in;
pub use copies::{Explanation, LibraryCopy, Outcome, explain};
pub use installs::may_hide;
pub use model::{Compiler, DEFAULT_LINK, Install, Library, MpiProgram, Nvcc, Nvshmem, Pointer, Software, Wheel};

pub(super) fn inspect(root: &Root, scope: &Scope, variables: &Variables, node: &Node) -> Software {
    let scanner = &Scanner::new(root, scope, variables);
    let libraries = library::loaded(scanner);
    let environment = &python::Environment::find(scanner);
    let prefixes = &prefixes::all(scanner, environment, libraries.values().map(|library| library.real.as_path()));
    let (installs, unversioned) = installs::find(scanner, prefixes, node);
    let mut software = Software {
        glibc: scanner.loader.system.glibc.clone(),
        python: python::inspect(scanner, environment),
        gdrcopy_device: root.exists("/dev/gdrdrv"),
        libraries,
        installs,
        unversioned,
        ..Software::default()
    };
    active::mark(scanner, &mut software);
    software.cuda = cuda::inspect(scanner, &software);
    software.mpi = mpi::inspect(scanner, &software);
    software.nvshmem = nvshmem::inspect(scanner, &software);
    (software.compilers, software.cuda.host_compiler) = compilers::inspect(scanner, software.cuda.nvcc.as_ref());
    let checker = loading::LoadChecker { scanner, software: &software, prefixes, python: environment, node };
    software.load_errors = Some(checker.errors());
    software
}
