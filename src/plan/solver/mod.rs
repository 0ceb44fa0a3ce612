//! The one solver: a branch-and-bound search for the cheapest stack under the matrix's rules. It does no I/O.
//!
//! A caller describes its choices as levels of [`Candidate`]s in a [`SolverTask`]. The store's planner has a level for
//! the compiler and for each component, and `--system` has one for each of OFED, the driver, CUDA and NCCL.

mod constraint;
mod cost;
mod search;
mod task;

pub use constraint::Constraint;
pub use cost::{Cost, Penalty};
pub use task::{Candidate, SolverTask, swapped};
