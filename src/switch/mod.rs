//! Switches between stacks: computes the variables that activate an environment, checks a stack before it becomes
//! current, and moves the system's `/usr/local/cuda` link. `ops` builds `use`, `rollback`, `env` and `list` from these.

mod activation;
mod check;
mod listing;
mod result;
mod shadows;
mod staleness;
mod system;
mod toolkit;

pub use activation::{ACTIVE, FOLLOWING, SAVED, activate, deactivate};
pub use check::{InstalledComponent, StackChecker};
pub use listing::{ListedEnvironment, ListedToolkit, Listing, list_environments, list_toolkits};
pub use result::{SwitchResult, describe_versions};
pub use shadows::{after_switch, after_system_switch};
pub use staleness::{require_fresh, stale, unlisted};
pub use system::SystemLink;
pub use toolkit::{Toolkit, ToolkitEnvironment};
