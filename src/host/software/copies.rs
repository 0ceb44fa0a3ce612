//! Finds every copy of one library and the copy that loads. This is what `gpuenv why` prints.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::library::{sonames, stem};
use super::model::Library;
use super::prefixes;
use super::python::Environment;
use super::scanner::{Scanner, distinct, file_name};
use crate::host::loader::{Candidate, Chain, ElfError, LoadError, LoadStatus, SearchRule};
use crate::host::{self, Problem, Root, Scope, Topic};
use crate::stack::document::Format;
use crate::stack::{ErrorCode, Result, Version};

#[derive(Debug, Serialize, JsonSchema)]
pub struct Explanation {
    pub format: Format,
    /// Always `why`.
    pub kind: &'static str,
    /// The name that is searched for.
    pub library: String,
    pub program: Option<PathBuf>,
    /// The file that needs the library, then the files that load that file. Empty if the program is not linked with it.
    pub needed_by: Vec<PathBuf>,
    /// The copy that loads.
    pub loads: Option<PathBuf>,
    /// The copies in the loader's search order, then the copies that it does not search.
    pub copies: Vec<LibraryCopy>,
    /// Set if the loader finds a copy, but one of its own dependencies fails to load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_error: Option<LoadError>,
    /// The paths that could not be read, and may hold further copies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<Problem>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct LibraryCopy {
    pub path: PathBuf,
    /// The path with all links resolved.
    pub real: PathBuf,
    pub version: Option<Version>,
    pub outcome: Outcome,
    pub rule: Option<SearchRule>,
    /// The file whose `DT_RPATH` or `DT_RUNPATH` leads to it.
    pub through: Option<PathBuf>,
    pub stub: bool,
    pub compat: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Loads,
    /// The loader picks this copy and fails to load it.
    Damaged,
    /// The loader finds another copy first.
    Shadowed,
    /// It is for another machine or word size.
    Foreign,
    Unreadable,
    /// The loader does not search its directory.
    NotSearched,
}

/// `library` is a file name, or a short form such as `nccl`.
pub fn explain(root: &Root, scope: &Scope, library: &str, program: Option<&Path>) -> Result<Explanation> {
    let root = &root.about(Topic::Software);
    let variables = host::variables(root, scope);
    let scanner = Scanner::new(root, scope, &variables);
    let start: Chain = program.map(|program| start(&scanner, program)).transpose()?.unwrap_or_default();
    let short = (!library.contains(".so")).then(|| format!("lib{}", library.strip_prefix("lib").unwrap_or(library)));
    let is_wanted =
        |name: &str| short.as_deref().map_or(file_name(name.as_ref()) == library, |short| is_short_for(short, name));
    let needed = scanner.loader.first_to_need(start.clone(), is_wanted);
    let needed_by = needed.iter().flat_map(|(chain, _)| chain).map(|object| object.path.clone()).collect();
    let dirs = dirs(&scanner);
    let soname = || short.and_then(|short| soname_for(&scanner, &dirs, &short)).unwrap_or_else(|| library.to_owned());
    let (chain, name) = needed.unwrap_or_else(|| (start.clone(), soname()));
    let copies = copies(&scanner, &dirs, &name, &chain);
    let found = copies.iter().find(|copy| copy.outcome == Outcome::Loads).map(|copy| copy.path.clone());
    // With a program, its other libraries may already have loaded this one's dependencies, so those are not checked.
    let load_error =
        found.as_ref().filter(|_| start.is_empty()).and_then(|path| scanner.loader.check(path, &[], &[]).err());
    let topics = [Topic::Variables, Topic::Libraries, Topic::Software, Topic::OtherCopies];
    let matters = |problem: &Problem| problem.hides_any(&topics) && problem.can_hide(&[&name]);
    Ok(Explanation {
        unreadable: root.problems().into_iter().filter(matters).collect(),
        format: Format,
        kind: "why",
        program: start.first().map(|program| program.path.clone()),
        loads: found.filter(|_| load_error.is_none()),
        load_error,
        library: name,
        needed_by,
        copies,
    })
}

