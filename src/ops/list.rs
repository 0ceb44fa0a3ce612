//! `gpuenv list`: the store's environments and the host's CUDA toolkits, each checked against the driver.

use std::path::Path;

use super::context::Context;
use super::host::HostSource;
use crate::plan::Target;
use crate::stack::Result;
use crate::stack::document::Format;
use crate::switch::{Listing, StackChecker, list_environments, list_toolkits};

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
