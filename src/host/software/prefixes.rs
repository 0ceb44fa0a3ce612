//! Lists the prefixes in which a component could be installed.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::library::stem;
use super::model::DEFAULT_LINK;
use super::python::Environment;
use super::scanner::{Scanner, dir_of, distinct, file_name};
use crate::host::{Root, Topic};
use crate::stack::{Component, RECEIPT};

/// A directory in one of the [`TREES`] is searched if its path has a component's name or one of these words.
const EXTRA_WORDS: [&str; 3] = ["gdr", "hpcx", "conda"];
/// The trees that are walked, and how deep.
const TREES: [(&str, usize); 4] = [("/usr/local", 2), ("/opt", 4), ("/usr/mpi", 2), ("/usr/lib64/mpi", 2)];
/// How many directories are listed in one tree at most, since it may be a large share on a slow network.
const LISTING_LIMIT: usize = 200;
const HPC_SDK: &str = "/opt/nvidia/hpc_sdk";
const HPC_SDK_PARTS: [&str; 6] = [
    "cuda/[0-9]*",
    "comm_libs/[0-9]*/n[cv]*",
    "comm_libs/[0-9]*/hpcx/*/ompi",
    "comm_libs/[0-9]*/hpcx/*/ucx",
    "comm_libs/[0-9]*/openmpi4/*",
    "comm_libs/openmpi/*",
];

/// An installation prefix, with the subdirectories that it has.
#[derive(Clone, Debug, Default)]
pub struct Prefix {
    /// Links in this path are resolved. Links below it are not.
    pub path: PathBuf,
    pub bin: Vec<PathBuf>,
    pub include: Vec<PathBuf>,
    pub lib: Vec<PathBuf>,
    /// It holds other software too, as `/usr` and a conda prefix do.
    pub shared: bool,
    pub in_store: bool,
    /// Set where these are a distribution's directories for a single component.
    pub only: Option<Component>,
}

/// The prefixes that a variable or a search path points to come first.
pub fn all<'a>(scanner: &Scanner, python: &Environment, loaded: impl Iterator<Item = &'a Path>) -> Vec<Prefix> {
    let definitions = Component::all().map(Component::definition);
    let homes =
        definitions.clone().flat_map(|one| one.homes()).filter_map(|name| scanner.variable(name)).map(PathBuf::from);
    let programs = ["nvcc", "mpicc", "mpirun"].iter().filter_map(|name| scanner.root.resolve(scanner.which(name)?));
    let files = programs.chain(loaded.map(Path::to_owned)).map(|file| dir_of(&file).to_owned());
    let cached = distinct(definitions.flat_map(|one| one.sonames()).map(|name| format!("{}.", stem(name))));
    let cached =
        cached.iter().flat_map(|name| scanner.loader.cache_entries(name)).map(|(_, path)| dir_of(path).to_owned());
    let dirs = scanner.path.iter().chain(scanner.loader.library_path()).cloned().chain(files).chain(cached);
    let trees = scanner.root.about(Topic::OtherCopies);
    let prefixes = homes
        .chain(distinct(dirs))
        .chain(python.prefixes.iter().cloned())
        .chain([DEFAULT_LINK, "/usr/local", "/usr"].map(PathBuf::from))
        .chain(python.wheel_dirs(scanner))
        .chain(scanner.scope.store_prefixes.iter().cloned())
        .chain(["/usr/lib64/openmpi", "/usr/lib64/mpich"].map(PathBuf::from))
        .chain(TREES.iter().flat_map(|(tree, depth)| walk(&trees, Path::new(tree), *depth)))
        .chain(hpc_sdk(&trees));
    let prefixes = distinct(prefixes.filter(|path| path.is_absolute()).map(|path| prefix_of(&path).to_owned()));
    let prefixes = distinct(prefixes.iter().filter_map(|prefix| scanner.root.resolve(prefix)));
    // The conda environment inside a store package is not a copy of its own.
    let is_inner = |prefix: &Path| prefix.ends_with(".conda") && scanner.root.exists(prefix.with_file_name(RECEIPT));
    let mut found: Vec<Prefix> =
        prefixes.iter().filter(|prefix| !is_inner(prefix)).map(|prefix| Prefix::at(scanner, prefix)).collect();
    // These list more directories than the plain /usr does, so they are searched first.
    let system = found.iter().position(|prefix| prefix.path == Path::new("/usr")).unwrap_or(0);
    found.splice(system..system, packaged(scanner));
    found
}

