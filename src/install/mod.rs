//! Turns a plan into packages in the store.
//!
//! `resolve` plans until every file of the plan can be fetched. `execute` then runs `preflight`, gets the files through
//! `fetch`, and has `package` make each package that `reuse` did not find. `prefix` holds the steps that fill a
//! package's directory. `system` is separate: it installs into the operating system, as root.

mod build;
mod checksum;
mod execute;
pub mod fetch;
mod identity;
mod installer;
mod package;
mod prefix;
mod preflight;
mod progress;
mod resolve;
mod reuse;
pub mod system;

pub use installer::Installer;
pub use package::adopt;
pub use progress::{Progress, Task};
pub use resolve::ResolveMode;
pub use reuse::InstalledPackages;
