//! Judges a stack against this machine before switching to it.

use crate::host::software::Install;
use crate::matrix::Matrix;
use crate::plan::Target;
use crate::stack::{Component, CudaHeader, Finding, Key, Status, Version};
use crate::store::{HostCompiler, Receipt};

/// One component of the stack to switch to.
#[derive(Clone, Debug)]
pub struct Part {
    pub component: Component,
    pub version: Version,
    pub built_for: Option<Version>,
    /// Of a toolkit on the host. A package's was judged when it was planned.
    pub maths_header: Option<CudaHeader>,
}

impl From<&Receipt> for Part {
    fn from(receipt: &Receipt) -> Self {
        Self {
            component: receipt.component,
            version: receipt.version.clone(),
            built_for: receipt.built_for.clone(),
            maths_header: None,
        }
    }
}

impl From<&Install> for Part {
    fn from(install: &Install) -> Self {
        Self {
            component: install.component,
            version: install.version.clone(),
            built_for: install.built_for.clone(),
            maths_header: install.maths_header,
        }
    }
}

pub struct Switchboard<'a> {
    pub matrix: &'a Matrix,
    pub target: &'a Target,
    /// Turns what would refuse the switch into warnings.
    pub force: bool,
}

impl Switchboard<'_> {
    /// What is wrong with these parts here, or could not be checked. Faults of the machine alone are doctor's.
    pub fn check(&self, parts: &[Part], compiler: Option<&HostCompiler>) -> Vec<Finding> {
        let mut findings = self.judge(parts, compiler);
        findings.retain(|finding| !matches!(finding.status, Status::Ok | Status::Info));
        self.refusing(findings)
    }

    /// Marks the failures as what refuses the switch or, under `force`, makes warnings of them.
    pub fn refusing(&self, mut findings: Vec<Finding>) -> Vec<Finding> {
        for finding in findings.iter_mut().filter(|finding| finding.status == Status::Fail) {
            if self.force {
                finding.status = Status::Warn;
            } else {
                finding.fix.push("Switch anyway with --force".to_owned());
            }
        }
        findings
    }

    /// Another of the host's compilers, where the default one does not suit these parts and that one does.
    pub fn other_compiler(&self, parts: &[Part]) -> Option<HostCompiler> {
        let failures =
            |compiler| self.judge(parts, compiler).iter().filter(|finding| finding.status == Status::Fail).count();
        let best = self
            .target
            .compilers
            .iter()
            .max_by_key(|compiler| (std::cmp::Reverse(failures(Some(compiler))), &compiler.version))?;
        (failures(Some(best)) < failures(None)).then(|| best.clone())
    }

    /// Whether this machine's driver can run these parts; `skip` where it has none.
    pub fn driver_verdict(&self, parts: &[Part]) -> Status {
        let about_driver =
            self.judge(parts, None).into_iter().filter(|finding| self.names(finding, |key| key == Key::DRIVER));
        let worst = about_driver.map(|finding| finding.status).filter(|status| *status != Status::Info).max();
        worst.filter(|_| self.target.machine.get(Key::DRIVER).is_some()).unwrap_or(Status::Skip)
    }

    fn judge(&self, parts: &[Part], compiler: Option<&HostCompiler>) -> Vec<Finding> {
        let mut stack = self.target.machine.clone();
        compiler.or(self.target.default_compiler.as_ref()).iter().for_each(|compiler| compiler.describe(&mut stack));
        for part in parts {
            stack.set(part.component, part.version.clone());
            Key::built_for(part.component).iter().for_each(|key| stack.set(*key, part.built_for.clone()));
        }
        stack.set_cuda_header(parts.iter().find_map(|part| part.maths_header));
        let mut findings = self.matrix.judge(&stack, &self.target.gpus);
        findings.retain(|finding| {
            self.names(finding, |key| {
                stack.get(key).is_some() && self.target.machine.get(key).is_none() && !key.is_of_every_machine()
            })
        });
        let cuda = stack.version(Key::CUDA);
        findings.extend(parts.iter().filter_map(|part| other_major(part, cuda?)));
        findings
    }

    fn names(&self, finding: &Finding, wanted: impl Fn(Key) -> bool) -> bool {
        self.matrix.rule_of(finding).is_some_and(|rule| rule.compared().into_iter().any(wanted))
    }
}

fn other_major(part: &Part, cuda: &Version) -> Option<Finding> {
    Key::built_for(part.component)?;
    let built_for = part.built_for.as_ref().filter(|built_for| built_for.major() != cuda.major())?.major();
    let summary = format!(
        "{} {} is built for CUDA {built_for}, and the toolkit would be {cuda}",
        part.component.title(),
        part.version
    );
    let fix = format!("gpuenv install --name NAME --cuda {} --{}", cuda.truncated(2), part.component);
    Some(
        Finding::new(Status::Fail, format!("{}.cuda", part.component).as_str().into(), part.component.name(), summary)
            .fix(fix),
    )
}