/// The prefix that a directory of programs or libraries belongs to, or the directory itself.
pub fn prefix_of(dir: &Path) -> &Path {
    // The distributions' packages keep parts of themselves in directories of their own.
    let is_packaged = |part: &str| part.ends_with("-linux-gnu") || matches!(part, "nvshmem" | "nvidia-cuda-toolkit");
    let in_system = ["/usr/lib", "/usr/lib64", "/lib", "/lib64"].iter().find_map(|top| dir.strip_prefix(top).ok());
    if in_system.and_then(|rest| rest.iter().next()?.to_str()).is_some_and(is_packaged) {
        return Path::new("/usr");
    }
    let is_subdir = file_name(dir) == "stubs" || file_name(dir).ends_with("-linux-gnu");
    let part = if is_subdir { dir_of(dir) } else { dir };
    let prefix = if matches!(file_name(part), "bin" | "sbin" | "lib" | "lib64") { dir_of(part) } else { dir };
    let prefix = if dir_of(prefix).ends_with("targets") { dir_of(dir_of(prefix)) } else { prefix };
    if prefix == Path::new("/") { Path::new("/usr") } else { prefix }
}

impl Prefix {
    fn at(scanner: &Scanner, prefix: &Path) -> Self {
        let (root, machine) = (scanner.root, scanner.loader.system.machine);
        let names = root.list(prefix);
        let has = |name: &str| names.iter().any(|one| one == name);
        let own = |name: &str| has(name).then(|| prefix.join(name));
        let targets = own("targets").map(|targets| root.glob(targets, "*-linux")).unwrap_or_default();
        // An x86 toolkit may hold the libraries for cross builds too.
        let targets = targets.iter().filter(|target| target.ends_with("x86_64-linux") == (machine.name == "x86_64"));
        let with_targets = |parts: &[&str], part: &str| {
            let multiarch = own(part).map(|dir| dir.join(machine.triple)).filter(|dir| root.exists(dir));
            let parts = parts.iter().filter_map(|part| own(part));
            multiarch.into_iter().chain(parts).chain(targets.clone().map(|target| target.join(part))).collect()
        };
        let is_system = [Path::new("/usr"), Path::new("/usr/local")].contains(&prefix) || prefix.ends_with(".local");
        let mut dirs = Self {
            path: prefix.to_owned(),
            bin: own("bin").into_iter().collect(),
            include: with_targets(&["include"], "include"),
            lib: with_targets(&["lib64", "lib"], "lib"),
            shared: !has(RECEIPT) && (is_system || has("conda-meta") || has("pyvenv.cfg")),
            in_store: has(RECEIPT),
            only: None,
        };
        if dir_of(prefix) == Path::new("/usr/lib64") {
            dirs.include.push(format!("/usr/include/{}-{}", file_name(prefix), machine.name).into());
        }
        // A plain directory of libraries, or the build directory of the benchmarks.
        if dirs.lib.is_empty() && names.iter().any(|name| name.contains(".so.")) {
            dirs.lib.push(prefix.to_owned());
        }
        dirs.bin.extend(own("build").or_else(|| has("all_reduce_perf").then(|| prefix.to_owned())));
        dirs
    }
}

