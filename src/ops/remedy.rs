//! Turns a finding's typed [`Remedy`] into lines of its fix, by planning the remedy as `install --system` would.
//!
//! `doctor`, `explain --here` and `verify` all pass their findings through here. The packages that they name thus come
//! from `recipes/system/`, and they offer a command only if its plan fits the node.

use super::context::{Context, note};
use crate::doctor::required_flavour;
use crate::host::Facts;
use crate::host::node::{Family, Flavour, Platform};
use crate::matrix::Matrix;
use crate::plan::system::{SystemPlan, SystemStep, plan_part};
use crate::process::quote;
use crate::recipe::Placeholders;
use crate::recipe::system::{Repository, SystemPart, SystemRecipes};
use crate::stack::{Component, Finding, FindingId, Key, Remedy, Requirement, Status};

/// Reads the recipes only if a warning or a failure has a remedy, so a healthy node pays nothing.
pub(super) fn add_commands(findings: &mut [Finding], facts: &Facts, matrix: &Matrix, context: &Context) {
    let is_due = |finding: &&mut Finding| finding.status >= Status::Warn && finding.remedy.is_some();
    let mut findings = findings.iter_mut().filter(is_due).peekable();
    // A container, WSL2 and a Jetson get their driver and their limits from elsewhere.
    if findings.peek().is_none() || facts.node.os.container || facts.node.os.platform != Platform::Linux {
        return;
    }
    let load = |store| SystemRecipes::load(&context.overlays("recipes/system"), &store);
    let recipes = match context.recipes().and_then(load) {
        Ok(recipes) => recipes,
        Err(error) => return note(&format!("warning: the fixes lack their commands: {error}")),
    };
    for finding in findings {
        let Some(remedy) = finding.remedy.take() else { continue };
        let planned = planned_commands(&remedy, facts, matrix, &recipes);
        let unplanned = || Vec::from_iter(unplanned_command(&remedy, facts, matrix, &recipes));
        finding.fix.extend(planned.unwrap_or_else(unplanned));
    }
}

/// The packages to install by hand and the `install --system` command, unless that command would be refused or idle.
fn planned_commands(remedy: &Remedy, facts: &Facts, matrix: &Matrix, recipes: &SystemRecipes) -> Option<Vec<String>> {
    let (part, wanted) = request(remedy, matrix)?;
    let versions =
        if wanted == Requirement::default() { String::new() } else { format!(" {}", quote(&wanted.to_string())) };
    let flags = format!("--system {}{versions}", part.flag());
    let plan = plan_part(facts, matrix, recipes, part, wanted);
    let plan = plan.inspect_err(|error| tracing::debug!("`install {flags}` is not offered: {error}")).ok()?;
    if let Some(reason) = why_not_offered(&plan) {
        tracing::debug!("`install {flags}` is not offered: {reason}");
        return None;
    }
    let packages: Vec<String> = plan.steps.iter().filter(|step| !step.packages.is_empty()).map(packages_of).collect();
    let by_hand = (!packages.is_empty())
        .then(|| format!("by hand: install {}; `gpuenv plan {flags}` prints every command", packages.join(" and ")));
    let is_in_use = plan.findings.iter().any(|finding| finding.id == FindingId::SystemDriverInUse);
    let when = if is_in_use { ", once no program uses the GPUs" } else { "" };
    Some(by_hand.into_iter().chain([format!("or let gpuenv do it{when}: sudo gpuenv install {flags}")]).collect())
}

fn request(remedy: &Remedy, matrix: &Matrix) -> Option<(SystemPart, Requirement)> {
    let part = match remedy {
        Remedy::Install(component, wanted) => {
            let part: SystemPart = component.name().parse().ok()?;
            // One flag installs either OFED, and its version decides which.
            let is_meant = !part.is_ofed() || matrix.typed_ofed(&wanted.to_string()).ok()?.0 == *component;
            return is_meant.then(|| (part, wanted.clone()));
        }
        Remedy::FabricManager(_) => SystemPart::FabricManager,
        Remedy::Memlock => SystemPart::Memlock,
        Remedy::Peermem => SystemPart::Peermem,
        Remedy::Ibgda => SystemPart::Ibgda,
        Remedy::Gdrdrv => SystemPart::Gdrdrv,
    };
    Some((part, Requirement::default()))
}

fn why_not_offered(plan: &SystemPlan) -> Option<&str> {
    // A driver that is in use only delays the command. A download without a checksum needs a further flag.
    let refuses = |finding: &&Finding| match finding.id {
        FindingId::SystemDriverInUse => false,
        id => finding.status == Status::Fail || id == FindingId::SystemChecksum,
    };
    let refusal = plan.findings.iter().find(refuses).map(|finding| finding.summary.as_str());
    refusal.or(plan.due().next().is_none().then_some("it would change nothing"))
}

fn packages_of(step: &SystemStep) -> String {
    let source = match step.repository {
        Some(Repository::Distribution) => ", from the distribution",
        Some(Repository::Nvidia) => ", from NVIDIA's repository",
        _ => "",
    };
    format!("{} ({}{source})", step.packages.join(" "), step.title())
}

/// The package manager's command on a distribution that the recipes do not cover, from `recipes/system/manual.toml`.
fn unplanned_command(remedy: &Remedy, facts: &Facts, matrix: &Matrix, recipes: &SystemRecipes) -> Option<String> {
    let (os, mut stack, mut values) = (&facts.node.os, facts.machine(), Placeholders::default());
    stack.set_word(Key::Module, required_flavour(&facts.node, matrix).unwrap_or(Flavour::Open).into_str());
    if let Remedy::FabricManager(driver) = remedy {
        stack.set(Key::DRIVER, driver.clone());
        values.set_component(Component::DRIVER, driver, None);
    }
    recipes.define(&mut values, &stack);
    if values.has("install") || os.family == Family::Other {
        return None;
    }
    let install = |deb, rpm| Some(os.install_command(&quote(values.get(deb)?), &quote(values.get(rpm)?)));
    let has_streams =
        os.family == Family::Rhel && os.release.as_ref().is_some_and(|release| matches!(release.major(), 8 | 9 | 2023));
    let command = match remedy {
        Remedy::Install(Component::DRIVER, _) if has_streams => {
            let (stream, driver) = (values.get("manual-stream")?, install("manual-driver", "manual-driver")?);
            format!("sudo dnf module switch-to {stream} --allowerasing && {driver}")
        }
        Remedy::Install(Component::DRIVER, _) => install("manual-driver", "manual-driver")?,
        Remedy::FabricManager(_) => install("manual-manager-deb", "manual-manager-rpm")?,
        _ => return None,
    };
    Some(format!("from NVIDIA's repository: {command}"))
}
