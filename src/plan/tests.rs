//! Seeded property tests of the solver.

use fastrand::Rng;
use itertools::Itertools;

use super::planner::StoreCandidate;
use super::*;
use crate::matrix::Matrix;
use crate::recipe::Recipes;
use crate::stack::document::Document;
use crate::stack::{Component, GpuKind, Key, Requirement, Status, Version};
use crate::store::HostCompiler;

const COMPONENTS: [Component; 4] = [Component::CUDA, Component::NCCL, Component::OPENMPI, Component::NVSHMEM];
const KEYS: [&str; 8] = ["cuda", "nccl", "openmpi", "nvshmem", "driver", "gcc", "gpu", "nccl-cuda"];

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn requirement(rng: &mut Rng) -> String {
    format!("{}{}", pick(rng, &["", ">=", "<=", "!="]), rng.u32(1..=3))
}

fn condition(rng: &mut Rng, sizes: std::ops::RangeInclusive<usize>) -> String {
    let size = rng.usize(sizes);
    let keys = rng.choose_multiple(KEYS, size);
    format!("{{ {} }}", keys.iter().map(|key| format!("{key} = '{}'", requirement(rng))).join(", "))
}

fn random_matrix(rng: &mut Rng) -> Matrix {
    let rule = |number| {
        let strength = pick(rng, &["required", "required", "caution", "suggested"]);
        let (when, need, unless) = (condition(rng, 1..=2), condition(rng, 0..=2), condition(rng, 0..=1));
        format!(
            "[[rule]]\nname = 'r{number}'\nfinding = 'f.r{number}'\nstrength = '{strength}'\nsummary = 's'\ncite = 'c'\nwhen = {when}\nneed = {need}\nunless = {unless}\n"
        )
    };
    let text = format!("format = 1\n{}", (0..10).map(rule).join(""));
    Matrix::from_documents(&[Document::new("random", text)]).unwrap()
}

fn random_recipes(rng: &mut Rng) -> Recipes {
    let needs = ["[]", "['cuda']", "[]", "['cuda', 'nccl', 'mpi']"];
    let mut recipe = |(component, needs): (Component, &str)| {
        let build = |(name, versions)| {
            let (from, need, built_for) = (pick(rng, &["pip", "conda"]), condition(rng, 0..=1), rng.u32(1..=3));
            let extra = pick(rng, &["", "provides = ['x']", "provides = ['x']", "need-provided = { cuda = ['x'] }"]);
            let extra = if component == Component::CUDA && extra.starts_with("need") { "" } else { extra };
            format!(
                "[[recipe.build]]\nname = '{name}'\nfrom = '{from}'\nversions = {versions}\npackages = ['p']\nneed = {need}\nbuilt-for = '{built_for}'\n{extra}\n"
            )
        };
        let builds: String = [("a", "['1', '2', '3']"), ("b", "['2']")].into_iter().map(build).collect();
        Document::new("random", format!("format = 1\n[recipe]\ncomponent = '{component}'\nneeds = {needs}\n{builds}"))
    };
    Recipes::from_documents(&COMPONENTS.into_iter().zip(needs).map(&mut recipe).collect::<Vec<_>>()).unwrap()
}

fn target(driver: Option<Version>, capabilities: &[Version], gccs: &[u32]) -> Target {
    let gpu = |capability: &Version| GpuKind { capability: Some(capability.clone()), ..GpuKind::default() };
    let gcc = |version| HostCompiler { family: Key::Gcc, version, cc: "cc".into(), cxx: "c++".into() };
    let compilers = gccs.iter().map(|major| gcc(Version::from_fields(&[*major]))).collect();
    let mut target = Target { gpus: capabilities.iter().map(gpu).collect(), compilers, ..Target::default() };
    target.default_compiler = target.compilers.first().cloned();
    target.machine.set(Key::DRIVER, driver);
    target.machine.set_word(Key::Arch, "x86_64");
    target
}

#[test]
fn the_search_agrees_with_brute_force_on_random_rules() {
    let (mut fitting, mut conflicting) = (0, 0);
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let (matrix, recipes) = (random_matrix(rng), random_recipes(rng));
        let small = |rng: &mut Rng| Version::from_fields(&[rng.u32(1..=3)]);
        let capabilities: Vec<Version> = (0..rng.usize(0..=2)).map(|_| small(rng)).collect();
        let target = target(rng.bool().then(|| small(rng)), &capabilities, &[2, 1][..rng.usize(0..=2)]);
        let wanted = |component| (component, requirement(rng).parse().unwrap());
        let versions = Rng::with_seed(seed).choose_multiple(COMPONENTS, 2).into_iter().map(wanted).collect();
        let request = Request { versions, ..Request::default() };
        let history = &History::default();
        let planner = Planner { matrix: &matrix, recipes: &recipes, target: &target, request: &request, history };
        let task = planner.task().unwrap();
        // The judge that doctor uses decides here, and none of the solver's own bookkeeping.
        let fits = |stack: &Vec<StoreCandidate>| {
            let violations = matrix.violations(&planner.stack_of(stack), &target.gpus);
            let breaks = violations.iter().any(|one| one.rule.strength.status() == Status::Fail);
            !breaks && task.unmet_needs(stack).is_empty()
        };
        let stacks = task.levels.iter().map(|level| level.iter().copied()).multi_cartesian_product();
        let least = stacks.filter(fits).map(|stack| task.cost(&stack)).min();
        assert_eq!(task.best_fit().map(|best| task.cost(&best)), least, "seed {seed}");
        assert_eq!(planner.plan().unwrap().fits(), least.is_some(), "seed {seed}");
        *if least.is_some() { &mut fitting } else { &mut conflicting } += 1;
    }
    assert!(fitting.min(conflicting) >= 20, "{fitting} fit, {conflicting} conflict");
}

#[test]
fn every_plan_from_the_real_matrix_passes_check() {
    let (matrix, recipes) = (Matrix::load(&[]).unwrap(), Recipes::load(&[]).unwrap());
    let drivers: Vec<Version> = matrix.releases(Component::DRIVER).map(|release| release.version.clone()).collect();
    let mut fitting = 0;
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let capability = pick(rng, &["6.1", "7.0", "8.0", "8.9", "9.0", "10.0"]).parse().unwrap();
        let target =
            target(rng.choice(drivers[drivers.len() / 3..].iter()).cloned(), &[capability], &[rng.u32(9..=14)]);
        let asked = rng.choose_multiple(COMPONENTS, 2);
        let wanted = |component| {
            let offered: Vec<&Version> =
                recipes.get(component).unwrap().builds.iter().flat_map(|build| &build.versions).collect();
            (component, Requirement::series(pick(rng, &offered).truncated(rng.usize(1..=2))))
        };
        let request = Request { versions: asked.into_iter().map(wanted).collect(), ..Request::default() };
        let history = &History::default();
        let planner = Planner { matrix: &matrix, recipes: &recipes, target: &target, request: &request, history };
        let Some(solution) = planner.task().unwrap().best_fit() else { continue };
        let stack = planner.stack_of(&solution);
        assert_ne!(matrix.check(&stack, &target.gpus, Vec::new()).status, Status::Fail, "seed {seed}");
        for (component, wanted) in &request.versions {
            assert!(wanted.matches(stack.version(*component).unwrap()), "seed {seed}");
        }
        fitting += 1;
    }
    assert!(fitting >= 20, "only {fitting} fit");
}
