//! Picks a stack that fits a machine, and orders the steps that install it.
//!
//! A [`Request`] and a [`Target`] become candidates for the solver, and its solution becomes a [`Plan`]. [`Planner`]
//! does that for the store and [`system`] for the parts that need root. Only reading a manifest or a lock does I/O.

mod conflict;
mod lock;
mod manifest;
mod mismatch;
mod model;
mod pinning;
mod planner;
mod reason;
mod request;
mod solver;
mod steps;
pub mod system;
mod target;
#[cfg(test)]
mod tests;

pub use lock::{LOCK_FILE, Lock};
pub use manifest::{MANIFEST_FILE, Manifest};
pub use model::{Fetch, Pick, Plan, Step};
pub use pinning::Pinning;
pub use planner::{History, Planner};
pub use request::{Request, Sources, SystemOptions};
pub use target::{Target, TargetSpec};
