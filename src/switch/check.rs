//! Checks a stack against this machine, by the rules of the matrix, before gpuenv switches to that stack.

use super::staleness::stale;
use crate::host::software::Install;
use crate::matrix::Matrix;
use crate::plan::Target;
use crate::stack::{Component, CudaHeader, Finding, Key, Result, Status, Version};
use crate::store::{Depth, Generation, HostCompiler, Receipt};

/// One component of the stack to switch to, from the store or from the host.
#[derive(Clone, Debug)]
pub struct InstalledComponent {
    pub component: Component,
    pub version: Version,
    pub built_for: Option<Version>,
    /// Set only for a toolkit on the host. The header of a store's toolkit was checked when it was planned.
    pub maths_header: Option<CudaHeader>,
}

impl From<&Receipt> for InstalledComponent {
    fn from(receipt: &Receipt) -> Self {
        let Receipt { component, version, built_for, .. } = receipt;
        Self { component: *component, version: version.clone(), built_for: built_for.clone(), maths_header: None }
    }
}

impl From<&Install> for InstalledComponent {
    fn from(install: &Install) -> Self {
        let Install { component, maths_header, .. } = *install;
        Self { component, version: install.version.clone(), built_for: install.built_for.clone(), maths_header }
    }
}

pub struct StackChecker<'a> {
    pub matrix: &'a Matrix,
    pub target: Target,
    /// `--force`: failures become warnings, so they do not stop the switch.
    pub force: bool,
}

impl StackChecker<'_> {
    /// Like [`Self::check`], for a generation. Also checks that all its files are still there.
    pub fn check_generation(&self, generation: &Generation) -> Result<Vec<Finding>> {
        let stack: Vec<InstalledComponent> = generation.contents.receipts().map(Into::into).collect();
        Ok([self.check_files(generation)?, self.check(&stack, generation.contents.compiler.as_ref())].concat())
    }

    pub fn check_files(&self, generation: &Generation) -> Result<Vec<Finding>> {
        Ok(self.apply_force(stale(generation, Depth::AllFiles)?))
    }

    /// Returns the rules that the stack breaks on this machine, and those that could not be checked. Problems that
    /// concern only the machine are left to doctor.
    pub fn check(&self, stack: &[InstalledComponent], compiler: Option<&HostCompiler>) -> Vec<Finding> {
        let mut findings = self.judge(stack, compiler);
        findings.retain(|finding| !matches!(finding.status, Status::Ok | Status::Info));
        self.apply_force(findings)
    }

    /// Under `--force`, turns failures into warnings. Otherwise adds `--force` to their fixes.
    fn apply_force(&self, mut findings: Vec<Finding>) -> Vec<Finding> {
        for finding in findings.iter_mut().filter(|finding| finding.status == Status::Fail) {
            if self.force {
                finding.status = Status::Warn;
            } else {
                finding.fix.push("Switch anyway with --force".to_owned());
            }
        }
        findings
    }

    /// Picks another of the host's compilers, if it breaks fewer rules with this stack than the default compiler.
    pub fn other_compiler(&self, stack: &[InstalledComponent]) -> Option<HostCompiler> {
        let failures =
            |compiler| self.judge(stack, compiler).iter().filter(|finding| finding.status == Status::Fail).count();
        let compilers = self.target.compilers.iter();
        let best = compilers.max_by_key(|compiler| (std::cmp::Reverse(failures(Some(compiler))), &compiler.version))?;
        (failures(Some(best)) < failures(None)).then(|| best.clone())
    }

    /// Whether this machine's driver can run the stack. Returns `skip` if the machine has no driver.
    pub fn driver_verdict(&self, stack: &[InstalledComponent]) -> Status {
        let about_driver =
            self.judge(stack, None).into_iter().filter(|finding| self.rule_compares(finding, |key| key == Key::DRIVER));
        let worst = about_driver.map(|finding| finding.status).filter(|status| *status != Status::Info).max();
        worst.filter(|_| self.target.machine.get(Key::DRIVER).is_some()).unwrap_or(Status::Skip)
    }

    fn judge(&self, stack: &[InstalledComponent], compiler: Option<&HostCompiler>) -> Vec<Finding> {
        let (mut values, machine) = (self.target.machine.clone(), &self.target.machine);
        compiler.or(self.target.default_compiler.as_ref()).iter().for_each(|compiler| compiler.describe(&mut values));
        for member in stack {
            values.set(member.component, member.version.clone());
            Key::built_for(member.component).iter().for_each(|key| values.set(*key, member.built_for.clone()));
        }
        values.set_cuda_header(stack.iter().find_map(|member| member.maths_header));
        let is_of_stack = |key| values.get(key).is_some() && machine.get(key).is_none() && !key.is_of_every_machine();
        let mut findings = self.matrix.judge(&values, &self.target.gpus);
        findings.retain(|finding| self.rule_compares(finding, is_of_stack));
        let cuda = values.version(Key::CUDA);
        findings.extend(stack.iter().filter_map(|member| built_for_other_cuda(member, cuda?)));
        findings
    }

    /// Whether the rule that raised the finding compares any of the `wanted` keys.
    fn rule_compares(&self, finding: &Finding, wanted: impl Fn(Key) -> bool) -> bool {
        self.matrix.rule_of(finding).is_some_and(|rule| rule.compared().into_iter().any(wanted))
    }
}

/// Fails a binary that was built for another major release of CUDA than the toolkit's. This applies to every component
/// whose definition has `built-for-cuda`, and the finding's id is `<component>.cuda`.
fn built_for_other_cuda(member: &InstalledComponent, cuda: &Version) -> Option<Finding> {
    Key::built_for(member.component)?;
    let built_for = member.built_for.as_ref().filter(|built_for| built_for.major() != cuda.major())?.major();
    let InstalledComponent { component, version, .. } = member;
    let summary =
        format!("{} {version} is built for CUDA {built_for}, and the toolkit would be {cuda}", component.title());
    let fix = format!("gpuenv install --name NAME --cuda {} --{component}", cuda.truncated(2));
    Some(Finding::fail(format!("{component}.cuda").as_str().into(), component.name(), summary).fix(fix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_component_that_is_built_for_cuda_is_held_to_the_toolkits_major_release() {
        let version = |text: &str| text.parse::<Version>().unwrap();
        for component in Component::installable() {
            let built_for = Some(version("12"));
            let member = InstalledComponent { component, version: version("1.0"), built_for, maths_header: None };
            assert_eq!(built_for_other_cuda(&member, &version("12.9")), None);
            let id = built_for_other_cuda(&member, &version("13.0")).map(|finding| finding.id.to_string());
            assert_eq!(id, component.definition().built_for_cuda.then(|| format!("{component}.cuda")));
        }
    }
}
