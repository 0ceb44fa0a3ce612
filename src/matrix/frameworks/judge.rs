//! Judges a framework's build against a typed stack: the driver, the GPUs, the toolkit and the libraries that it pins.

use std::cmp::Reverse;

use itertools::Itertools;
use serde_json::json;

use super::choice::Choice;
use super::{BuildName, Frameworks};
use crate::matrix::judge::{Violation, needs};
use crate::matrix::release::ADD_TO_MATRIX;
use crate::matrix::{Matrix, Rule, Strength};
use crate::stack::FindingId::{self, FrameworkArch, FrameworkBuild, FrameworkDriver, FrameworkPin, FrameworkToolkit};
use crate::stack::{CodeTarget, Component, Finding, GpuKind, Key, Requirement, Result, Stack, Status, Value, Version};

pub struct Judge<'a> {
    pub matrix: &'a Matrix,
    pub frameworks: &'a Frameworks,
    pub stack: &'a Stack,
    pub gpus: &'a [GpuKind],
}

impl<'a> Judge<'a> {
    /// The build that a name means. Where it can mean several, as JAX's do without a label, the one that fits best.
    pub fn choose(&self, name: &BuildName) -> Result<Choice<'a>> {
        let choices = self.frameworks.named(name, self.cpu())?;
        Ok(choices.into_iter().min_by_key(|choice| faults(&self.verdicts(choice))).expect("a name means some build"))
    }

    /// The listed build that suits the stack and is nearest to `release`, and whether it is that release's default.
    pub fn nearest_fit(&self, component: Component, release: &Version) -> Option<(Choice<'a>, bool)> {
        let releases = self.frameworks.releases(component);
        let position = |version: &Version| releases.partition_point(|release| *release < version);
        let rank = |choice: Choice<'a>| {
            let is_default = choice.build.default.iter().any(|arch| arch == self.cpu());
            let (faults, distance) =
                (faults(&self.verdicts(&choice)), position(&choice.version).abs_diff(position(release)));
            let rank = (faults, distance, Reverse((is_default, choice.version.clone(), choice.cuda()?.clone())));
            (faults[0] == 0).then_some((rank, (choice, is_default)))
        };
        self.frameworks.choices(component).into_iter().filter_map(rank).min_by(|a, b| a.0.cmp(&b.0)).map(|(_, fit)| fit)
    }

    /// The verdicts on a build. Each failure and warning names the nearest build that does better, if there is one.
    pub fn findings(&self, choice: &Choice) -> Vec<Finding> {
        let mut findings = self.verdicts(choice);
        let before = findings.clone();
        for finding in findings.iter_mut().filter(|finding| finding.status >= Status::Warn) {
            if let Some(better) = self.better_build(choice, finding, &before) {
                finding.fix.insert(0, format!("Use {better}"));
                let changes = finding.details.entry("changes".to_owned()).or_insert_with(|| json!([]));
                let change = json!({ "key": better.component, "version": better.name });
                changes.as_array_mut().into_iter().for_each(|changes| changes.insert(0, change.clone()));
            }
            if finding.cite.is_none() && choice.is_listed() && choice.cuda().is_some() {
                finding.cite = Some(choice.build.cite.clone());
            }
        }
        findings
    }

    fn verdicts(&self, choice: &Choice) -> Vec<Finding> {
        if choice.build.label.denies_cuda() {
            let status = if self.gpus.is_empty() { Status::Warn } else { Status::Fail };
            let summary = format!("{choice} is built without CUDA, so it can't use an NVIDIA GPU");
            return vec![about(choice, status, FrameworkBuild, summary)];
        }
        let mut findings = Vec::from_iter((!choice.is_listed()).then(|| self.not_known(choice)));
        findings.push(self.driver(choice));
        findings.extend(self.architectures(choice));
        findings.extend(self.toolkit(choice));
        findings.extend(self.pins(choice));
        findings
    }

    /// The listed build that cures `fault` and brings no new failure. The fewest faults win, then the nearest release.
    fn better_build(&self, choice: &Choice, fault: &Finding, before: &[Finding]) -> Option<Choice<'a>> {
        let same = |a: &Finding, b: &Finding| (a.id, &a.subject) == (b.id, &b.subject);
        let failed_before = |one: &Finding| before.iter().any(|old| same(old, one) && old.status == Status::Fail);
        let releases = self.frameworks.releases(choice.component);
        let position = |version: &Version| releases.partition_point(|release| *release < version);
        let rank = |other: Choice<'a>| {
            let after = self.verdicts(&other);
            let is_cured = after.iter().filter(|one| same(one, fault)).all(|one| one.status < Status::Warn);
            let is_worse = after.iter().any(|one| one.status == Status::Fail && !failed_before(one));
            let unchecked = after.iter().filter(|one| one.status == Status::Skip).collect_vec();
            let distance = position(&other.version).abs_diff(position(&choice.version));
            let is_default = other.build.default.iter().any(|arch| arch == self.cpu());
            let notes = after.iter().filter(|one| one.status == Status::Info).count();
            let rank = (faults(&after), distance, notes, unchecked.len(), Reverse((other.version.clone(), is_default)));
            (is_cured && !is_worse && !unchecked.iter().any(|one| same(one, fault))).then_some((rank, other))
        };
        let with_cuda = self.frameworks.choices(choice.component).into_iter().filter(|other| other.cuda().is_some());
        with_cuda.filter_map(rank).min_by(|a, b| a.0.cmp(&b.0)).map(|(_, other)| other)
    }

    /// The CPU architecture whose wheel is judged. Unless it is given, only a Jetson's GPU implies Arm.
    fn cpu(&self) -> &'static str {
        match self.stack.get(Key::Arch) {
            Some(Value::Word(arch)) => arch,
            _ if self.gpus.iter().any(|gpu| self.matrix.is_embedded(gpu)) => "aarch64",
            _ => "x86_64",
        }
    }

    fn not_known(&self, choice: &Choice) -> Finding {
        let listed = self.frameworks.choices(choice.component);
        let newest = listed.iter().map(|one| &one.version).max();
        let of_release = listed.iter().filter(|one| one.version == choice.version && one.cuda().is_some());
        let known = match of_release.map(|one| &one.name).join(", ") {
            names if names.is_empty() => newest.map(|newest| format!(": the newest release that it lists is {newest}")),
            names => Some(format!(", which lists {names}")),
        };
        let summary = format!("{choice} is not known to the matrix{}", known.unwrap_or_default());
        about(choice, Status::Skip, FindingId::StackRelease, summary)
            .fix("Run `gpuenv doctor` where it is installed, which reads its own files")
            .fix(ADD_TO_MATRIX)
    }

    /// The stack with the build's CUDA in place of the toolkit, so that the rules about a toolkit judge the build.
    fn with_own_cuda(&self, choice: &Choice) -> Stack {
        let mut stack = self.stack.clone();
        stack.set(Key::CUDA, choice.cuda().cloned());
        stack
    }

    fn violation(&self, stack: &Stack, gpus: &[GpuKind], id: FindingId) -> Option<Violation<'a>> {
        self.matrix.violations(stack, gpus).into_iter().find(|violation| violation.rule.finding == id)
    }

    /// The failure for a rule that the build's CUDA breaks, with the driver that would satisfy it.
    fn broken_by_driver(&self, violation: &Violation, failure: Finding) -> Finding {
        let Finding { rule, cite, evidence, .. } = violation.finding();
        let mut drivers = self.matrix.adjustments(violation.rule, &violation.stack, self.gpus);
        drivers.retain(|adjustment| adjustment.key == Key::DRIVER);
        let failure = Finding { rule, cite, ..failure }.evidence_lines(evidence);
        drivers.first().map_or(failure.clone(), |driver| with_change(failure, Key::DRIVER, &driver.version))
    }

    fn driver(&self, choice: &Choice) -> Finding {
        let Some(driver) = self.stack.version(Key::DRIVER) else {
            return lacking(choice, FrameworkDriver, Key::DRIVER);
        };
        let stack = self.with_own_cuda(choice);
        if let Some(violation) = self.violation(&stack, self.gpus, FindingId::CudaDriverTooOld) {
            let summary = format!("{choice} does not start on driver {driver}: {}", violation.rule.summary);
            return self.broken_by_driver(&violation, about(choice, Status::Fail, FrameworkDriver, summary));
        }
        let is_floor = |rule: &Rule, _: &Stack| rule.finding == FindingId::CudaDriverTooOld;
        match self.matrix.unbroken(&stack, self.gpus, is_floor).pop() {
            Some(kept) if kept.status == Status::Ok => {
                about(choice, Status::Ok, FrameworkDriver, format!("fits: {choice}, driver {driver}"))
            }
            Some(skip) => Finding { id: FrameworkDriver, subject: choice.component.to_string(), ..skip },
            None => unknown(choice, FrameworkDriver, "CUDA release"),
        }
    }

    fn architectures(&self, choice: &Choice) -> Vec<Finding> {
        if self.gpus.is_empty() {
            return vec![lacking(choice, FrameworkArch, Key::Gpu)];
        }
        let of_gpu = |gpu: &GpuKind| {
            let sm = gpu.sm()?;
            let finding = match choice.build.targets.get(self.cpu()) {
                Some(targets) => self.architecture(choice, targets, gpu, sm),
                None => self.architecture_by_cuda(choice, gpu, sm),
            };
            Some(Finding { subject: format!("{} sm_{sm}", choice.component), ..finding })
        };
        self.gpus.iter().unique_by(|gpu| gpu.sm()).filter_map(of_gpu).collect()
    }

    fn architecture(&self, choice: &Choice, targets: &[CodeTarget], gpu: &GpuKind, sm: u32) -> Finding {
        let finding = |status, state: String| {
            let held = format!("on {} it has {}", self.cpu(), targets.iter().join(" "));
            about(choice, status, FrameworkArch, format!("{choice} {state}")).evidence(held)
        };
        let best = targets.iter().filter(|target| target.runs_on(sm)).max_by_key(|one| (!one.is_ptx, one.sm));
        let Some(target) = best else { return finding(Status::Fail, format!("has no code that runs on sm_{sm}")) };
        if !target.is_ptx && target.sm != sm && self.matrix.is_embedded(gpu) {
            return finding(Status::Skip, format!("has {target} code, which may not run on a Jetson's sm_{sm}"));
        }
        if !target.is_ptx {
            return finding(Status::Ok, format!("has machine code for sm_{sm}"));
        }
        let stack = self.with_own_cuda(choice);
        match self.violation(&stack, std::slice::from_ref(gpu), FindingId::CudaPtx) {
            Some(violation) => {
                let state = format!("has only PTX for sm_{sm}, and the driver is too old to compile it");
                self.broken_by_driver(&violation, finding(Status::Fail, state))
            }
            None => finding(Status::Warn, format!("has only PTX for sm_{sm}, which the driver compiles at first use")),
        }
    }

    /// Without the build's targets, all that is known is that it has no code for a GPU that its CUDA has dropped.
    fn architecture_by_cuda(&self, choice: &Choice, gpu: &GpuKind, sm: u32) -> Finding {
        let violation = self.violation(&self.with_own_cuda(choice), std::slice::from_ref(gpu), FindingId::CudaArch);
        let Some(Violation { rule, .. }) = violation.filter(|one| one.rule.strength > Strength::Suggested) else {
            return unknown(choice, FrameworkArch, &format!("{} targets", self.cpu()));
        };
        let summary = format!("{choice} has no machine code for sm_{sm}: {}", rule.summary);
        Finding { cite: Some(rule.cite.clone()), ..about(choice, rule.strength.status(), FrameworkArch, summary) }
    }

    fn toolkit(&self, choice: &Choice) -> Option<Finding> {
        let toolkit = self.stack.version(Key::CUDA).filter(|_| choice.builds_extensions)?;
        let Some(own) = choice.cuda() else { return Some(unknown(choice, FrameworkToolkit, "CUDA release")) };
        let finding = |status, state: &str| {
            let summary = format!("{choice} {state} extensions with CUDA {toolkit}");
            about(choice, status, FrameworkToolkit, summary).evidence(format!("it is built with CUDA {own}"))
        };
        Some(if own.major() != toolkit.major() {
            with_change(finding(Status::Fail, "refuses to build"), Key::CUDA, own)
        } else if own.agrees_with(toolkit) {
            finding(Status::Ok, "builds")
        } else {
            finding(Status::Info, "prints a warning, but builds")
        })
    }

    fn pins(&self, choice: &Choice) -> Vec<Finding> {
        let build = &choice.build;
        let keys =
            build.pins.keys().chain(build.need.keys()).chain(build.unknown_pins.iter().map(|one| Key::from(*one)));
        let of_key = |key: Key| {
            let finding = match self.stack.version(key) {
                Some(version) => pin(choice, key, version),
                None if key.is_of_every_machine() => lacking(choice, FrameworkPin, key),
                None => return None,
            };
            Some(Finding { subject: format!("{} {key}", choice.component), ..finding })
        };
        keys.unique().filter_map(of_key).collect()
    }
}

