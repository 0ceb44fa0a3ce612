//! What each command does, apart from its arguments and its output. `cli` parses, calls one operation here, and prints.

mod context;

pub use context::{Context, note};
