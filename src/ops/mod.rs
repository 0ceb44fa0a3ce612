//! What each command does, apart from its arguments and its output. `cli` parses, calls one operation here, and prints.

mod change;
mod context;
mod host;
mod project;
mod verify;

pub use change::ChangeOptions;
pub use context::{Context, note};
pub use host::{HostSource, open_root};
pub use project::{Project, choose_environment, nearest_file, usable_environment};
pub use verify::{is_failure, run_probes, verify};
