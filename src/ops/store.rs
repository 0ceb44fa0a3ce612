//! `gpuenv list` and `gpuenv gc`, which show and clean the store.

use std::path::Path;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::context::Context;
use super::host::HostSource;
use crate::plan::Target;
use crate::stack::Result;
use crate::stack::document::Format;
use crate::store::{Collection, Policy};
use crate::switch::{Listing, StackChecker, list_environments, list_toolkits};

/// Lists the store's environments and the host's CUDA toolkits, each checked against the driver.
pub fn list(context: &Context, host: &HostSource) -> Result<Listing> {
    let (matrix, facts) = (context.matrix()?, host.facts(context)?);
    let checker = StackChecker { matrix: &matrix, target: Target::of(&facts, &matrix), force: false };
    let path = std::env::var("PATH").unwrap_or_default();
    let environments =
        if context.has_store() { list_environments(&checker, &context.store()?, &path)? } else { Vec::new() };
    let image = host.root().or(host.is_live().then_some(Path::new("/")));
    let toolkits = list_toolkits(&checker, &facts.software.installs, image);
    Ok(Listing { format: Format, kind: "list", environments, toolkits, unreadable: checker.target.unread_toolkits })
}

/// What `gc` prints.
#[derive(Serialize, JsonSchema)]
pub struct GcResult {
    pub format: Format,
    pub kind: &'static str,
    pub changed: bool,
    pub dry_run: bool,
    pub bytes: u64,
    /// The size of what no environment needs, but is kept because it was used recently.
    pub young_bytes: u64,
    #[serde(flatten)]
    pub collection: Collection,
}

/// Removes what no environment needs, and works out how much more a shorter `--older-than` would free.
pub fn gc(context: &Context, policy: Policy) -> Result<GcResult> {
    let (store, dry_run) = (context.store()?, policy.dry_run);
    let collection = store.collect(policy)?;
    let (bytes, changed) = (collection.bytes(), !collection.removed.is_empty());
    let at_any_age = store.collect(Policy { older_than: Duration::ZERO, dry_run: true, ..policy })?.bytes();
    let young_bytes = at_any_age.saturating_sub(if dry_run { bytes } else { 0 });
    Ok(GcResult { format: Format, kind: "gc", changed, dry_run, bytes, young_bytes, collection })
}
