//! How to get the build of an extension that suits the installed framework.

use super::off_python_path;
use crate::doctor::installer::{exactly, index_of};
use crate::doctor::loadable::Judged;
use crate::host::binaries::{Kind, Origin};

/// The fix, and then its alternatives.
pub fn other_build(judged: Judged, framework: Judged) -> Vec<String> {
    let (commands, title) = (judged.commands(), framework.title());
    let (Some(package), Some(base)) = (&judged.package, &framework.package) else { return Vec::new() };
    // If only one of the two comes from `PYTHONPATH`, it hides the one that was installed with the other.
    match [judged, framework].map(|one| off_python_path(judged, &one.path)) {
        [None, Some(removal)] => {
            return vec![removal, format!("or, to keep that {title}: {}", commands.rebuild(package))];
        }
        [Some(removal), None] if package.origin == Origin::Index => return vec![removal],
        _ => {}
    }
    let companion = framework.definition().zip(base.release.as_ref());
    let companion = companion.and_then(|(definition, release)| definition.companion_version(&package.name, release));
    match (companion, judged.pin(&base.name).filter(|pin| !pin.is_met), &package.origin) {
        (Some(version), _, origin) if base.origin == Origin::Conda => {
            let install = commands.conda(&[format!("{}={version}", package.name)]);
            // conda leaves the files of a wheel where they are.
            vec![if *origin == Origin::Conda {
                install
            } else {
                format!("{} && {install}", commands.uninstall(&[&package.name]))
            }]
        }
        (Some(version), ..) => {
            vec![commands.replace(&[vec![format!("{}=={version}", package.name)], index_of(base)].concat())]
        }
        (.., Origin::Conda) => {
            vec![format!("install {} and {title} with the same installer, conda or pip", package.name)]
        }
        (_, Some(pin), Origin::Index) => {
            let (upgrade, pinned) =
                (commands.upgrade(&package.name, &[exactly(base)]), commands.install(&[pin.to_string()]));
            // Of the two, the older one is upgraded first.
            match pin.least < base.release {
                true => vec![upgrade, format!("or, to keep {}: {pinned}", judged.title())],
                false => vec![pinned, format!("or, to keep {title}: {upgrade}")],
            }
        }
        (.., Origin::Index) => {
            vec![
                commands.rebuild(package),
                format!("or, if the index has no source of it, install its release for {title}"),
            ]
        }
        _ if judged.kind == Kind::Library && package.version.is_empty() => vec![format!("build it again with {title}")],
        _ => vec![commands.rebuild(package)],
    }
}
