//! What each command does, apart from its arguments and its output. `cli` parses, calls one operation here, and prints.

mod activate;
mod change;
mod check;
mod context;
mod explain;
mod fleet;
mod gc;
mod host;
mod inspect;
mod install;
mod list;
mod lock;
mod plan;
mod plan_options;
mod project;
mod rc_file;
mod remedy;
mod switch;
mod system;
mod verify;

pub use activate::{
    Consumer, EnvSelector, VariableChanges, activate, activate_at_startup, command_in_environment, deactivate,
};
pub use change::ChangeOptions;
pub use check::{TypedStack, check};
pub use context::{Context, note};
pub use explain::{STDIN, explain_logs, finding_page, finding_pages};
pub use fleet::fleet;
pub use gc::{GcResult, gc};
pub use host::{ExamineOptions, HostSource};
pub use inspect::{doctor, snapshot, why};
pub use install::{InstallOptions, Installed, Verification, install};
pub use list::list;
pub use lock::{bundle, lock};
pub use plan::{FetchOptions, plan};
pub use plan_options::PlanOptions;
pub use rc_file::add_to_rc_file;
pub use switch::{Selection, SwitchOptions, remove, rollback, use_for_system, use_for_user};
pub use system::{SystemFlags, SystemInstalled, install_system, plan_system};
pub use verify::{is_failure, rdma_bench, verify};