/// The distributions' packages that keep their files apart, so that several can be installed at once.
fn packaged(scanner: &Scanner) -> Vec<Prefix> {
    let system = &scanner.loader.system;
    let lib = Path::new("/usr").join(&system.lib);
    let only_for = |component, include: PathBuf, lib: Vec<PathBuf>| {
        let (path, bin) = ("/usr".into(), vec!["/usr/bin".into()]);
        Prefix { path, bin, include: vec![include], lib, shared: true, in_store: false, only: Some(component) }
    };
    let mut found = Vec::new();
    if system.lib.contains('/') {
        let (openmpi, mpich) = (lib.join("openmpi"), format!("/usr/include/{}/mpich", system.machine.triple));
        found.push(only_for(Component::OPENMPI, openmpi.join("include"), vec![openmpi.join("lib"), lib.clone()]));
        found.push(only_for(Component::MPICH, mpich.into(), vec![lib.clone()]));
    }
    for cuda in scanner.root.list(lib.join("nvshmem")) {
        let include = format!("/usr/include/nvshmem_{cuda}").into();
        found.push(only_for(Component::NVSHMEM, include, vec![lib.join("nvshmem").join(cuda)]));
    }
    found
}

/// The prefixes in a tree such as `/opt/apps/cuda/12.4`, nearest the top first.
fn walk(root: &Root, tree: &Path, depth: usize) -> Vec<PathBuf> {
    let detectable = Component::all().filter(|component| component.definition().is_detectable());
    let words: Vec<&str> = detectable.map(Component::role).chain(EXTRA_WORDS).collect();
    let is_promising = |path: &Path| {
        let path = path.to_string_lossy().to_lowercase();
        words.iter().any(|word| path.contains(word))
    };
    let (mut pending, mut found) = (VecDeque::from([(tree.to_owned(), 0)]), Vec::new());
    for _ in 0..LISTING_LIMIT {
        let Some((dir, level)) = pending.pop_front() else { break };
        let names = root.list(&dir);
        if level > 0 && names.iter().any(|name| matches!(name.as_str(), "bin" | "lib" | "lib64" | "targets" | "build"))
        {
            found.extend(is_promising(&dir).then_some(dir));
            continue;
        }
        let below = names.iter().filter(|name| level < depth && !name.starts_with('.')).map(|name| dir.join(name));
        for child in below.filter(|child| child != Path::new(HPC_SDK)) {
            // Only /opt is searched below directories with unrelated names, such as /opt/apps.
            if is_promising(&child) {
                pending.push_front((child, level + 1));
            } else if tree == Path::new("/opt") && level + 1 < depth {
                pending.push_back((child, level + 1));
            }
        }
    }
    found.sort();
    found
}

fn hpc_sdk(root: &Root) -> Vec<PathBuf> {
    let releases = root.glob(HPC_SDK, "Linux_*/*.*");
    releases.iter().flat_map(|release| HPC_SDK_PARTS.iter().flat_map(move |part| root.glob(release, part))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_prefix_of_a_directory() {
        for (dir, prefix) in [
            ("/usr/local/cuda/bin", "/usr/local/cuda"),
            ("/usr/local/cuda/lib64/stubs", "/usr/local/cuda"),
            ("/opt/conda/targets/sbsa-linux/lib", "/opt/conda"),
            ("/opt/conda/targets/x86_64-linux", "/opt/conda"),
            ("/lib/x86_64-linux-gnu", "/usr"),
            ("/usr/lib/x86_64-linux-gnu/openmpi/lib", "/usr"),
            ("/usr/lib/x86_64-linux-gnu/openmpi", "/usr"),
            ("/usr/lib/x86_64-linux-gnu/nvshmem/12", "/usr"),
            ("/usr/lib/nvidia-cuda-toolkit/bin", "/usr"),
            ("/usr/lib/python3/dist-packages/nvidia/nccl/lib", "/usr/lib/python3/dist-packages/nvidia/nccl"),
            ("/usr/lib64", "/usr"),
            ("/usr/lib64/openmpi/bin", "/usr/lib64/openmpi"),
            ("/usr/lib64/openmpi", "/usr/lib64/openmpi"),
            ("/var/lib/nccl", "/var/lib/nccl"),
            ("/opt/nccl", "/opt/nccl"),
        ] {
            assert_eq!(prefix_of(Path::new(dir)), Path::new(prefix), "{dir}");
        }
    }
}
