//! Searches each prefix for the files that a component's definition names, and reads the version of each copy.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::install_dirs::{Detected, InstallDirs, has_cuda_transport, in_pkgconfig};
use super::model::Install;
use super::prefixes::{Prefix, prefix_of};
use super::scanner::{Scanner, dir_of, file_name};
use super::{cuda, mpi, nvshmem, python};
use crate::host::loader::LoadStatus;
use crate::host::node::Node;
use crate::host::{Problem, ProblemKind, Topic};
use crate::stack::{Component, Definition, RECEIPT, Version};

/// Whether a copy of `component`, or a part of one, may be behind a path that could not be read.
pub fn may_hide(problem: &Problem, component: Component) -> bool {
    let definition = component.definition();
    let names: Vec<&str> = match component {
        Component::DRIVER => vec!["libcuda", "libnvidia-ml"],
        Component::RDMA_CORE | Component::OFED | Component::DOCA_OFED => vec!["libibverbs"],
        _ => definition.libraries.iter().chain(&definition.headers).map(String::as_str).collect(),
    };
    let mut topics = vec![Topic::Variables, Topic::Libraries];
    topics.extend(definition.is_detectable().then_some(Topic::Software));
    // Most unreadable directories in /opt belong to other software, so only those named after the component count.
    let is_named = problem.path.to_string_lossy().to_lowercase().contains(component.role());
    let is_likely = problem.hides_any(&[Topic::OtherCopies]) && (is_named || problem.path == Path::new("/opt"));
    let ended_the_search = problem.trouble == ProblemKind::Hung && problem.hides_any(&[Topic::Software]);
    is_likely || ended_the_search || (problem.hides_any(&topics) && problem.can_hide(&names))
}

/// Returns the copies whose version is known, and the prefixes of the others.
pub fn find(scanner: &Scanner, prefixes: &[Prefix], node: &Node) -> (Vec<Install>, Vec<(Component, PathBuf)>) {
    let (mut installs, mut unversioned) = (Vec::<Install>::new(), Vec::new());
    let mut packaged = Vec::new();
    for prefix in prefixes {
        let first = installs.len();
        for component in Component::all().filter(|component| prefix.only.is_none_or(|only| only == *component)) {
            if prefix.only.is_none() && packaged.contains(&(component, &prefix.path)) {
                continue;
            }
            let Some(mut dirs) = find_dirs(scanner, prefix, component) else { continue };
            let Some(detected) = read(scanner, component, &mut dirs) else { continue };
            // Opening a header records a problem if it can't be read, which would stop every build.
            for header in component.definition().headers.iter().filter_map(|name| scanner.first_in(&dirs.include, name))
            {
                scanner.root.open(header);
            }
            packaged.extend(prefix.only.map(|_| (component, &prefix.path)));
            match version(scanner, component, prefix, &detected, node) {
                Some(version) => installs.push(install(component, version, dirs, detected)),
                None => unversioned.push((component, prefix.path.clone())),
            }
        }
        // A prefix that has the libraries of two components counts as shared.
        let owners = installs.iter().skip(first).filter(|install| !install.lib.is_empty()).count();
        installs.iter_mut().skip(first).for_each(|install| install.shared |= owners > 1 && !prefix.in_store);
    }
    mark_homes(scanner, &mut installs);
    for Install { component, version, prefix, .. } in &installs {
        tracing::debug!("found {component} {version} in {}", prefix.display());
    }
    (installs, unversioned)
}

/// The directories of `prefix` that hold the component's files, or `None` if it has no copy for this machine.
fn find_dirs<'a>(scanner: &Scanner, prefix: &'a Prefix, component: Component) -> Option<InstallDirs<'a>> {
    let Definition { programs, headers, libraries, .. } = component.definition();
    let holding = |dirs: &[PathBuf], names: &[String]| {
        let holds = |dir: &&PathBuf| names.iter().any(|name| scanner.root.exists(dir.join(name)));
        dirs.iter().filter(holds).unique_by(|dir| scanner.real(dir)).cloned().collect_vec()
    };
    let (bin, lib) = (holding(&prefix.bin, programs), holding(&prefix.lib, libraries));
    let include = || holding(&prefix.include, headers);
    let is_there = match (libraries.is_empty(), programs.is_empty()) {
        // A toolkit may be installed without its runtime library.
        _ if component == Component::CUDA => !bin.is_empty() || !lib.is_empty(),
        (false, _) => !lib.is_empty(),
        (true, false) => !bin.is_empty(),
        (true, true) => !include().is_empty(),
    };
    let library = libraries.iter().find_map(|name| scanner.first_in(&lib, name));
    let is_foreign = library.as_ref().is_some_and(|library| scanner.loader.fit(library) == LoadStatus::Foreign);
    (is_there && !is_foreign).then(|| InstallDirs { prefix, include: include(), library, bin, lib })
}

