//! The steps of a system plan, as they are shown and carried out.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;

use super::choose::Chosen;
use super::offer::Offer;
use super::script::{Deed, Scribe, Script, SystemDownload, SystemFile};
use super::{SystemPlan, SystemPlanner};
use crate::host::node::Flavour;
use crate::host::software::Install;
use crate::plan::{Step, Target};
use crate::recipe::system::Part;
use crate::recipe::{Proof, Source};
use crate::stack::{Component, Key, Result, Version, hide_secrets};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SystemStep {
    /// A component, or a part such as `fabric-manager` or `memlock`.
    pub component: String,
    /// Of a packaged driver, its branch until the package manager was asked. None for a setting, and where the
    /// distribution decides.
    pub version: Option<Version>,
    /// `host` where the node has it already.
    pub source: Source,
    /// The steps that it builds on.
    pub needs: Vec<String>,
    /// False for a step that goes into the store, as without `--system`.
    pub system: bool,
    /// The name of the recipe's way or build.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build: Option<String>,
    /// The flavour of the driver's kernel modules.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modules: Option<Flavour>,
    /// The CUDA that its packages were built for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub built_for: Option<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<PathBuf>,
    /// Fetched before any command.
    pub downloads: Vec<SystemDownload>,
    /// The files that it writes. By hand, write them before the commands.
    pub files: Vec<SystemFile>,
    /// Run as root, in this order. Here and in the files, `***` stands for the credentials or the query of a URL.
    pub commands: Vec<Vec<String>>,
    /// It takes effect at the next boot.
    pub reboot: bool,
    /// It cannot run until the node has been rebooted.
    pub after_reboot: bool,
    /// How far gpuenv's makers have run it: with the real packages, with stand-ins, or never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ran: Option<Proof>,
    pub never_run_on_hardware: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cite: Option<String>,
    #[serde(skip)]
    pub part: Option<Part>,
    #[serde(skip)]
    pub deeds: Vec<Deed>,
}

impl SystemStep {
    fn bare(component: &str, version: Option<Version>, source: Source) -> Self {
        Self {
            component: component.to_owned(),
            version,
            source,
            needs: Vec::new(),
            system: true,
            build: None,
            modules: None,
            built_for: None,
            prefix: None,
            downloads: Vec::new(),
            files: Vec::new(),
            commands: Vec::new(),
            reboot: false,
            after_reboot: false,
            ran: None,
            never_run_on_hardware: false,
            note: None,
            cite: None,
            part: None,
            deeds: Vec::new(),
        }
    }

    pub fn title(&self) -> String {
        let of_component = || self.component.parse().map_or(self.component.as_str(), |one: Component| one.title());
        let name = self.part.map_or_else(of_component, |part| part.title());
        self.version.as_ref().map_or(name.to_owned(), |version| format!("{name} {version}"))
    }
}

impl SystemPlanner<'_> {
    pub(super) fn steps(&self, chosen: &Chosen) -> Result<Vec<SystemStep>> {
        let mut scribe = Scribe::new(*self, chosen);
        let mut steps = Vec::new();
        let mut after_reboot = false;
        for offer in chosen.offers.values() {
            after_reboot |= offer.way.is_some_and(|way| way.without_nouveau) && self.is_nouveau_loaded();
            let step = self.step(offer, scribe.write(offer)?, chosen);
            steps.push(SystemStep { after_reboot: after_reboot && offer.way.is_some(), ..step });
        }
        Ok(steps)
    }

    fn step(&self, offer: &Offer, script: Script, chosen: &Chosen) -> SystemStep {
        let needs = offer.part.needs().iter().filter(|part| chosen.offers.contains_key(part));
        let on_host = self.system_copies(offer.part).find(|install| Some(&install.version) == offer.version.as_ref());
        let source = offer.way.map_or(Source::Host, |way| way.from);
        let shown_file = |file: &SystemFile| SystemFile { content: hide_secrets(&file.content), ..file.clone() };
        let shown_command = |command: &Vec<String>| command.iter().map(|word| hide_secrets(word)).collect();
        SystemStep {
            needs: needs.map(ToString::to_string).collect(),
            build: offer.way.map(|way| way.name.clone()),
            modules: offer.flavour,
            built_for: offer.built_for.clone(),
            prefix: script.prefix.map(PathBuf::from).or(on_host.map(|install| install.prefix.clone())),
            downloads: script.downloads,
            files: script.deeds.iter().filter_map(Deed::file).map(shown_file).collect(),
            commands: script.deeds.iter().filter_map(Deed::command).map(shown_command).collect(),
            reboot: offer.way.is_some_and(|way| way.reboot || offer.part == Part::Driver),
            ran: offer.way.map(|way| way.ran.unwrap_or(Proof::Never)),
            never_run_on_hardware: offer.way.is_some_and(|way| !way.ran_on_hardware),
            note: offer.way.and_then(|way| way.note.clone()),
            cite: offer.way.and_then(|way| way.cite.clone()),
            part: Some(offer.part),
            deeds: script.deeds,
            ..SystemStep::bare(offer.part.into_str(), self.release_of(offer, chosen).cloned(), source)
        }
    }
}

impl SystemPlan {
    /// The machine once these steps have run and it has been rebooted, for planning what goes into the store.
    pub fn target_afterwards(&self, mut target: Target) -> Target {
        for step in &self.steps {
            let (Some(component), Some(version)) = (step.part.and_then(Part::component), &step.version) else {
                continue;
            };
            match (component, &step.prefix) {
                (Component::DRIVER, _) => {
                    target.set_driver(version);
                    target.machine.set_word(Key::Module, step.modules.map_or("", Into::into));
                }
                (Component::OFED | Component::DOCA_OFED, _) => target.machine.set(component, version.clone()),
                (Component::CUDA | Component::NCCL, Some(prefix)) => {
                    let is_this = |install: &Install| install.prefix == *prefix && install.version.agrees_with(version);
                    target.installs.retain(|install| install.component != component || is_this(install));
                    if target.installs.iter().all(|install| install.component != component) {
                        target.installs.push(foreseen(component, version, prefix, step));
                    }
                }
                _ => {}
            }
        }
        target
    }

    /// Appends the steps of a plan for the store, less those that are this plan's own.
    pub fn add_store_steps(&mut self, steps: &[Step]) {
        let after_reboot = self.steps.iter().any(|step| step.after_reboot);
        for step in steps {
            if self.steps.iter().any(|own| own.component == step.component.name()) {
                continue;
            }
            let download =
                |fetch: &crate::plan::Fetch| SystemDownload { fetch: fetch.clone(), path: None, is_key: false };
            self.stack.insert(step.component.to_string(), step.version.clone());
            self.steps.push(SystemStep {
                needs: step.needs.iter().map(ToString::to_string).collect(),
                system: false,
                build: step.build.clone(),
                downloads: step.downloads.iter().map(download).collect(),
                after_reboot,
                ran: step.ran,
                ..SystemStep::bare(step.component.name(), Some(step.version.clone()), step.source)
            });
        }
    }
}

/// Only a plan reads it. An install looks at the node again first.
fn foreseen(component: Component, version: &Version, prefix: &std::path::Path, step: &SystemStep) -> Install {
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
