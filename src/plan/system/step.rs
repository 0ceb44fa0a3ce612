//! The steps of a system plan, as they are shown and carried out, and their effect on the plan for the store.

use std::collections::BTreeSet;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use super::planner::SystemPlanner;
use super::script::{Operation, SystemDownload, SystemFile};
use super::selection::Selection;
use crate::host::node::Flavour;
use crate::host::software::Install;
use crate::plan::model::PlanStep;
use crate::plan::{Plan, Request, Step, Target};
use crate::recipe::system::{Repository, SystemPart};
use crate::recipe::{Source, TestLevel};
use crate::stack::{Component, Key, Requirement, Result, Version, hide_secrets};

pub type SystemPlan = Plan<SystemStep>;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct SystemStep {
    /// A component, or a part such as `fabric-manager` or `memlock`.
    pub component: String,
    /// A packaged driver has only its branch here until the package manager has been asked. Null for a setting, and
    /// where the distribution decides the release.
    #[serialize_always]
    pub version: Option<Version>,
    /// `host` where the node has it already.
    pub source: Source,
    /// The steps that it builds on.
    pub needs: Vec<String>,
    /// False for a step that goes into the store, as without `--system`.
    pub system: bool,
    /// The name of the recipe's way or build.
    pub build: Option<String>,
    /// The flavour of the driver's kernel modules.
    pub modules: Option<Flavour>,
    /// The CUDA that its packages were built for.
    pub built_for: Option<Version>,
    pub prefix: Option<PathBuf>,
    /// Fetched before any command.
    pub downloads: Vec<SystemDownload>,
    /// The files that it writes. By hand, write them before the commands.
    pub files: Vec<SystemFile>,
    /// Run as root, in this order. Here and in the files, `***` stands for the credentials or the query of a URL.
    pub commands: Vec<Vec<String>>,
    /// The step takes effect at the next boot.
    pub reboot: bool,
    /// The step cannot run until the node has been rebooted.
    pub after_reboot: bool,
    /// How far gpuenv's makers have run it: with the real packages, with stand-ins, or never.
    pub ran: Option<TestLevel>,
    pub never_run_on_hardware: bool,
    pub note: Option<String>,
    pub cite: Option<String>,
    #[serde(skip)]
    pub part: Option<SystemPart>,
    #[serde(skip)]
    pub operations: Vec<Operation>,
    /// The packages that the step installs, and whose they are. A runfile and a setting have none.
    #[serde(skip)]
    pub packages: Vec<String>,
    #[serde(skip)]
    pub repository: Option<Repository>,
}

impl PlanStep for SystemStep {
    type Name = String;
    const IS_SYSTEM: bool = true;
}

impl SystemStep {
    pub fn title(&self) -> String {
        let of_component = || self.component.parse().map_or(self.component.as_str(), |one: Component| one.title());
        let name = self.part.map_or_else(of_component, |part| part.title());
        self.version.as_ref().map_or(name.to_owned(), |version| format!("{name} {version}"))
    }
}

impl SystemPlanner<'_> {
    pub(super) fn steps(&self, selection: &Selection) -> Result<Vec<SystemStep>> {
        let (mut used, mut steps, mut after_reboot) = (BTreeSet::new(), Vec::new(), false);
        let shown_file = |file: &SystemFile| SystemFile { content: hide_secrets(&file.content), ..file.clone() };
        let shown_command = |command: &Vec<String>| command.iter().map(|word| hide_secrets(word)).collect();
        for pick in selection.picks.values() {
            let (part, method, script) = (pick.part, pick.method, self.script(pick, selection, &mut used)?);
            after_reboot |= method.is_some_and(|method| method.without_nouveau) && self.is_nouveau_loaded();
            let on_host = self.system_copies(part).find(|install| Some(&install.version) == pick.version.as_ref());
            steps.push(SystemStep {
                component: part.to_string(),
                version: self.release_of(pick, selection).cloned(),
                source: method.map_or(Source::Host, |method| method.from),
                needs: part.needs().iter().filter(|need| selection.has(**need)).map(SystemPart::to_string).collect(),
                system: true,
                build: method.map(|method| method.name.clone()),
                modules: pick.flavour,
                built_for: pick.built_for.clone(),
                prefix: script.prefix.or(on_host.map(|install| install.prefix.clone())),
                downloads: script.downloads,
                files: script.operations.iter().filter_map(Operation::file).map(shown_file).collect(),
                commands: script.operations.iter().filter_map(Operation::command).map(shown_command).collect(),
                reboot: method.is_some_and(|method| method.reboot || part == SystemPart::Driver),
                after_reboot: after_reboot && method.is_some(),
                ran: method.map(|method| method.ran.unwrap_or_default()),
                never_run_on_hardware: method.is_some_and(|method| !method.ran_on_hardware),
                note: method.and_then(|method| method.note.clone()),
                cite: method.and_then(|method| method.cite.clone()),
                part: Some(part),
                operations: script.operations,
                packages: script.packages,
                repository: method.and_then(|method| method.repository),
            });
        }
        Ok(steps)
    }
}

