//! Holds the symbol check against the real loader, and the device code against cuobjdump, on every ELF file of the
//! directory that `GPUENV_TEST_BINARIES` names. `.ci/run` sets it to a real PyTorch environment.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;
use rayon::prelude::*;
use regex::regex;

use super::{Elf, Linker, LoadError, LoadStatus, Loader, Process, Visibility, fatbin};
use crate::host::{Root, Variables};

fn libraries() -> Vec<PathBuf> {
    let dir = std::env::var("GPUENV_TEST_BINARIES").expect("GPUENV_TEST_BINARIES names a directory");
    let files = walkdir::WalkDir::new(dir).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let files = files.map(|entry| entry.into_path()).filter(|path| path.to_string_lossy().contains(".so"));
    let loader = Loader::of_process(&Root::live(), &Variables::new(), None);
    let files = files.filter(|path| loader.fit(path) == LoadStatus::Loads).collect_vec();
    assert!(files.len() > 100, "only {} libraries were found", files.len());
    files
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

/// The missing libraries if there are any, else whether a version is missing, else each file's count of missing symbols.
#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Libraries(BTreeSet<String>),
    Version,
    Symbols(BTreeMap<String, usize>),
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap().to_string_lossy().into_owned()
}

fn of_real_loader(file: &Path, library_path: &str) -> Verdict {
    let said = output_of(Command::new("ldd").arg("-r").arg(file).env("LD_LIBRARY_PATH", library_path));
    let missing: BTreeSet<_> =
        regex!(r"(\S+) => not found").captures_iter(&said).map(|one| one[1].to_owned()).collect();
    let undefined = regex!(r"undefined symbol: ([^\s,]+).*\((.*)\)").captures_iter(&said);
    // Python's own symbols come from the interpreter, and there is none here.
    let undefined = undefined.filter(|one| !one[1].trim_start_matches('_').starts_with("Py"));
    let undefined = undefined.map(|one| (one[1].to_owned(), name_of(Path::new(&one[2])))).unique();
    match () {
        () if !missing.is_empty() => Verdict::Libraries(missing),
        () if regex!("version `.*' not found").is_match(&said) => Verdict::Version,
        () => Verdict::Symbols(undefined.map(|(_, file)| file).counts().into_iter().collect()),
    }
}

fn of_model(linker: &Linker, file: &Path) -> Verdict {
    let (mut missing, mut undefined) = (BTreeSet::new(), BTreeMap::new());
    for error in Process::new(linker).open(file, Visibility::Local, &|_| None).err().unwrap_or_default() {
        match error {
            LoadError::NotFound { name, .. } => drop(missing.insert(name)),
            LoadError::Version { .. } => return Verdict::Version,
            LoadError::Symbols { needed_by, count, .. } => *undefined.entry(name_of(&needed_by)).or_default() += count,
            other => panic!("{other}"),
        }
    }
    if missing.is_empty() { Verdict::Symbols(undefined) } else { Verdict::Libraries(missing) }
}

#[test]
#[ignore = "needs a real environment"]
fn symbols_agree_with_the_real_loader() {
    let files = libraries();
    // With every directory of libraries on the path, the files that Python would preload for reach their symbols too.
    let dirs = files.iter().filter(|file| name_of(file).starts_with("lib")).filter_map(|file| file.parent()?.to_str());
    for library_path in [String::new(), dirs.unique().join(":")] {
        let variables = Variables::from([("LD_LIBRARY_PATH".to_owned(), library_path.clone())]);
        let loader = Loader::of_process(&Root::live(), &variables, None);
        let linker = Linker::new(&loader);
        let both = files.par_iter().map(|file| (file, of_model(&linker, file), of_real_loader(file, &library_path)));
        let both: Vec<_> = both.collect();
        let failing = both.iter().filter(|(_, _, real)| *real != Verdict::Symbols(BTreeMap::new())).count();
        println!("{} files, of which the real loader refuses {failing}", both.len());
        assert_eq!(both.iter().filter(|(_, model, real)| model != real).collect_vec(), Vec::<&_>::new());
    }
}

#[test]
#[ignore = "needs a real environment and cuobjdump"]
fn device_code_agrees_with_cuobjdump() {
    let of_cuobjdump = |file: &Path| -> BTreeSet<String> {
        let listed = output_of(Command::new("cuobjdump").args(["-lelf", "-lptx"]).arg(file));
        let entries = regex!(r"(?m)^(ELF|PTX) file.*\.sm_([0-9]+a?)\.\w+$").captures_iter(&listed);
        entries.map(|one| format!("{}_{}", if &one[1] == "PTX" { "compute" } else { "sm" }, &one[2])).collect()
    };
    let compare = |file: &PathBuf| {
        let elf = Elf::open(&Root::live(), file).unwrap();
        let [Some(section)] = elf.sections([".nv_fatbin"]) else { return None };
        let groups = fatbin::read(&elf, section).unwrap_or_else(|| panic!("{} counts as damaged", file.display()));
        // cuobjdump leaves the `f` out of the names that it lists. The tests of `doctor --for` cover that flag.
        let own = groups.iter().flat_map(|group| &group.targets).map(|target| target.to_string().replace('f', ""));
        let own: BTreeSet<String> = own.collect();
        Some((file.clone(), own, of_cuobjdump(file)))
    };
    let both: Vec<_> = libraries().par_iter().filter_map(compare).collect();
    println!("{} files have device code", both.len());
    assert!(both.len() > 5);
    assert_eq!(both.iter().filter(|(_, own, real)| own != real).collect_vec(), Vec::<&_>::new());
}
