//! The planner's result as plain data: a plan and its steps, as `--json` prints them and the installer runs them.

use std::collections::BTreeMap;
use std::fmt::Debug;

use itertools::Itertools;
use schemars::{JsonSchema, Schema};
use serde::Serialize;

use super::target::{Target, TargetSpec};
use crate::host::software::Install;
use crate::recipe::{Download, Placeholders, Source, TestLevel};
use crate::stack::document::Format;
use crate::stack::{Component, Finding, GpuKind, Report, Result, SafeUrl, Status, Version};
use crate::store::{Artifact, HostCompiler};

/// The steps that install a stack.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(transform = list_printed_fields::<S>)]
pub struct Plan<S: PlanStep = Step> {
    pub format: Format,
    pub kind: &'static str,
    pub gpuenv: &'static str,
    /// `fail` where no stack fits or a step is refused; the findings then say why.
    pub status: Status,
    /// The machine that the plan is for.
    pub target: TargetSpec,
    pub stack: BTreeMap<S::Name, Version>,
    /// The host compiler that the plan uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compiler: Option<HostCompiler>,
    /// Whether that compiler is not the host's default.
    #[serde(skip_serializing_if = "S::is_system")]
    pub switches_compiler: bool,
    /// In build order.
    pub steps: Vec<S>,
    /// The build tools. Each is fetched only if the host's copy is missing or too old.
    #[serde(skip_serializing_if = "S::is_system")]
    pub tools: Vec<S>,
    /// A reboot is due, or will be once the steps have run.
    #[serde(skip_serializing_if = "S::is_store")]
    pub reboot_required: bool,
    pub findings: Vec<Finding>,
}

/// The step of a plan for the store, or of a plan for `--system`. Each kind of plan prints only its own fields.
pub trait PlanStep {
    /// What the plan's `stack` lists.
    type Name: Clone + Debug + Ord + Serialize + JsonSchema;
    const IS_SYSTEM: bool;

    fn is_system<T>(_field: &T) -> bool {
        Self::IS_SYSTEM
    }

    fn is_store<T>(_field: &T) -> bool {
        !Self::IS_SYSTEM
    }
}

/// Makes the schema say which fields this kind of plan always prints, and drops those that it never prints.
fn list_printed_fields<S: PlanStep>(schema: &mut Schema) {
    let (store, system) = (["switches_compiler", "tools", "compiler"], ["reboot_required"]);
    let (always, never) = if S::IS_SYSTEM { (&system[..], &store[..]) } else { (&store[..2], &system[..]) };
    if let Some(fields) = schema.get_mut("properties").and_then(|fields| fields.as_object_mut()) {
        fields.retain(|name, _| !never.contains(&name.as_str()));
    }
    if let Some(required) = schema.get_mut("required").and_then(|required| required.as_array_mut()) {
        required.extend(always.iter().map(|name| (*name).into()));
    }
}

impl<S: PlanStep> Plan<S> {
    pub(super) fn new(target: &Target, findings: Vec<Finding>) -> Self {
        Self {
            format: Format,
            kind: "plan",
            gpuenv: env!("CARGO_PKG_VERSION"),
            status: Report::status_of(&findings).max(Status::Ok),
            target: target.spec(),
            stack: BTreeMap::new(),
            compiler: None,
            switches_compiler: false,
            steps: Vec::new(),
            tools: Vec::new(),
            reboot_required: false,
            findings,
        }
    }

    pub fn fits(&self) -> bool {
        self.status != Status::Fail
    }

    /// Adds the findings that are new, keeps the worst first, and updates the status.
    pub fn add_findings(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            if self.findings.iter().all(|one| (&one.id, &one.summary) != (&finding.id, &finding.summary)) {
                self.findings.push(finding);
            }
        }
        self.findings.sort_by_key(|finding| std::cmp::Reverse(finding.status));
        self.status = Report::status_of(&self.findings).max(Status::Ok);
    }
}

impl Plan {
    /// The architectures of the target's GPUs, as nvcc numbers them.
    pub fn target_archs(&self) -> Vec<u32> {
        self.target.gpus.iter().filter_map(GpuKind::sm_of).sorted().dedup().collect()
    }

    /// What to compile programs for: the target's GPUs or, where none is known, one architecture that the plan's
    /// builds have code for.
    pub fn cuda_archs(&self) -> Vec<u32> {
        let target = self.target_archs();
        if !target.is_empty() {
            return target;
        }
        let compiled = self.steps.iter().flat_map(|step| &step.cuda_archs);
        Vec::from_iter(compiled.min_by_key(|arch| arch.abs_diff(GpuKind::COMMON_SM)).copied())
    }

    pub fn step(&self, component: Component) -> Option<&Step> {
        self.steps.iter().find(|step| step.component == component)
    }
}

/// One release of a component, from one of its recipe's builds or (with none) from the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pick {
    pub component: Component,
    pub version: Version,
    pub build: Option<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Step {
    pub component: Component,
    pub version: Version,
    pub source: Source,
    /// The steps that come before it.
    pub needs: Vec<Component>,
    /// Why this version was chosen.
    pub why: String,
    /// The recipe's build; none for a copy on the host.
    pub build: Option<String>,
    /// How far gpuenv's makers have tested that build.
    pub ran: Option<TestLevel>,
    pub options: Vec<String>,
    /// The GPU architectures that it is compiled for, as nvcc numbers them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cuda_archs: Vec<u32>,
    pub cuda_aware: Option<bool>,
    /// What pip or conda is asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub downloads: Vec<Fetch>,
    /// The exact files, where a lock or an earlier install has fixed them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Artifact>,
    #[serde(skip)]
    pub host: Option<Install>,
}

impl PlanStep for Step {
    type Name = Component;
    const IS_SYSTEM: bool = false;
}

impl Step {
    pub fn pick(&self) -> Pick {
        Pick { component: self.component, version: self.version.clone(), build: self.build.clone() }
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.component.title(), self.version)
    }
}

/// A file to get by HTTP.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Fetch {
    /// With `***` in place of its credentials and its query.
    pub url: SafeUrl,
    pub file: String,
    pub sha256: Option<String>,
    /// Where a person can get it.
    pub page: Option<SafeUrl>,
    #[serde(skip)]
    pub unpack: bool,
}

impl Fetch {
    pub fn of(download: &Download, version: Option<&Version>, values: &Placeholders) -> Result<Self> {
        let fill = |template: &str| values.require(template);
        let url = SafeUrl::new(fill(&download.url)?);
        let renamed = download.file.as_deref().map(fill).transpose()?.map(|file| SafeUrl::new(format!("/{file}")));
        let file = renamed.as_ref().unwrap_or(&url).file_name().to_owned();
        let sha256 = version.and_then(|version| download.sha256.get(version)).map(|hash| hash.to_ascii_lowercase());
        let page = download.page.as_deref().map(fill).transpose()?.map(SafeUrl::new);
        Ok(Self { url, file, sha256, page, unpack: download.unpack })
    }
}
