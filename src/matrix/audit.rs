//! Holds the built-in matrix to its promises. Each check is also shown to catch a planted fault.

use std::collections::BTreeSet;
use std::fs;

use super::{Matrix, Strength, Verdict};
use crate::stack::document::Document;
use crate::stack::{Component, FindingId, Key, Stack};

fn built_in() -> Matrix {
    Matrix::load(&[]).unwrap()
}

fn built_in_with(entries: &str) -> Matrix {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("site.toml"), format!("format = 1\n{entries}")).unwrap();
    Matrix::load(&[dir.path().to_owned()]).unwrap()
}

fn with_rule(conditions: &str, cite: &str) -> Matrix {
    let fields = "name = 'planted'\nfinding = 'a.b'\nstrength = 'required'\nsummary = 's'";
    built_in_with(&format!("[[rule]]\n{fields}\n{conditions}\ncite = '{cite}'"))
}

/// A rule's source is a page or a named artifact. Hearsay may back a caution or a suggestion, and says what it is.
fn unsourced(matrix: &Matrix) -> Vec<&str> {
    let is_sourced = |cite: &str, strength| {
        let can_be_opened = cite.starts_with("https://") || cite.contains(" wheel ") || cite.contains(" image ");
        can_be_opened || (strength < Strength::Required && cite.contains("setup guide"))
    };
    matrix.rules.iter().filter(|rule| !is_sourced(&rule.cite, rule.strength)).map(|rule| rule.name.as_str()).collect()
}

fn unknown_references(matrix: &Matrix) -> Vec<String> {
    let by_rules = matrix.rules.iter().flat_map(|rule| {
        let keys = rule.keys().collect::<BTreeSet<Key>>().into_iter();
        keys.flat_map(move |key| rule.bounds(key).map(move |bound| (key, bound)))
    });
    let releases = Component::all().flat_map(|component| matrix.releases(component));
    let by_releases = releases.filter_map(|release| Some((Key::DRIVER, release.paired_driver.as_ref()?)));
    let unknown = by_rules.chain(by_releases).filter(|(key, version)| {
        key.releases_of().is_some_and(|component| {
            let is_of_branch = |known| component == Component::DRIVER && version.starts_with(known);
            !matrix.releases(component).any(|one| one.version.starts_with(version) || is_of_branch(&one.version))
        })
    });
    unknown.map(|(key, version)| format!("{key} {version}")).collect()
}

#[test]
fn every_rule_has_a_source() {
    assert_eq!(unsourced(&built_in()), [""; 0]);
    assert_eq!(unsourced(&with_rule("when = { cuda = '12' }", "a setup guide")), ["planted"]);
}

#[test]
fn nothing_refers_to_an_unknown_release() {
    assert_eq!(unknown_references(&built_in()), [""; 0]);
    let planted = with_rule("when = { cuda = '12.7' }\nneed = { driver = '>=536', nccl-cuda = '14' }", "x");
    assert_eq!(unknown_references(&planted), ["driver 536", "cuda 12.7", "nccl-cuda 14"]);
}

#[test]
fn no_built_in_entry_replaces_another() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/matrix")).unwrap().map(|file| file.unwrap().path());
    let files = files.filter(|path| path.extension().is_some_and(|end| end == "toml"));
    let parts: Vec<Matrix> =
        files.map(|path| Matrix::from_documents(&[Document::read(&path).unwrap()]).unwrap()).collect();
    let whole = built_in();
    assert_eq!(parts.iter().map(|part| part.rules.len()).sum::<usize>(), whole.rules.len());
    assert_eq!(parts.iter().map(|part| part.gpus.len()).sum::<usize>(), whole.gpus.len());
    let mut ids = BTreeSet::new();
    assert_eq!(whole.gpus.iter().flat_map(|model| &model.pci).find(|id| !ids.insert(*id)), None);
}

