//! Prints a system plan as a shell script to review, and the result of installing it.

use itertools::Itertools;

use super::findings;
use super::text::{BOLD, DIM, INDENT, count, printable};
use crate::ops::SystemInstalled;
use crate::plan::system::{Operation, SystemPlan, SystemStep};
use crate::process::{quote, show_all};
use crate::recipe::{Source, TestLevel};
use crate::stack::{Finding, HIDDEN, Status, hide_secrets};

pub fn text(plan: &SystemPlan) -> String {
    let mut text = String::new();
    let first_waiting = plan.steps.iter().position(|step| step.after_reboot);
    for (index, one) in plan.steps.iter().enumerate() {
        if Some(index) == first_waiting {
            text += &format!("{BOLD}# Reboot here, then run the same command again.{BOLD:#}\n\n");
        }
        text += &step(index + 1, one);
    }
    text += &notes(plan);
    match plan.fits() {
        false => text + "Nothing will be changed.\n",
        true if plan.reboot_required => text + "A reboot is due afterwards; gpuenv never reboots.\n",
        true => text,
    }
}

pub fn installed(installed: &SystemInstalled) -> String {
    let plan = &installed.plan;
    if installed.dry_run || !plan.fits() && !installed.changed {
        return text(plan);
    }
    let state = |step: &SystemStep| match step.source {
        _ if step.after_reboot => "waits for the reboot",
        Source::Host => "was there already",
        _ if step.system => "installed",
        _ => "in the store",
    };
    let mut text: String = plan.steps.iter().map(|step| format!("{}: {}\n", step.title(), state(step))).collect();
    text += &notes(plan);
    if let Some(dir) = &installed.record {
        text += &format!("The record and the replaced files are in {}\n", dir.display());
    }
    text += if installed.changed { "" } else { "Nothing was changed.\n" };
    let next = match plan.steps.iter().filter(|step| step.after_reboot).count() {
        0 if !plan.reboot_required => return text,
        0 => "check the node with `gpuenv doctor` and `gpuenv verify`".to_owned(),
        waiting => format!("run the same command for the other {}", count(waiting, "step")),
    };
    format!("{text}{BOLD}A reboot is due.{BOLD:#} Afterwards, {next}.\n")
}

fn notes(plan: &SystemPlan) -> String {
    let shown = plan.findings.iter().filter(|finding| finding.status != Status::Ok);
    let with_fix = |finding: &Finding| {
        let fixes = finding.fix.iter().filter(|_| finding.status == Status::Info);
        findings::finding(finding) + &fixes.map(|fix| format!("{INDENT}{}\n", printable(fix))).collect::<String>()
    };
    shown.map(with_fix).collect()
}

fn step(number: usize, step: &SystemStep) -> String {
    let details = [
        step.modules.map(|flavour| format!("{flavour} modules")),
        step.built_for.as_ref().map(|cuda| format!("built for CUDA {cuda}")),
        step.prefix.as_ref().map(|prefix| format!("in {}", printable(&prefix.to_string_lossy()))),
        Some(match step.source {
            Source::Host => "there already".to_owned(),
            source if step.system => format!("from {source}"),
            source => format!("from {source}, into the store"),
        }),
    ];
    let mut text = format!("{BOLD}# {number}. {}{BOLD:#} ({})\n", step.title(), details.iter().flatten().join(", "));
    text.extend(proof(step).into_iter().chain(step.note.as_deref()).map(comment));
    for download in &step.downloads {
        let Some(path) = download.path.as_ref().map(|path| path.to_string_lossy()) else { continue };
        text += &line(&["curl", "-fL", "--create-dirs", "-o", &path, &download.fetch.url.to_string()]);
        text.extend(download.fetch.sha256.iter().map(|hash| comment(&format!("Its sha256 is {hash}"))));
    }
    text.extend(step.operations.iter().map(operation));
    if text.contains(HIDDEN) {
        text += &comment(&format!("To run this by hand, put the recipe's credentials in place of {HIDDEN}"));
    }
    text + "\n"
}

fn proof(step: &SystemStep) -> Option<&'static str> {
    step.never_run_on_hardware.then_some(match step.ran {
        Some(TestLevel::Real) => "Never run on real hardware; run for real in a chroot",
        Some(TestLevel::StandIn) => "Never run on real hardware; run only against stand-ins",
        _ => "Never run on real hardware, nor against stand-ins",
    })
}

fn operation(operation: &Operation) -> String {
    match operation {
        Operation::Run { command, may_fail, may_be_absent, .. } => {
            let remarks = [(*may_fail, "  # may fail"), (*may_be_absent, "  # if installed")];
            let remark = remarks.iter().find(|(applies, _)| *applies).map_or("", |(_, remark)| remark);
            format!("{}{DIM}{remark}{DIM:#}\n", printable(&show_all(command)))
        }
        Operation::Settle(query) => {
            comment(&format!("install takes the newest release {} that all of these have", query.glob))
                + &line(&query.command)
        }
        Operation::Write(file) => {
            let lines: String = hide_secrets(&file.content).lines().map(|line| printable(line) + "\n").collect();
            let path = printable(&quote(&file.path.to_string_lossy()));
            format!("install -D -m 644 /dev/stdin {path} <<'END'\n{lines}END\n")
        }
        Operation::Keep { path, copy } => {
            let verb = if *copy { "copies" } else { "moves" };
            comment(&format!("install {verb} {} into its record, if it exists", path.display()))
        }
        Operation::Commit => String::new(),
    }
}

fn line(command: &[impl AsRef<str>]) -> String {
    printable(&show_all(command)) + "\n"
}

fn comment(text: &str) -> String {
    format!("{DIM}# {}{DIM:#}\n", printable(text))
}