/// `None` where the files turn out to be another component's.
fn read(scanner: &Scanner, component: Component, dirs: &mut InstallDirs) -> Option<Detected> {
    let definition = component.definition();
    let mut detected = match component {
        Component::CUDA => cuda::read(scanner, dirs),
        Component::OPENMPI | Component::MPICH => mpi::read(scanner, component, dirs)?,
        Component::NVSHMEM => nvshmem::read(scanner, dirs),
        _ => read_by_definition(scanner, definition, dirs),
    };
    if component == Component::UCX {
        // UCX looks for its transports beside its real file.
        let real = dirs.library.iter().map(|library| dir_of(&scanner.real(library)).to_owned());
        detected.cuda_aware = Some(has_cuda_transport(scanner, &dirs.lib.iter().cloned().chain(real).collect_vec()));
    }
    if definition.built_for_cuda && detected.built_for.is_none() {
        detected.built_for = cuda_of_package(scanner, definition, dirs);
    }
    Some(detected)
}

fn read_by_definition(scanner: &Scanner, definition: &Definition, dirs: &InstallDirs) -> Detected {
    let library = dirs.read_library(scanner);
    let in_pkgconfig = definition.pkg_config.as_ref().and_then(|name| in_pkgconfig(scanner, &dirs.lib, name));
    let macros = &definition.version_macros;
    let in_header = || definition.headers.iter().find_map(|name| dirs.header(scanner, name)?.version(macros));
    let in_wheel = || python::version_of_wheel_holding(scanner, dirs.library.as_ref()?);
    Detected {
        version: in_pkgconfig.or(library.version).or_else(in_header).or_else(in_wheel),
        built_for: library.built_for,
        complete: definition.headers.is_empty() || !dirs.include.is_empty(),
        ..Detected::default()
    }
}

/// The CUDA release in its receipt, in the name of its wheel, or in a distribution's directory such as `nvshmem/12`.
fn cuda_of_package(scanner: &Scanner, definition: &Definition, dirs: &InstallDirs) -> Option<Version> {
    match dirs.prefix {
        Prefix { in_store: true, .. } => in_receipt(scanner, dirs.prefix, "built_for"),
        Prefix { only: Some(_), .. } => file_name(dirs.lib.first()?).parse().ok(),
        Prefix { path: prefix, .. } => python::cuda_of_wheel(scanner, prefix, definition.wheel.as_ref()?),
    }
}

/// The version in the files wins. A receipt, a package record or the directory's name only fills in what they lack.
fn version(scanner: &Scanner, component: Component, prefix: &Prefix, found: &Detected, node: &Node) -> Option<Version> {
    match &found.version {
        Some(read) if read.fields().len() >= 3 || !prefix.in_store => Some(read.clone()),
        Some(read) => {
            in_receipt(scanner, prefix, "version").filter(|recorded| recorded.starts_with(read)).or(Some(read.clone()))
        }
        None if prefix.in_store => in_receipt(scanner, prefix, "version"),
        None if prefix.path == Path::new("/usr") => {
            let is_its =
                |name: &str| name.trim_start_matches("lib").trim_end_matches(char::is_numeric) == component.name();
            node.packages.iter().find(|package| is_its(&package.name))?.release()
        }
        None => in_conda(scanner, prefix, component).or_else(|| in_dir_name(&prefix.path, component)),
    }
}

fn in_receipt(scanner: &Scanner, prefix: &Prefix, field: &str) -> Option<Version> {
    let receipt: serde_json::Value = serde_json::from_str(&scanner.root.text(prefix.path.join(RECEIPT))?).ok()?;
    receipt.get(field)?.as_str()?.parse().ok()
}

fn in_conda(scanner: &Scanner, prefix: &Prefix, component: Component) -> Option<Version> {
    let records = scanner.root.list(prefix.path.join("conda-meta"));
    records.iter().find_map(|record| Version::leading(record.strip_prefix(component.name())?.strip_prefix('-')?))
}

/// Reads a name such as `nccl-tests-2.13.9` or `nccl-tests/2.13.9`.
fn in_dir_name(prefix: &Path, component: Component) -> Option<Version> {
    let (_, rest) = prefix.to_str()?.rsplit_once(component.name())?;
    Version::leading(rest.strip_prefix(['-', '/'])?).filter(|version| version.fields().len() > 1)
}

fn install(component: Component, version: Version, dirs: InstallDirs, detected: Detected) -> Install {
    Install {
        component,
        version,
        prefix: dirs.prefix.path.clone(),
        shared: dirs.prefix.shared,
        bin: dirs.bin,
        include: dirs.include,
        lib: dirs.lib,
        complete: detected.complete,
        active: false,
        in_store: dirs.prefix.in_store,
        built_for: detected.built_for,
        cuda_aware: detected.cuda_aware,
        maths_header: detected.maths_header,
        named_by: None,
    }
}

/// Marks the copy that a variable such as `NCCL_HOME` points to. For each role, the first such variable counts.
fn mark_homes(scanner: &Scanner, installs: &mut [Install]) {
    for component in Component::all() {
        let is_of_role = |one: &Install| one.component.role() == component.role();
        for name in component.definition().homes() {
            let prefix = scanner.variable(name).and_then(|home| scanner.root.resolve(prefix_of(home.as_ref())));
            let is_marked = installs.iter().any(|one| is_of_role(one) && one.named_by.is_some());
            let Some(prefix) = prefix.filter(|_| !is_marked) else { continue };
            let is_named = |one: &Install| one.prefix == prefix && one.component.definition().homes().contains(name);
            if let Some(install) = installs.iter_mut().find(|one| is_of_role(one) && is_named(one)) {
                install.named_by = Some(name.to_owned());
            }
        }
    }
}