/// A toolkit that is added without these rules would pass with any driver and compiler.
#[test]
fn every_toolkit_has_a_driver_floor_and_compiler_ceilings() {
    let matrix = built_in();
    for release in matrix.releases(Component::CUDA) {
        for (key, value) in [(Key::DRIVER, "418"), (Key::Gcc, "99"), (Key::Clang, "99")] {
            let mut stack = Stack::default();
            stack.set(Key::CUDA, release.version.clone());
            stack.set(key, value.parse().ok());
            let fails = matrix.rules.iter().filter(|rule| rule.strength == Strength::Required);
            assert_eq!(fails.filter(|rule| rule.verdict(&stack) == Verdict::Broken).count(), 1, "{stack:?}");
        }
    }
}

/// A gap between two rules would let every driver pass on that kernel, and an overlap would warn twice.
#[test]
fn one_rule_covers_the_drivers_module_on_each_kernel_from_the_first_that_broke_it() {
    let matrix = built_in();
    for (major, minor) in (3..=19).map(|minor| (6, minor)).chain((0..=9).map(|minor| (7, minor))) {
        let mut stack = Stack::default();
        stack.set(Key::DRIVER, "515.43.04".parse().ok());
        stack.set(Key::Kernel, format!("{major}.{minor}.1").parse().ok());
        stack.set_word(Key::DriverSource, "stock");
        let raised: Vec<_> = matrix.violations(&stack, &[]).iter().map(|one| one.rule.finding).collect();
        assert_eq!(raised, [FindingId::DriverKernel], "{major}.{minor}");
    }
}

#[test]
fn a_toolkit_gets_the_ptx_warning_on_just_the_branches_below_its_minor() {
    let matrix = built_in();
    for cuda in matrix.releases(Component::CUDA) {
        for driver in matrix.releases(Component::DRIVER) {
            let mut stack = Stack::default();
            stack.set(Key::CUDA, cuda.version.clone());
            stack.set(Key::DRIVER, driver.version.clone());
            let ceiling = driver.cuda.as_ref().unwrap();
            let wanted = match cuda.version.truncated(2) {
                toolkit if toolkit <= *ceiling => None,
                toolkit if toolkit.major() == ceiling.major() => Some(FindingId::CudaPtx),
                _ => Some(FindingId::CudaDriverTooOld),
            };
            let raised: Vec<_> = matrix.violations(&stack, &[]).iter().map(|one| one.rule.finding).collect();
            assert_eq!(raised, Vec::from_iter(wanted), "CUDA {} on {}", cuda.version, driver.version);
        }
    }
}

#[test]
fn names_as_the_driver_prints_them_give_the_right_gpu() {
    let matrix = built_in();
    for (name, wanted) in [
        ("Tesla V100S-PCIE-32GB", "7.0 datacenter"),
        ("v100", "7.0 datacenter"),
        ("Tesla K40m", "3.5 datacenter"),
        ("NVIDIA A100-SXM4-80GB", "8.0 datacenter"),
        ("NVIDIA A10", "8.6 datacenter"),
        ("NVIDIA GH200 480GB", "9.0 datacenter"),
        ("Quadro RTX 6000", "7.5 workstation"),
        ("NVIDIA RTX A6000", "8.6 workstation"),
        ("NVIDIA RTX 6000 Ada Generation", "8.9 workstation"),
        ("NVIDIA RTX PRO 6000 Blackwell Workstation Edition", "12.0 workstation"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "12.0 datacenter"),
        ("GeForce GTX TITAN X", "5.2 consumer"),
        ("TITAN X (Pascal)", "6.1 consumer"),
        ("rtx4090", "8.9 consumer"),
        ("Jetson Orin Nano", "8.7 embedded"),
    ] {
        let kind = matrix.typed_gpu(name).unwrap();
        assert_eq!(format!("{} {}", kind.capability.unwrap(), kind.class.unwrap()), wanted, "{name}");
    }
}

#[test]
fn the_judge_says_which_versions_are_newer_than_the_matrix() {
    let mut stack = Stack::default();
    stack.set(Key::DRIVER, "620.70.06".parse().ok());
    stack.set(Key::CUDA, "99.0".parse().ok());
    let findings = built_in().judge(&stack, &[]);
    let not_known = findings.iter().filter(|finding| finding.id == FindingId::StackRelease);
    assert_eq!(not_known.map(|finding| finding.subject.as_str()).collect::<Vec<_>>(), ["cuda"]);
}