fn start(scanner: &Scanner, program: &Path) -> Result<Chain> {
    let is_name = program.components().count() == 1 && !scanner.root.exists(program);
    let path =
        program.to_str().filter(|_| is_name).and_then(|name| scanner.which(name)).unwrap_or_else(|| program.to_owned());
    let refuse = |cause: &str| ErrorCode::BadProgram.error(format!("{} {cause}", path.display()));
    let root = scanner.root.unrecorded();
    if let (None, Some(problem)) = (root.open(&path), root.problems().first()) {
        return Err(refuse(&format!("cannot be read: {problem}")).hint(problem.advice()));
    }
    scanner.loader.program(&path).map(|program| vec![program]).map_err(|refusal| match refusal {
        ElfError::Unreadable => refuse("does not exist")
            .hint("--for takes a program or a library; with --root, by its path inside that directory"),
        ElfError::Foreign => {
            refuse("is for another kind of machine").hint("give a 64-bit program that can run on this system")
        }
        ElfError::Damaged => refuse("is not a whole ELF file").hint(
            "for a script, give the library that does the work, such as torch/lib/libtorch_cuda.so, or its interpreter",
        ),
    })
}

/// `libnvshmem` stands for `libnvshmem_host.so.3`.
fn is_short_for(short: &str, name: &str) -> bool {
    stem(name).trim_end_matches("_host").eq_ignore_ascii_case(short.trim_end_matches("_host"))
}

/// The soname that a short form stands for here: one that would load, or else any.
fn soname_for(scanner: &Scanner, dirs: &[PathBuf], short: &str) -> Option<String> {
    let cached = scanner.loader.cache_entries("lib").map(|(name, _)| name);
    let known = sonames().chain(cached).map(str::to_owned);
    let listed = dirs.iter().flat_map(|dir| scanner.root.list(dir));
    let names = distinct(known.chain(listed).filter(|name| name.contains(".so.") && is_short_for(short, name)));
    let loading = names.iter().find(|name| scanner.loader.find(name).is_some());
    loading.or_else(|| names.iter().find(|name| scanner.first_in(dirs, name).is_some())).or(names.first()).cloned()
}

/// The directories that hold libraries, whether or not the loader looks there.
fn dirs(scanner: &Scanner) -> Vec<PathBuf> {
    let python = Environment::find(scanner);
    let prefixes = prefixes::all(scanner, &python, std::iter::empty());
    let of_prefixes = prefixes.iter().flat_map(|prefix| {
        let stubs = prefix.lib.iter().map(|lib| lib.join("stubs"));
        prefix.lib.iter().cloned().chain(stubs).chain([prefix.path.join("compat")])
    });
    let dirs = of_prefixes.chain(python.library_dirs(scanner)).chain(host::node::separate_driver_dir(scanner.root));
    distinct(dirs.filter(|dir| scanner.root.exists(dir)))
}

fn copies(scanner: &Scanner, dirs: &[PathBuf], name: &str, chain: &Chain) -> Vec<LibraryCopy> {
    let mut has_ended = false;
    let searched = scanner.loader.candidates(name, chain).map(|found| {
        let outcome = match found.fit {
            LoadStatus::Foreign => Outcome::Foreign,
            LoadStatus::Unreadable => Outcome::Unreadable,
            _ if has_ended => Outcome::Shadowed,
            LoadStatus::Loads => Outcome::Loads,
            LoadStatus::Damaged => Outcome::Damaged,
        };
        has_ended |= found.ends_the_search();
        copy(scanner, &found.path, outcome, Some(&found))
    });
    let name = file_name(name.as_ref());
    let cached =
        scanner.loader.cache_entries(name).filter(|(cached, _)| *cached == name).map(|(_, path)| path.to_owned());
    // A stub has only the name that the linker looks for.
    let in_dir = |dir: &PathBuf| match dir.join(name) {
        path if dir.ends_with("stubs") && !scanner.root.exists(&path) => dir.join(format!("{}.so", stem(name))),
        path => path,
    };
    let others = cached.chain(dirs.iter().map(in_dir)).filter(|path| scanner.root.exists(path));
    let others = others.map(|path| copy(scanner, &path, Outcome::NotSearched, None));
    searched.chain(others).unique_by(|copy| copy.real.clone()).collect()
}

fn copy(scanner: &Scanner, path: &Path, outcome: Outcome, found: Option<&Candidate>) -> LibraryCopy {
    let Library { path, real, version, stub, compat, .. } = Library::read(scanner, path);
    let version = version.or_else(|| super::python::version_of_wheel_holding(scanner, &real));
    let (rule, through) = (found.map(|found| found.rule), found.and_then(|found| found.through.clone()));
    LibraryCopy { path, real, version, outcome, rule, through, stub, compat }
}
