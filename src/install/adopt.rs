//! Makes a package of a copy on the host.

use super::identity::key_of;
use super::{Stock, make};
use crate::host::software::Install;
use crate::recipe::{Placeholders, Recipe, Source};
use crate::stack::{Error, ErrorCode, Result};
use crate::store::{Package, Receipt, Reuse};

/// It covers every link, so a change to the host's copy gives a new package.
pub(super) fn key(recipe: &Recipe, install: &Install) -> Result<String> {
    let links = make::host_links(recipe, install)?
        .into_iter()
        .map(|(place, target)| format!("{} {}", place.display(), target.display()));
    Ok(key_of(install.component, &install.version, &links.collect::<Vec<_>>()))
}

pub fn adopt(stock: &Stock, recipe: &Recipe, install: &Install) -> Result<Package> {
    let (store, key) = (stock.store, key(recipe, install)?);
    if let Some(package) = stock.find(&key, &[], Reuse::Claim)? {
        return Ok(package);
    }
    for id in store.package_ids(&key, None, Reuse::Look)? {
        let Ok(Some(earlier)) = store.package(&id) else { continue };
        if let Some(file) = earlier.receipt.cut_short_on_host(&earlier.prefix)? {
            let message = format!("the host's {} has a damaged file, {}", earlier.receipt.title(), file.display());
            return Err(Error::new(ErrorCode::Incomplete, message)
                .hint("reinstall it on the host, or add --fresh to do without it"));
        }
    }
    if let Some(character) = recipe.refused_in(store.path()) {
        let message =
            format!("{} does not work under a path with `{character}`, as the store's is", recipe.component.title());
        return Err(
            Error::new(ErrorCode::StorePath, message).hint("GPUENV_HOME chooses another directory for the store")
        );
    }
    let draft = store.draft(&key)?;
    make::link_host(recipe, install, draft.prefix())?;
    let mut values = Placeholders::new(recipe, None, &install.version, &[]);
    values.set("prefix", Receipt::PREFIX);
    let receipt = Receipt {
        provides: make::provided(draft.prefix(), recipe.provides.iter())?.into_iter().flatten().collect(),
        origin: Some(install.prefix.clone()),
        built_for: install.built_for.clone(),
        cuda_aware: install.cuda_aware,
        env: values.fill_values(&recipe.env),
        ..Receipt::new(install.component, &install.version, Source::Host.into_str())
    };
    stock.publish(draft, receipt)
}
