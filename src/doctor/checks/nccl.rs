//! Whether the NCCL that loads is the one that PyTorch or `NCCL_HOME` expects, and whether NCCL's wheels are intact.

use crate::doctor::context::CheckContext;
use crate::doctor::installer::Commands;
use crate::doctor::libraries::{loads, put_first, series};
use crate::host::software::Wheel;
use crate::stack::{Component, Finding, FindingId, Status};

const SHADOWED: FindingId = FindingId::NcclShadowed;

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    wheels(cx).into_iter().chain(older_than_torch_needs(cx).or_else(|| older_than_its_home(cx))).collect()
}

fn wheels(cx: &CheckContext) -> Option<Finding> {
    let python = &cx.software.python;
    let names: Vec<&str> = python.nccl_wheels.iter().map(|wheel| wheel.name.as_str()).collect();
    let in_file = python.nccl_wheel_library.as_ref().map(|library| library.version.as_ref());
    let torch = python.torch.as_ref().filter(|torch| torch.lacks_nccl);
    let mut fix = reinstall(cx);
    let summary = match (python.nccl_wheels.as_slice(), in_file) {
        ([], _) => {
            let (name, _) = torch?.needs_nccl.as_ref()?;
            format!("PyTorch {} cannot be imported: {name} is not installed", torch?.wheel.version)
        }
        ([wheel], None) => format!("{} is installed, but its libnccl.so.2 is gone", wheel.name),
        ([wheel], Some(Some(version))) if *version < wheel.version.truncated(3) => {
            format!("The libnccl.so.2 of {} {} was overwritten with {version}", wheel.name, wheel.version)
        }
        ([_], _) => return None,
        // Uninstalling either wheel deletes the file that they share, so both must go before one is reinstalled.
        _ => {
            fix = format!("{} && {fix}", Commands::of(cx).uninstall(&names));
            format!("{} install the same libnccl.so.2", names.join(" and "))
        }
    };
    let finding = Finding::fail(FindingId::NcclWheels, "libnccl.so.2", summary)
        .evidence_lines(python.nccl_wheels.iter().map(|wheel| wheel.record.display().to_string()))
        .evidence_lines(python.nccl_wheel_library.iter().map(loads))
        .evidence_lines(torch.map(|torch| format!("{} needs libnccl.so.2", torch.wheel.record.display())));
    let dirs: Vec<_> = python.sites.iter().map(|site| site.join("nvidia/nccl/lib")).collect();
    Some(finding.fix(fix).rests_on(cx.unread_near(&dirs).filter(|_| python.nccl_wheels.len() < 2)))
}

/// The command that installs the wheel that PyTorch asks for, or else the newest of those that are there.
fn reinstall(cx: &CheckContext) -> String {
    let python = &cx.software.python;
    let newest = || python.nccl_wheels.iter().map(|Wheel { name, version, .. }| (name.clone(), version.clone())).max();
    let wanted = python.torch.as_ref().and_then(|torch| torch.needs_nccl.clone()).or_else(newest);
    let wanted = wanted.map(|(name, version)| format!("{name}=={version}")).unwrap_or_default();
    Commands::of(cx).replace(&[wanted])
}

fn older_than_torch_needs(cx: &CheckContext) -> Option<Finding> {
    let torch = cx.software.python.torch.as_ref()?;
    let ((name, needed), library) = (torch.needs_nccl.as_ref()?, torch.nccl.as_ref()?);
    let version = library.version.as_ref().filter(|version| **version < needed.truncated(3))?;
    let summary = format!("PyTorch {} needs NCCL {needed}, and would load {version}", torch.wheel.version);
    let is_wheels_file = cx.software.python.nccl_wheel_library.as_ref().is_some_and(|own| own.real == library.real);
    let status = match cx.followed(Component::TORCH).is_some_and(|torch| torch.imports()) {
        // Its symbols show that this release has every function that PyTorch calls.
        true if is_wheels_file => Status::Info,
        // A patch release adds no functions, so PyTorch still imports.
        false if series(version) < series(needed) => Status::Fail,
        _ => Status::Warn,
    };
    let fix = if is_wheels_file { reinstall(cx) } else { cx.removal(library) };
    let finding = Finding::new(status, SHADOWED, "pytorch", summary).evidence(loads(library)).fix(fix);
    Some(finding.evidence(format!("{}/METADATA requires {name} {needed}", torch.wheel.record.display())))
}

fn older_than_its_home(cx: &CheckContext) -> Option<Finding> {
    let (home, library) = (cx.software.named(Component::NCCL)?, cx.software.libraries.get("libnccl.so.2")?);
    let version = library.version.as_ref().filter(|version| series(version) < series(&home.version))?;
    let variable = home.named_by.as_ref()?;
    let summary = format!("Programs built with {variable} (NCCL {}) would load the older {version}", home.version);
    let finding = Finding::warn(SHADOWED, variable, summary).evidence(loads(library));
    let fix = match library.rule {
        Some(rule) if rule.is_preload() => cx.removal(library),
        _ => put_first("LD_LIBRARY_PATH", home.lib.first()?),
    };
    Some(finding.evidence(format!("{variable} is {}", home.prefix.display())).fix(fix))
}
