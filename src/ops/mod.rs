//! What each command does, apart from its arguments and its output. `cli` parses, calls one operation here, and prints.

mod activate;
mod change;
mod check;
mod context;
mod explain;
mod host;
mod inspect;
mod install;
mod lock;
mod plan;
mod plan_options;
mod project;
mod remedy;
mod store;
mod switch;
mod system;
mod verify;

pub use activate::{
    Consumer, EnvSelector, VariableChanges, activate, activate_at_startup, add_to_rc_file, command_in_environment,
    deactivate,
};
pub use change::ChangeOptions;
pub use check::{TypedStack, check};
pub use context::{Context, note};
pub use explain::{STDIN, explain_logs, finding_page, finding_pages};
pub use host::{ExamineOptions, HostSource};
pub use inspect::{doctor, fleet, snapshot, why};
pub use install::{InstallOptions, Installed, Verification, install};
pub use lock::{LockResult, bundle, lock};
pub use plan::{FetchOptions, plan};
pub use plan_options::{PlanOptions, parse_gcc};
pub use store::{GcResult, gc, list};
pub use switch::{Selection, remove, rollback, use_for_system, use_for_user};
pub use system::{SystemFlags, SystemInstalled, install_system, plan_system};
pub use verify::{ignore, is_failure, rdma_bench, verify};
