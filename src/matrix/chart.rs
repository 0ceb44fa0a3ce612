//! The data behind `gpuenv matrix`: for each release, the versions that work with it, computed from the rules.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Build, Frameworks, GpuModel, Matrix, Release, Rule, Strength, Verdict};
use crate::stack::document::Format;
use crate::stack::{Component, Key, Stack, Version};

/// The keys that a release depends on. Each gets a column.
const COLUMNS: [Key; 5] = [Key::DRIVER, Key::CUDA, Key::Gcc, Key::Clang, Key::Gpu];

/// What `gpuenv matrix` prints.
#[derive(Serialize, JsonSchema)]
pub struct Chart {
    format: Format,
    kind: &'static str,
    pub releases: Vec<Row>,
    pub rules: Vec<Rule>,
    pub gpus: Vec<GpuModel>,
    /// The builds of each framework.
    pub builds: BTreeMap<Component, Vec<Build>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Row {
    #[serde(flatten)]
    pub release: Release,
    /// For each key that rules pair it with, the values that break no required rule.
    pub works: BTreeMap<Key, Vec<Span>>,
    /// Of those, the values that raise no caution either.
    pub fits: BTreeMap<Key, Vec<Span>>,
    pub suggested: BTreeMap<Key, Vec<Span>>,
    /// What is wrong with the release itself.
    pub problems: Vec<String>,
}

/// A range of versions, both ends included. A missing end is open.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Span {
    pub from: Option<Version>,
    pub to: Option<Version>,
}

impl Matrix {
    /// The whole matrix, or what concerns one component or `gpu`.
    pub fn chart(&self, only: Option<Key>, frameworks: &Frameworks) -> Chart {
        let is_shown = |key: Key| only.is_none_or(|only| only == key);
        let components = Component::all().filter(|component| is_shown(Key::from(*component)));
        let gpus = self.gpus.iter().filter(|_| is_shown(Key::Gpu));
        let builds = components.clone().map(|component| (component, frameworks.builds(component).to_vec()));
        Chart {
            format: Format,
            kind: "matrix",
            releases: components.flat_map(|component| self.rows(component)).collect(),
            rules: self.rules.iter().filter(|rule| rule.compared().into_iter().any(is_shown)).cloned().collect(),
            builds: builds.filter(|(_, builds)| !builds.is_empty()).collect(),
            gpus: gpus.sorted_by_key(|model| (&model.capability, model.class)).cloned().collect(),
        }
    }

    fn rows(&self, component: Component) -> Vec<Row> {
        let own = Key::from(component);
        let binding = || self.rules.iter().filter(|rule| rule.strength > Strength::Suggested);

        let column = |key| {
            let pair = BTreeSet::from([own, key]);
            let rules = binding().filter(|rule| rule.compared() == pair).collect_vec();
            (!rules.is_empty()).then(|| (key, rules, self.scale(key)))
        };
        let is_dependency = |key: &Key| key.component().is_none_or(|other| other < component);
        let columns = COLUMNS.into_iter().filter(is_dependency).filter_map(column).collect_vec();
        let row = |release: &Release| {
            let mut stack = Stack::default();
            stack.set(own, release.version.clone());
            let passing = |weakest: Strength| {
                let cell = |(key, rules, scale): &(Key, Vec<&Rule>, Vec<Version>)| {
                    let rules: Vec<&Rule> = rules.iter().copied().filter(|rule| rule.strength >= weakest).collect();
                    (*key, spans(&rules, &stack, *key, scale))
                };
                columns.iter().map(cell).collect()
            };
            let problems = binding().filter(|rule| rule.verdict(&stack) == Verdict::Broken);
            Row {
                release: release.clone(),
                works: passing(Strength::Required),
                fits: passing(Strength::Caution),
                suggested: self.suggested(own, &stack),
                problems: problems.map(|rule| rule.summary.clone()).collect(),
            }
        };
        self.releases(component).map(row).collect()
    }

    fn suggested(&self, own: Key, stack: &Stack) -> BTreeMap<Key, Vec<Span>> {
        let applies = |rule: &&Rule| rule.when.keys().eq([own]) && rule.when.missed(stack).next().is_none();
        let rules = self.rules.iter().filter(|rule| rule.strength == Strength::Suggested).filter(applies).collect_vec();
        let is_other = |key: &Key| key.component() > Some(Component::DRIVER) && *key != own;
        let keys = rules.iter().flat_map(|rule| rule.need.keys()).filter(is_other);
        keys.map(|key| (key, spans(&rules, stack, key, &self.scale(key)))).collect()
    }

    /// The values that a column ranges over. Compilers go by major version, to one past those that rules name.
    fn scale(&self, key: Key) -> Vec<Version> {
        let around = |major: u32| [major.saturating_sub(1), major, major.saturating_add(1)];
        match key {
            Key::Gpu => self.gpus.iter().map(|model| model.capability.clone()).sorted().dedup().collect(),
            Key::Gcc | Key::Clang => {
                let majors = self.known(key).into_iter().flat_map(|version| around(version.major()));
                majors.sorted().dedup().map(|major| Version::from_fields(&[major])).collect()
            }
            _ => self.known(key),
        }
    }
}

/// The ranges of `scale` that, as the value of `key`, break none of these rules.
fn spans(rules: &[&Rule], stack: &Stack, key: Key, scale: &[Version]) -> Vec<Span> {
    let mut stack = stack.clone();
    let mut passes = |value: &Version| {
        stack.set(key, value.clone());
        rules.iter().all(|rule| rule.verdict(&stack) != Verdict::Broken)
    };
    let marked: Vec<(usize, bool)> = scale.iter().map(&mut passes).enumerate().collect();
    let runs = marked.chunk_by(|a, b| a.1 == b.1).filter_map(|run| Some((*run.first()?, *run.last()?)));
    let end = |inside: usize, outside: Option<usize>| Some(shortest(scale.get(inside)?, scale.get(outside?)?));
    // Nothing is known of releases before the first, so a component's spans have a start.
    let oldest = || key.component().and(scale.first()).map(|version| version.truncated(2));
    let passing = runs.filter(|((_, passes), _)| *passes).map(|((first, _), (last, _))| (first, last));
    let from = |first: usize| end(first, first.checked_sub(1)).or_else(oldest);
    passing.map(|(first, last)| Span { from: from(first), to: end(last, Some(last + 1)) }).collect()
}

/// Shortens the end of a span to its series, unless the next version outside the span is in that series too.
fn shortest(inside: &Version, outside: &Version) -> Version {
    let series = inside.truncated(2);
    if outside.starts_with(&series) { inside.clone() } else { series }
}