impl SystemPlan {
    pub fn part(&self, part: SystemPart) -> Option<&SystemStep> {
        self.steps.iter().find(|step| step.part == Some(part))
    }

    /// The steps that have something to do before the next reboot.
    pub fn due(&self) -> impl Iterator<Item = &SystemStep> {
        self.steps.iter().filter(|step| !step.operations.is_empty() && !step.after_reboot)
    }

    /// Prepares the plan for the store: `target` becomes the machine after these steps and a reboot, and `request`
    /// takes the system's CUDA and NCCL as host copies.
    pub fn apply_to(&self, target: &mut Target, request: &mut Request) {
        for step in &self.steps {
            let Some(component) = step.part.and_then(SystemPart::component) else { continue };
            let Some(version) = &step.version else { continue };
            match component {
                Component::DRIVER => {
                    target.set_driver(version);
                    target.machine.set_word(Key::Module, step.modules.map_or("", Into::into));
                }
                Component::OFED | Component::DOCA_OFED => target.machine.set(component, version.clone()),
                Component::CUDA | Component::NCCL => {
                    request.versions.insert(component, Requirement::default());
                    request.from.restrict(component, Source::Host);
                    let Some(prefix) = &step.prefix else { continue };
                    let is_this = |install: &Install| install.prefix == *prefix && install.version.agrees_with(version);
                    target.installs.retain(|install| install.component != component || is_this(install));
                    if target.installs.iter().all(|install| install.component != component) {
                        target.installs.push(predicted(component, version, prefix, step));
                    }
                }
                _ => {}
            }
        }
    }

    /// Replaces the steps that go into the store with those of `store`, except for components that the system has.
    pub fn set_store_plan(&mut self, store: Plan) {
        self.steps.retain(|step| step.system);
        let after_reboot = self.steps.iter().any(|step| step.after_reboot);
        for Step { component, version, source, needs, build, downloads, ran, .. } in store.steps {
            if self.steps.iter().any(|own| own.part.and_then(SystemPart::component) == Some(component)) {
                continue;
            }
            let download = |fetch| SystemDownload { fetch, path: None, is_key: false };
            self.stack.insert(component.to_string(), version.clone());
            self.steps.push(SystemStep {
                component: component.to_string(),
                version: Some(version),
                needs: needs.iter().map(ToString::to_string).collect(),
                downloads: downloads.into_iter().map(download).collect(),
                source,
                build,
                after_reboot,
                ran,
                ..SystemStep::default()
            });
        }
        self.add_findings(store.findings);
    }
}

/// The copy that a step will leave on the host. Only `plan` relies on this; `install` inspects the node again.
fn predicted(component: Component, version: &Version, prefix: &std::path::Path, step: &SystemStep) -> Install {
    Install {
        component,
        version: version.clone(),
        prefix: prefix.to_owned(),
        shared: component != Component::CUDA,
        bin: Vec::new(),
        include: Vec::new(),
        lib: Vec::new(),
        complete: true,
        active: true,
        in_store: false,
        built_for: step.built_for.clone(),
        cuda_aware: None,
        maths_header: None,
        named_by: None,
    }
}
