//! `gpuenv gc`: removes what no environment needs, and works out how much more a shorter `--older-than` would free.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use super::context::Context;
use crate::stack::Result;
use crate::stack::document::Format;
use crate::store::{Collection, Policy};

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

pub fn gc(context: &Context, policy: Policy) -> Result<GcResult> {
    let (store, dry_run) = (context.store()?, policy.dry_run);
    let collection = store.collect(policy)?;
    let (bytes, changed) = (collection.bytes(), !collection.removed.is_empty());
    let at_any_age = store.collect(Policy { older_than: Duration::ZERO, dry_run: true, ..policy })?.bytes();
    let young_bytes = at_any_age.saturating_sub(if dry_run { bytes } else { 0 });
    Ok(GcResult { format: Format, kind: "gc", changed, dry_run, bytes, young_bytes, collection })
}
