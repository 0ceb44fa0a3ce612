//! Follows a program or a shared library that has nothing to do with Python.

use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use super::follower::{Follower, cuda_of_names};
use super::model::{Kind, Loadable};
use crate::host::loader::{Elf, LoadError, Process, Visibility};
use crate::host::software::file_name;

pub fn follow(follower: &Follower, path: &Path, kind: Kind) -> Loadable {
    let mut process = Process::new(follower.linker).assuming_driver();
    let started = match kind {
        Kind::Program => has_its_loader(follower, path).and_then(|()| process.start(Some(path))),
        _ => process.start(None).and_then(|()| process.open(path, Visibility::Local, &|_| None)),
    };
    let own = follower.linker.module(path).ok();
    let modules = own.iter().chain(process.objects().map(|object| &object.module));
    let cuda = cuda_of_names(modules.flat_map(|module| &module.dynamic.needed));
    let mut loadable = Loadable { kind, path: path.to_owned(), followed: 1, cuda, ..Loadable::default() };
    if let Err(errors) = started {
        return Loadable { faults: follower.faults(errors, false), ..loadable };
    }
    loadable.faults = follower.faults(follower.open_parts(&mut process), true);
    follower.describe(&mut loadable, &process, 0);
    // The file's own kernels must run, whatever its libraries hold.
    let itself = process.objects().filter(|object| own.as_ref().is_some_and(|own| Arc::ptr_eq(own, &object.module)));
    let device_code = follower.main_code(itself).into_iter().chain(loadable.device_code);
    let device_code = device_code.unique_by(|code| code.path.clone()).collect();
    Loadable { device_code, libraries: follower.copies(&process), ..loadable }
}

/// A copy of part of a system may lack glibc's loader, as it may lack glibc. Any other, such as musl's, must be there.
fn has_its_loader(follower: &Follower, program: &Path) -> Result<(), Vec<LoadError>> {
    let root = follower.root;
    let loader = Elf::open(root, program).ok().and_then(|elf| elf.interpreter());
    match loader.filter(|path| !root.exists(path) && (root.is_running() || !file_name(path).starts_with("ld-linux"))) {
        Some(path) => {
            Err(vec![LoadError::NotFound { name: path.display().to_string(), needed_by: Some(program.into()) }])
        }
        None => Ok(()),
    }
}
