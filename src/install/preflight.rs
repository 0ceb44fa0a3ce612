//! Checks, before the first download, that this machine can carry out a plan: its architecture, the store's path, the
//! programs that builds need, and the free space. One error names every problem.

use std::collections::BTreeSet;
use std::env::consts::ARCH;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use itertools::Itertools;

use super::installer::{Installer, PackageMap, all_steps};
use crate::plan::{Plan, Step};
use crate::process;
use crate::recipe::{Build, Source};
use crate::stack::{Component, ErrorCode, Result, Version};
use crate::store::Reuse;

const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

impl Installer<'_> {
    pub(super) fn preflight(&self, plan: &Plan, ready: &PackageMap) -> Result<()> {
        let steps: Vec<&Step> = all_steps(plan).filter(|step| !ready.contains_key(&step.component)).collect();
        if let Some(arch) = plan.target.arch.as_ref().filter(|arch| *arch != ARCH && !steps.is_empty()) {
            let message = format!("the plan is for {arch}, and this machine is {ARCH}");
            let hint = "run `gpuenv lock` and `gpuenv bundle` here, and install on a machine of that kind";
            return Err(ErrorCode::OtherArch.error(message).hint(hint));
        }
        let (paths, programs, space) =
            (self.unusable_paths(&steps), self.missing_programs(&steps, plan), self.missing_space(&steps)?);
        let code = match (paths.is_empty(), programs.is_empty(), &space) {
            (true, true, None) => return Ok(()),
            (true, true, Some(_)) => ErrorCode::DiskFull,
            (true, false, _) => ErrorCode::MissingTools,
            (false, ..) => ErrorCode::StorePath,
        };
        let install = "install those programs with the distribution's package manager, or choose binaries with --from";
        let hints = [
            (!programs.is_empty()).then_some(install),
            (!paths.is_empty() || space.is_some()).then_some("GPUENV_HOME chooses another directory for the store"),
            space.is_some().then_some("`gpuenv gc --older-than 0s` frees the space of what no environment needs"),
        ];
        let lines = paths.into_iter().chain(programs).chain(space).join("\n  ");
        let hint = hints.into_iter().flatten().join("\n");
        Err(code.error(format!("nothing was fetched, because:\n  {lines}")).hint(hint))
    }

    fn unusable_paths(&self, steps: &[&Step]) -> Vec<String> {
        let path = self.store.path().display().to_string();
        let unusable = |step: &&Step| {
            let is_plain = |c: &char| c.is_alphanumeric() || "/._+-@".contains(*c);
            let needs_plain = self.build_of(step).is_some_and(|build| !build.takes_any_path());
            let odd = || path.chars().find(|c| needs_plain && !is_plain(c));
            let character = self.recipes.get(step.component)?.refused_in(self.store.path()).or_else(odd)?;
            let character = if character == ' ' { "a space".to_owned() } else { format!("`{character}`") };
            let title = format!("{} from {}", step.title(), step.source);
            Some(format!("{title} does not work under a path with {character}, as the store's is: {path}"))
        };
        steps.iter().filter_map(unusable).collect()
    }

    fn missing_programs(&self, steps: &[&Step], plan: &Plan) -> Vec<String> {
        let is_missing = |tool: &str| match (tool, &plan.compiler) {
            ("cc", Some(compiler)) => self.fetcher.on_path(&compiler.cc).is_none(),
            ("c++", Some(compiler)) => self.fetcher.on_path(&compiler.cxx).is_none(),
            _ => self.fetcher.on_path(tool).is_none(),
        };
        let tools_of = |step: &Step| self.build_of(step).map_or(&[][..], |build| &build.tools);
        let line = |tool: &String| {
            let users =
                steps.iter().filter(|step| tools_of(step).contains(tool)).map(|step| step.title()).join(" and ");
            format!("`{tool}` is missing, for building {users}")
        };
        let tools: BTreeSet<&String> = steps.iter().flat_map(|step| tools_of(step)).collect();
        tools.into_iter().filter(|tool| is_missing(tool)).map(line).collect()
    }

    /// The programs that some recipe's build needs and that are not on `PATH`. Compilers are left to the planner.
    pub(super) fn missing_tools(&self) -> Vec<String> {
        let tools = self.recipes.iter().flat_map(|recipe| &recipe.builds).flat_map(|build| &build.tools);
        let is_missing =
            |tool: &&String| !["cc", "c++"].contains(&tool.as_str()) && self.fetcher.on_path(tool).is_none();
        BTreeSet::from_iter(tools).into_iter().filter(is_missing).cloned().collect()
    }

    fn missing_space(&self, steps: &[&Step]) -> Result<Option<String>> {
        let of_step =
            |step: &&Step| Some(self.recipes.get(step.component)?.disk_mb(self.build_of(step)?, &step.options));
        let needed_mb = steps.iter().filter_map(of_step).fold(0, u64::saturating_add);
        let Some(dir) = self.store.path().ancestors().find(|dir| dir.metadata().is_ok()) else { return Ok(None) };
        let disk = rustix::fs::statvfs(dir).map_err(std::io::Error::from)?;
        let free_mb = disk.f_bavail.saturating_mul(disk.f_frsize) >> 20;
        // Some network file systems report no size at all.
        let is_short = disk.f_blocks > 0 && free_mb < needed_mb;
        Ok(is_short.then(|| format!("about {needed_mb} MB are needed, and {} has {free_mb} MB free", dir.display())))
    }

    /// Removes each build tool from the plan unless a pending build needs it and the host has no suitable copy.
    pub(super) fn drop_needless_tools(&self, plan: &mut Plan) -> Result<()> {
        let ready = self.find_existing(plan, Reuse::Claim)?;
        let builds =
            plan.steps.iter().filter(|step| step.source != Source::Host && !ready.contains_key(&step.component));
        let mut needed = BTreeSet::new();
        for build in builds.filter_map(|step| self.build_of(step)) {
            needed.extend(build.build_with.keys().copied().filter(|tool| !self.host_has(*tool, build, plan)));
        }
        tracing::debug!("the build tools that have to be fetched: {needed:?}");
        plan.tools.retain(|tool| needed.contains(&tool.component));
        Ok(())
    }

    /// Whether the host has the files that the build needs from the tool (by default, all that the tool provides).
    /// Programs must be on `PATH` in a suitable version, and the compiler must find the headers.
    fn host_has(&self, tool: Component, build: &Build, plan: &Plan) -> bool {
        let provides = build.need_provided.get(&tool).or(self.recipes.get(tool).map(|recipe| &recipe.provides));
        let (Some(provides), Some(versions)) = (provides, build.build_with.get(&tool)) else { return false };
        let output = |command: &mut Command| {
            let output = process::run(command.env_clear().envs(self.variables), QUERY_TIMEOUT).ok();
            output.filter(|output| output.end.success())
        };
        let has_program = |name: &str| {
            let text = output(Command::new(name).arg("--version")).map(|output| output.stdout).unwrap_or_default();
            text.split_whitespace().find_map(Version::leading).is_some_and(|version| versions.matches(&version))
        };
        let cc = plan.compiler.as_ref().map_or(PathBuf::from("cc"), |compiler| compiler.cc.clone());
        let has_header = |name: &str| {
            output(Command::new(&cc).args(["-fsyntax-only", "-include", name, "-xc", "/dev/null"])).is_some()
        };
        let has = |file: &String| match file.split_once('/') {
            Some(("bin", name)) => Some(has_program(name)),
            Some(("include", name)) => Some(has_header(name)),
            _ => None,
        };
        let checks: Vec<bool> = provides.iter().filter_map(has).collect();
        !checks.is_empty() && checks.iter().all(|passed| *passed)
    }
}
