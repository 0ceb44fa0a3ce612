//! Whether the NCCL that loads is the one that PyTorch or `NCCL_HOME` expects, and whether NCCL's wheels are intact.

use crate::doctor::context::CheckContext;
use crate::doctor::libraries::{loads, put_first, series};
use crate::doctor::unread::{near, rests_on};
use crate::host::software::{Library, Wheel};
use crate::process::{quote, quote_all};
use crate::stack::{Component, Finding, FindingId, Status, Version};

const SHADOWED: FindingId = FindingId::NcclShadowed;
const WHEELS: FindingId = FindingId::NcclWheels;

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let is_the_wheels_file =
        |library: &Library| cx.software.python.nccl_wheel_library.as_ref().is_some_and(|own| own.real == library.real);
    let shadowed = older_than_torch_needs(cx).map(|(finding, library)| {
        finding.fix(if is_the_wheels_file(library) { reinstall(cx) } else { cx.removal(library) })
    });
    wheels(cx).into_iter().chain(shadowed.or_else(|| older_than_its_home(cx))).collect()
}

fn wheels(cx: &CheckContext) -> Option<Finding> {
    let python = &cx.software.python;
    let names: Vec<&str> = python.nccl_wheels.iter().map(|wheel| wheel.name.as_str()).collect();
    let in_file = python.nccl_wheel_library.as_ref().map(|library| library.version.as_ref());
    let (summary, fix) = match (python.nccl_wheels.as_slice(), in_file) {
        ([], _) => {
            let torch = python.torch.as_ref().filter(|torch| torch.lacks_nccl)?;
            let (name, _) = torch.needs_nccl.as_ref()?;
            (format!("PyTorch {} cannot be imported: {name} is not installed", torch.wheel.version), reinstall(cx))
        }
        ([wheel], None) => (format!("{} is installed, but its libnccl.so.2 is gone", wheel.name), reinstall(cx)),
        ([wheel], Some(Some(version))) if *version < wheel.version.truncated(3) => (
            format!("The libnccl.so.2 of {} {} was overwritten with {version}", wheel.name, wheel.version),
            reinstall(cx),
        ),
        ([_], _) => return None,
        // Uninstalling either wheel deletes the file that they share, so both must go before one is reinstalled.
        _ => (
            format!("{} install the same libnccl.so.2", names.join(" and ")),
            format!("{} uninstall {} && {}", pip(cx), quote_all(&names), reinstall(cx)),
        ),
    };
    let mut finding = Finding::fail(WHEELS, "libnccl.so.2", summary).fix(fix);
    finding.evidence = python.nccl_wheels.iter().map(|wheel| wheel.record.display().to_string()).collect();
    finding.evidence.extend(python.nccl_wheel_library.iter().map(loads));
    let lacking = python.torch.iter().filter(|torch| torch.lacks_nccl);
    finding.evidence.extend(lacking.map(|torch| format!("{} needs libnccl.so.2", torch.wheel.record.display())));
    let dirs: Vec<_> = python.sites.iter().map(|site| site.join("nvidia/nccl/lib")).collect();
    Some(rests_on(finding, near(cx.facts, &dirs).filter(|_| python.nccl_wheels.len() < 2)))
}

/// The command that installs the wheel that PyTorch asks for, or else the newest of those that are there.
fn reinstall(cx: &CheckContext) -> String {
    let python = &cx.software.python;
    let newest = || python.nccl_wheels.iter().map(|Wheel { name, version, .. }| (name.clone(), version.clone())).max();
    let wanted = python.torch.as_ref().and_then(|torch| torch.needs_nccl.clone()).or_else(newest);
    let wanted = wanted.map(|(name, version)| format!("{name}=={version}")).unwrap_or_default();
    format!("{} install --force-reinstall --no-deps {}", pip(cx), quote(&wanted))
}

fn pip(cx: &CheckContext) -> &'static str {
    if cx.software.python.needs_uv { "uv pip" } else { "python3 -m pip" }
}

fn older_than_torch_needs<'a>(cx: &'a CheckContext) -> Option<(Finding, &'a Library)> {
    let torch = cx.software.python.torch.as_ref()?;
    let ((name, needed), library) = (torch.needs_nccl.as_ref()?, torch.nccl.as_ref()?);
    let version: &Version = library.version.as_ref().filter(|version| **version < needed.truncated(3))?;
    // A patch release adds no functions, so PyTorch still imports.
    let status = if series(version) < series(needed) { Status::Fail } else { Status::Warn };
    let summary = format!("PyTorch {} needs NCCL {needed}, and would load {version}", torch.wheel.version);
    let finding = Finding::new(status, SHADOWED, "pytorch", summary).evidence(loads(library));
    Some((finding.evidence(format!("{}/METADATA requires {name} {needed}", torch.wheel.record.display())), library))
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