fn pin(choice: &Choice, key: Key, version: &Version) -> Finding {
    let (build, title, value) = (&choice.build, key.title(), Value::Version(version.clone()));
    let pin = build.pins.requirements(key).next();
    let finding = |status, state: String| about(choice, status, FrameworkPin, format!("{choice} {state}"));
    let with_cure = |finding: Finding| match pin.and_then(Requirement::as_series) {
        Some(pinned) => with_change(finding, key, pinned),
        None => {
            finding.fix(format!("Use {title} {}", pin.map_or_else(|| build.need.describe(key), |pin| pin.to_string())))
        }
    };
    if !build.need.allows(key, &value) {
        let state = format!("does not run with {title} {version}: it needs {}", build.need.describe(key));
        return with_cure(finding(Status::Fail, state));
    }
    match pin {
        None if key.component().is_some_and(|one| build.unknown_pins.contains(&one)) => {
            unknown(choice, FrameworkPin, &format!("{title} pin"))
        }
        Some(pin) if !pin.matches(version) => {
            // These libraries keep their interface within a major release, so a later one loads.
            if pin.as_series().is_some_and(|pinned| pinned.major() == version.major() && pinned < version) {
                return finding(
                    Status::Info,
                    format!("pins {title} {pin}; {version} is later, and loads in its place"),
                );
            }
            with_cure(finding(Status::Warn, format!("asks for {title} {pin}, and not for {version}")))
        }
        _ => about(choice, Status::Ok, FrameworkPin, format!("fits: {choice}, {title} {version}")),
    }
}

/// The numbers of failures and of warnings.
fn faults(findings: &[Finding]) -> [usize; 2] {
    [Status::Fail, Status::Warn].map(|status| findings.iter().filter(|finding| finding.status == status).count())
}

fn about(choice: &Choice, status: Status, id: FindingId, summary: String) -> Finding {
    Finding::new(status, id, choice.component.name(), summary)
}

/// The `skip` for a fact that the user did not give.
fn lacking(choice: &Choice, id: FindingId, key: Key) -> Finding {
    needs(about(choice, Status::Skip, id, String::new()), key)
}

/// The `skip` for a fact about the build that the matrix lacks.
fn unknown(choice: &Choice, id: FindingId, what: &str) -> Finding {
    about(choice, Status::Skip, id, format!("not checked: the matrix does not know the {what} of {choice}"))
}

fn with_change(mut finding: Finding, key: Key, version: &Version) -> Finding {
    finding.details.insert("changes".to_owned(), json!([{ "key": key, "version": version }]));
    finding.fix(format!("Use {} {version}", key.title()))
}
