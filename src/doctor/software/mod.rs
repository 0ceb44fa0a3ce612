//! CUDA, NCCL, NVSHMEM, MPI and the driver's libraries: which copies are in use, and whether they fit each other.

mod compiler;
mod cuda;
mod driver;
mod gdrcopy;
mod mpi;
mod nccl;
mod nvshmem;
mod required;
mod targets;
mod unversioned;
mod wheels;

use std::path::Path;

use crate::host::Facts;
use crate::host::loader::Rule;
use crate::host::software::{Library, Software};
use crate::matrix::Matrix;
use crate::process::quote;
use crate::stack::{Demand, Finding, FindingId, GpuKind, Stack, Version};

pub fn findings(facts: &Facts, matrix: &Matrix, demands: &[Demand]) -> Vec<Finding> {
    let gpus = matrix.gpu_kinds(&facts.node.gpu_ids());
    let scene = Scene { facts, software: &facts.software, matrix, stack: super::stack_of(facts, matrix), gpus };
    let subjects = [
        driver::findings,
        unversioned::findings,
        cuda::findings,
        targets::findings,
        compiler::findings,
        nccl::findings,
        wheels::findings,
        mpi::findings,
        nvshmem::findings,
        gdrcopy::findings,
    ];
    let required = demands.iter().filter_map(|demand| required::finding(&scene, demand));
    subjects.iter().flat_map(|findings| findings(&scene)).chain(required).collect()
}

/// Whether this module has the last word on a rule's finding: the rules don't know if there is an nvcc, or what it says.
pub fn overrules(facts: &Facts, by_rule: &Finding) -> bool {
    by_rule.id == compiler::ID || (by_rule.id == cuda::PTX && facts.software.cuda.nvcc.is_none())
}

struct Scene<'a> {
    facts: &'a Facts,
    software: &'a Software,
    matrix: &'a Matrix,
    stack: Stack,
    gpus: Vec<GpuKind>,
}

impl Scene<'_> {
    fn variable(&self, name: &str) -> Option<&str> {
        self.facts.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The findings of the matrix's rules with this id that a stack breaks.
    fn broken(&self, stack: &Stack, id: FindingId) -> Vec<Finding> {
        let violations = self.matrix.violations(stack, &self.gpus);
        violations
            .iter()
            .filter(|violation| violation.rule.finding == id)
            .map(|violation| violation.finding())
            .collect()
    }

    /// The change that stops the loader from choosing this copy.
    fn removal(&self, library: &Library) -> String {
        let dir = library.path.parent().unwrap_or(&library.path);
        match library.rule {
            Some(Rule::LibraryPath) => self.without("LD_LIBRARY_PATH", &[':', ';'], dir),
            Some(Rule::Preload) => self.without("LD_PRELOAD", &[':', ' '], &library.path),
            Some(Rule::PreloadFile) => format!("take {} out of /etc/ld.so.preload", library.path.display()),
            Some(Rule::Cache) if !is_system_dir(dir) => {
                format!("take {} out of the files in /etc/ld.so.conf.d, then run: sudo ldconfig", dir.display())
            }
            Some(Rule::Mapped) => format!("restart the job without {} on its library path", dir.display()),
            Some(Rule::Rpath | Rule::Runpath) => format!("remove or replace {}", library.path.display()),
            _ => format!("remove {}, then run: sudo ldconfig", library.path.display()),
        }
    }

    /// The command that sets a list of paths without one of them.
    fn without(&self, name: &str, separators: &[char], unwanted: &Path) -> String {
        let entries: Vec<&str> = self.variable(name).unwrap_or_default().split(separators).collect();
        if !entries.iter().any(|entry| Path::new(entry) == unwanted) {
            return format!("take {} out of {name}", unwanted.display());
        }
        let kept: Vec<&str> =
            entries.into_iter().filter(|entry| !entry.is_empty() && Path::new(entry) != unwanted).collect();
        if kept.is_empty() { format!("unset {name}") } else { format!("export {name}={}", quote(&kept.join(":"))) }
    }
}

/// The command that puts a directory first in a list of paths.
fn put_first(name: &str, dir: &Path) -> String {
    format!("export {name}={}${{{name}:+:${name}}}", quoted(dir))
}

fn quoted(path: &Path) -> String {
    quote(&path.to_string_lossy())
}

/// A line of evidence: which file a library's name leads to, and how.
fn loads(library: &Library) -> String {
    let version = library.version.as_ref().map(|version| format!(" is {version}")).unwrap_or_default();
    let rule = library.rule.map(|rule| format!(", found by {}", rule.source())).unwrap_or_default();
    format!("{}{version}{rule}", library.path.display())
}

/// Major and minor: what new functions come with.
fn series(version: &Version) -> Version {
    version.truncated(2)
}

fn is_system_dir(dir: &Path) -> bool {
    let dir = dir.parent().filter(|_| dir.to_string_lossy().ends_with("-linux-gnu")).unwrap_or(dir);
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].iter().any(|system| dir == Path::new(system))
}
