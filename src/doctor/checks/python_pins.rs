//! The broken requirements that a framework itself refuses at run time. `pip check` reports many more, which do no
//! harm.

use itertools::Itertools;

use crate::doctor::context::CheckContext;
use crate::doctor::loadable::{Judged, loads};
use crate::host::binaries::LoadedCopy;
use crate::stack::libraries::KnownLibrary;
use crate::stack::{Finding, FindingId, Status};

const ID: FindingId = FindingId::PythonPin;

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let frameworks = Judged::frameworks(cx);
    frameworks
        .flat_map(|judged| [own_parts(judged), judged.libraries.iter().find_map(|copy| too_old(judged, copy))])
        .flatten()
        .collect()
}

/// The distributions that make up a framework, such as jax, jaxlib and the CUDA plugin, must be of matching versions.
fn own_parts(judged: Judged) -> Option<Finding> {
    let (definition, enforced) = (judged.definition()?, || judged.pins.iter().filter(|pin| pin.is_enforced));
    let pin = enforced().find(|pin| !pin.is_met)?;
    let here =
        pin.installed.as_ref().map_or("it is not installed".to_owned(), |version| format!("{version} is installed"));
    let summary = format!("The parts of {} do not match: {} needs {pin}, and {here}", judged.title(), pin.by);
    let in_step = enforced()
        .filter(|other| definition.shares_its_version(&other.name) && definition.shares_its_version(&pin.name));
    let wanted =
        [pin].into_iter().chain(in_step).map(|one| format!("{}{}", one.name, pin.specifier)).unique().collect_vec();
    Some(judged.finding(Status::Fail, ID, summary).fix(judged.commands().install(&wanted)))
}

fn too_old(judged: Judged, copy: &LoadedCopy) -> Option<Finding> {
    let ((pin, least), title) = (judged.refusal(copy)?, &KnownLibrary::of(&copy.soname)?.title);
    let status = if judged.definition()?.gpu_is_optional { Status::Warn } else { Status::Fail };
    let summary = format!("{} needs {title} {least} or later, and loads {}", judged.title(), copy.version.as_ref()?);
    let removal = judged.removal(&copy.path, copy.rule);
    let install = (removal.is_none() || !pin.is_met).then(|| judged.commands().install(&[pin.to_string()]));
    let finding = judged.finding(status, ID, summary).evidence(loads(copy));
    let finding = finding.evidence(format!("{} requires {pin}", pin.by));
    let is_overwritten = judged.shared_files.iter().any(|file| file.written_by == copy.package);
    Some(finding.fixes(install).fixes(removal).may_follow_from(is_overwritten.then_some(FindingId::PythonWheels)))
}
