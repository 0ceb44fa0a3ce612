//! Writes the command that replaces a framework by the nearest published build that suits the node's GPUs and driver.

use itertools::Itertools;

use super::loadable::Judged;
use crate::host::binaries::{Kind, Origin};
use crate::matrix::Judge;
use crate::stack::{Component, Version};

/// `None` if the matrix lists no such build, or the framework does not come from a package index.
pub fn command(judged: Judged) -> Option<String> {
    let (cx, commands, definition) = (judged.cx, judged.commands(), judged.definition()?);
    let package =
        judged.package.as_ref().filter(|one| judged.kind == Kind::Framework && one.origin == Origin::Index)?;
    // The build brings its own libraries, so the host's do not count.
    let mut stack = cx.stack.clone();
    Component::installable().for_each(|component| stack.set(component, None));
    let frameworks = cx.matrix.frameworks().ok()?;
    let judge = Judge { matrix: cx.matrix, frameworks: &frameworks, stack: &stack, gpus: &cx.gpus };
    let (build, is_default) = judge.nearest_fit(judged.framework?, package.release.as_ref()?)?;
    let (release, label) = (&build.version, build.name.split_once('+')?.1);
    let installed =
        definition.companions.keys().filter(|name| judged.binaries.loadables.iter().any(|one| one.is_called(name)));
    let companions = installed.filter_map(|name| Some((name, definition.companion_version(name, release)?)));
    let all = [(&package.name, release.clone())].into_iter().chain(companions);
    let wanted = match &definition.index {
        None => vec![format!("{}[{label}]=={release}", package.name)],
        Some(_) if is_default && package.release.as_ref() != Some(release) => {
            all.map(|(name, version)| format!("{name}=={version}")).collect()
        }
        Some(index) => {
            let wanted = all.map(|(name, version)| format!("{name}=={version}+{label}"));
            wanted.chain(["--index-url".to_owned(), format!("{index}{label}")]).collect()
        }
    };
    // The wheels for two CUDA majors share files, so the old ones must go first.
    let old = judged.cuda.as_ref().map(Version::major).filter(|old| Some(*old) != build.cuda().map(Version::major));
    let is_old = |name: &&String| {
        old.is_some_and(|old| name.ends_with(&format!("-cu{old}")) || name.contains(&format!("-cuda{old}")))
    };
    let pinned = judged.pins.iter().filter(|pin| pin.installed.is_some()).map(|pin| &pin.name);
    let leftovers = pinned.filter(is_old).unique().collect_vec();
    let removal = (!leftovers.is_empty()).then(|| commands.uninstall(&leftovers));
    Some(removal.into_iter().chain([commands.install(&wanted)]).join(" && "))
}
