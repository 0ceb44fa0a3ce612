//! Entry points for fuzzing, one for each parser that gpuenv implements itself. Each takes arbitrary input as far into
//! the program as it will go, and must never panic or hang. `fuzz/parsers.rs` and the tests call them.
//!
//! Each returns whether the input was valid, so that a test can check that the fuzzer gets past the first check.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use crate::explain::Signatures;
use crate::host::{self, Facts, Root, Scope};
use crate::matrix::{BuildName, Matrix};
use crate::plan::{History, Lock, Manifest, Planner, Request, Sources, Target};
use crate::recipe::Recipes;
use crate::stack::document::Document;
use crate::stack::{Component, Demand, Requirement, Timestamp, Version};
use crate::{doctor, fleet, report, verify};

static MATRIX: LazyLock<Matrix> = LazyLock::new(|| Matrix::load(&[]).unwrap_or_default());

/// Versions, requirements, GPU names and host lists, as typed on the command line.
pub fn words(text: &str) -> bool {
    let version = Version::leading(text).map(|version| version.truncated(2));
    let wanted = Requirement::typed(Component::CUDA, text).ok();
    let others = [
        text.parse::<Demand>().is_ok(),
        BuildName::typed(Component::TORCH, text).is_ok(),
        MATRIX.typed_gpu(text).is_ok(),
        MATRIX.typed_ofed(text).is_ok(),
        Sources::try_from(vec![text.to_owned()]).is_ok(),
        fleet::hostlist::expand(text)
            .is_ok_and(|names| !fleet::hostlist::fold(names.iter().map(String::as_str)).is_empty()),
    ];
    wanted.is_some_and(|wanted| MATRIX.newest_taken(Component::CUDA, &wanted).is_ok() || version.is_some())
        || others.contains(&true)
}

pub fn rules(text: &str) -> bool {
    Matrix::from_documents(&[Document::new("fuzzed", text.to_owned())])
        .is_ok_and(|matrix| serde_json::to_string(&matrix.chart(None, &Default::default())).is_ok())
}

pub fn recipe(text: &str) -> bool {
    let Ok(recipes) = Recipes::from_documents(&[Document::new("fuzzed", text.to_owned())]) else { return false };
    let request = Request {
        versions: recipes.iter().map(|recipe| (recipe.component, Requirement::default())).collect(),
        ..Request::default()
    };
    let (target, history) = (&Target::default(), &History::default());
    let planner = Planner { matrix: &MATRIX, recipes: &recipes, target, request: &request, history };
    planner.plan().map_or(true, |plan| !report::plan::text(&plan).is_empty())
}

pub fn manifest_or_lock(file: &Path) -> bool {
    Manifest::read(file).is_ok() || Lock::read(file).is_ok_and(|lock| lock.text().is_ok())
}

pub fn snapshot(text: &str) -> bool {
    Document::new("fuzzed", text.to_owned()).json().is_ok_and(|facts| diagnosed(&facts))
}

/// A directory tree of procfs, sysfs, ELF files, headers, package databases and ld.so.cache.
pub fn node(root: &Path) -> bool {
    let facts = host::inspect_fully(&Root::at(root), &Scope::default(), host::DEADLINE);
    assert!(facts.binaries.as_ref().is_none_or(|binaries| !binaries.timed_out), "a parser has panicked or hangs");
    diagnosed(&facts)
}

/// The symbol tables and the device code of the ELF file `/lib.so` in this directory.
pub fn binary(root: &Path) -> bool {
    let scope = Scope { target: Some(host::Target::Library { path: "/lib.so".into() }), ..Scope::default() };
    let facts = host::inspect_fully(&Root::at(root), &scope, host::DEADLINE);
    let binaries =
        facts.binaries.as_ref().filter(|binaries| !binaries.timed_out).expect("the parser neither panics nor hangs");
    diagnosed(&facts)
        && binaries.loadables.iter().all(|one| one.faults.iter().all(|fault| fault.error.unusable_file().is_none()))
}

pub fn log(text: &str) -> bool {
    static SIGNATURES: LazyLock<Option<Signatures>> = LazyLock::new(|| Signatures::load(&[]).ok());
    SIGNATURES.as_ref().is_some_and(|signatures| !signatures.causes(text).is_empty())
}

/// A file of reports, which a launcher may have interleaved and labelled.
pub fn reports(file: &Path) -> bool {
    let rules = fleet::CompareOptions { locked: BTreeMap::new(), tolerance: 0.2, ignored: Vec::new() };
    let (paths, max_age) = (&[file.to_owned()], Some(Duration::from_secs(3600)));
    let request = fleet::FleetOptions { paths, skip: None, expected: Vec::new(), max_age, baseline: None, rules };
    fleet::merge(&request).is_ok_and(|fleet| {
        !report::fleet::text(&fleet).is_empty() && report::fleet::page(&fleet, Timestamp::now()).is_ok()
    })
}

pub fn perftest(text: &str) -> bool {
    !verify::rdma::bench::parse(text).is_empty()
}

fn diagnosed(facts: &Facts) -> bool {
    let demands = [Demand::Gpus(2), Demand::Gpudirect, Demand::Mpi];
    !report::findings::overview(&doctor::diagnose(facts, &MATRIX, &demands), true).is_empty()
}
