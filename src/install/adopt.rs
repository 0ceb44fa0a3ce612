//! Makes a package out of software that is installed on the host, so that an environment can use it without a download.

use super::identity::host_key;
use super::prefix::{host, layout};
use super::reuse::InstalledPackages;
use crate::host::software::Install;
use crate::recipe::{Placeholders, Recipe, Source};
use crate::stack::{ErrorCode, Result};
use crate::store::{Package, Receipt, Reuse};

pub fn adopt(packages: &InstalledPackages, recipe: &Recipe, install: &Install) -> Result<Package> {
    let (store, key) = (packages.store, host_key(recipe, install)?);
    if let Some(package) = packages.find(&key, &[], Reuse::Claim)? {
        return Ok(package);
    }
    // If an earlier package of this copy recorded a file that is now truncated, don't accept that damage as normal.
    for id in store.package_ids(&key, None, Reuse::Look)? {
        let Ok(Some(earlier)) = store.package(&id) else { continue };
        if let Some(file) = earlier.receipt.cut_short_on_host(&earlier.prefix)? {
            let message = format!("the host's {} has a damaged file, {}", earlier.receipt.title(), file.display());
            return Err(ErrorCode::Incomplete
                .error(message)
                .hint("reinstall it on the host, or add --fresh to do without it"));
        }
    }
    if let Some(character) = recipe.refused_in(store.path()) {
        let message =
            format!("{} does not work under a path with `{character}`, as the store's is", recipe.component.title());
        return Err(ErrorCode::StorePath.error(message).hint("GPUENV_HOME chooses another directory for the store"));
    }
    tracing::debug!("linking {key} to the host's copy in {}", install.prefix.display());
    let draft = store.draft(&key)?;
    host::link(recipe, install, draft.prefix())?;
    let mut values = Placeholders::new(recipe, None, &install.version, &[]);
    values.set("prefix", Receipt::PREFIX);
    let receipt = Receipt {
        provides: layout::provided(draft.prefix(), recipe.provides.iter())?.into_iter().flatten().collect(),
        origin: Some(install.prefix.clone()),
        built_for: install.built_for.clone(),
        cuda_aware: install.cuda_aware,
        env: values.fill_values(&recipe.env),
        ..Receipt::new(install.component, &install.version, Source::Host.into_str())
    };
    packages.publish(draft, receipt)
}
