//! gpuenv inspects, plans, installs and proves the software stack of GPU nodes.
//!
//! This crate is a program and offers no Rust API. Imports run only rightwards:
//!
//! ```text
//! cli → report → ops → {install, verify, switch, fleet} → {plan, doctor, explain}
//!     → {host, store, recipe, matrix} → process → stack
//! ```
//!
//! `docs/architecture.md` says what each module is for.

mod cli;
mod doctor;
mod explain;
mod fleet;
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod install;
mod matrix;
mod ops;
mod plan;
mod process;
mod recipe;
mod report;
mod stack;
mod store;
mod switch;
mod verify;

#[doc(hidden)]
pub use cli::main;
