//! Loads the host's CUDA, NCCL and verbs libraries at run time and wraps them in safe types. This code runs only in
//! a probe's child process.

#![allow(unsafe_code)]

pub mod cuda;
#[cfg(test)]
mod headers;
pub mod kernel;
pub mod memory;
pub mod nccl;
pub mod verbs;

use std::error::Error as _;
use std::ffi::{CStr, OsStr, c_char, c_int};

use libloading::Library;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Load(String),
    #[error("the library has no {0}")]
    Symbol(&'static str),
    #[error("{function} failed: {text}")]
    Call { function: &'static str, code: c_int, text: String },
    #[error("a copy does not fit its buffer")]
    Range,
}

/// Loads a library and never unloads it, because its threads outlive any handle.
fn open(name: &OsStr) -> Result<&'static Library> {
    // SAFETY: this runs the library's initialisers. The probe has its own process in case they crash.
    match unsafe { Library::new(name) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(Error::Load(error.source().map_or(error.to_string(), ToString::to_string))),
    }
}

/// # Safety
/// `pointer` is null or points to a C string.
unsafe fn text_at(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller guarantees that the pointer is a C string.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// Declares C constants, and lists them for the test that reads the real headers.
macro_rules! constants {
    ($($visibility:vis $name:ident = $value:expr;)+) => {
        $(#[allow(non_upper_case_globals)] $visibility const $name: std::ffi::c_int = $value;)+

        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, std::ffi::c_int)] = &[$((stringify!($name), $value),)+];
    };
}

/// Declares C functions that return 0 or an error code, as methods of a type with a `library` and a `describe`. Each
/// symbol is looked up when it is called, so an old library fails only on the functions that it lacks.
macro_rules! functions {
    ($owner:ty { $(fn $name:ident($($argument:ident: $type:ty),*);)+ }) => {
        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl $owner {
            $(pub(super) unsafe fn $name(self, $($argument: $type),*) -> super::Result<()> {
                let function = stringify!($name);
                // SAFETY: a test checks the signature against the real header; the caller must pass valid arguments.
                let code = unsafe {
                    let symbol = self.library.get::<unsafe extern "C" fn($($type),*) -> std::ffi::c_int>(function);
                    symbol.map_err(|_| super::Error::Symbol(function))?($($argument),*)
                };
                if code == 0 { Ok(()) } else { Err(super::Error::Call { function, code, text: self.describe(code) }) }
            })+
        }

        #[cfg(test)]
        pub(super) const FUNCTIONS: &[(&str, &[usize])] = &[$((stringify!($name), &[$(size_of::<$type>()),*]),)+];
    };
}

use {constants, functions};
