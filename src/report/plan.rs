//! Prints a plan for the store as a table, and the result of installing it.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::findings;
use super::text::{BOLD, cells, table};
use crate::ops::Installed;
use crate::plan::{Plan, Step};
use crate::recipe::TestLevel;
use crate::stack::{Component, Finding, GpuKind, Key, Status};
use crate::verify::nvshmem_command;

pub fn text(plan: &Plan) -> String {
    if plan.steps.is_empty() {
        return format!("No stack fits {}.\n{}", machine(plan), findings::list(&plan.findings));
    }
    let row = |(number, step): (String, &Step)| {
        cells([&number, &step.component.title(), &step.version, &source(step), &step.why])
    };
    let numbered = (1..).map(|number: u32| number.to_string()).zip(&plan.steps);
    let rows = plan.tools.iter().map(|tool| ("-".to_owned(), tool)).chain(numbered).map(row).collect_vec();
    let steps = table(&["", "Component", "Version", "From", "Why"], &rows);
    let mut text = format!("Plan for {}:\n\n{steps}", machine(plan));
    if let Some(compiler) = plan.compiler.as_ref().filter(|_| plan.switches_compiler) {
        text += &format!("\nIt uses {} in place of the default compiler.\n", compiler.cxx.display());
    }
    for step in plan.steps.iter().filter(|step| !step.cuda_archs.is_empty() && plan.target.gpus.is_empty()) {
        let (title, archs) = (step.title(), step.cuda_archs.iter().map(|sm| format!("sm_{sm}")).join(", "));
        text += &format!("\nNo GPU is known, so {title} is compiled for {archs}; --gpu makes that quicker.\n");
    }
    text + &notes(&plan.findings)
}

fn source(step: &Step) -> String {
    let options = step.options.iter().map(|option| format!(" +{option}"));
    let proof = step.ran.filter(|proof| *proof != TestLevel::Real).map(|_| " (untried)".to_owned());
    std::iter::once(step.source.to_string()).chain(options).chain(proof).collect()
}

fn machine(plan: &Plan) -> String {
    let target = &plan.target;
    let gpus = GpuKind::spell_all(plan.target_archs());
    let parts = [
        target.arch.clone(),
        Some(target.driver.as_ref().map_or("no known driver".to_owned(), |driver| format!("driver {driver}"))),
        Some(if gpus.is_empty() { "no known GPU".to_owned() } else { gpus }),
        plan.compiler.as_ref().map(|compiler| format!("{} {}", Key::title(compiler.family), compiler.version)),
    ];
    parts.into_iter().flatten().join(", ")
}

/// Rules that could not be checked share one line for each reason.
pub fn notes(all: &[Finding]) -> String {
    let (skipped, others): (Vec<Finding>, Vec<Finding>) =
        all.iter().cloned().partition(|finding| finding.status == Status::Skip && finding.rule.is_some());
    let mut by_reason: BTreeMap<String, Finding> = BTreeMap::new();
    for finding in skipped {
        by_reason
            .entry(finding.summary.clone())
            .and_modify(|first| first.id = format!("{}, {}", first.id, finding.id).as_str().into())
            .or_insert(finding);
    }
    let lines = findings::list(&by_reason.into_values().chain(others).collect::<Vec<_>>());
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}

pub fn installed(installed: &Installed) -> String {
    let Installed { plan, name, .. } = installed;
    if plan.steps.is_empty() {
        return text(plan);
    }
    let line = |component: &Component| format!("{} is no longer asked for, and is dropped.\n", component.title());
    let dropped: String = installed.dropped.iter().map(line).collect();
    let outcome = match (installed.dry_run, installed.changed) {
        (true, true) => return format!("{}\n{dropped}This would change the environment {name}.\n", text(plan)),
        (true, false) => return format!("{}\nThe environment {name} is up to date.\n", text(plan)),
        _ if installed.rejected => {
            return format!("{}\n{BOLD}The environment {name} was not changed.{BOLD:#}\n", text(plan));
        }
        _ if !installed.repaired.is_empty() => "is installed, and its damaged files are repaired",
        (false, true) => "is installed",
        (false, false) => "is up to date; nothing changed",
    };
    let verdict = if installed.verified {
        findings::verdict(&plan.findings)
    } else {
        format!("It was not verified; `gpuenv verify --env {name}` does that.")
    };
    let follow =
        if installed.current { "gpuenv env --add-to ~/.bashrc".to_owned() } else { format!("gpuenv use {name}") };
    let build = plan.step(Component::NVSHMEM).map(|step| {
        let known = if plan.target.gpus.is_empty() { ", with your GPU's number in -arch" } else { "" };
        format!("\nTo build with NVSHMEM{known}:\n  {}\n", nvshmem_command(&step.version, &plan.cuda_archs()))
    });
    format!(
        "{}\n{dropped}{BOLD}The environment {name} {outcome}.{BOLD:#}\n{verdict}\n\nTo activate it:\n  \
         in this shell     eval \"$(gpuenv env {name})\"\n  for one command   gpuenv run --env {name} -- COMMAND\n  in every shell    {follow}\n{}",
        text(plan),
        build.unwrap_or_default()
    )
}
