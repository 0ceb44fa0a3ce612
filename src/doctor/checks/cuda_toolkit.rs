//! Whether nvcc, `CUDA_HOME` and the runtime are one toolkit.

use std::path::Path;

use itertools::Itertools;

use crate::doctor::context::CheckContext;
use crate::doctor::libraries::{loads, put_first, quoted, series};
use crate::host::ProblemKind;
use crate::host::loader::SearchRule;
use crate::host::software::{Install, Library, Nvcc, Pointer};
use crate::stack::{Component, Finding, FindingId, Status, Version};

const LINK: FindingId = FindingId::CudaBrokenLink;
const MIXED: FindingId = FindingId::CudaMixed;

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let others = match &cx.software.cuda.nvcc {
        Some(nvcc) => Vec::from_iter(mixed(cx, nvcc)),
        None => ptx_without_nvcc(cx),
    };
    [broken_pointers(cx), others].concat()
}

/// Reports each broken path once. A variable that points to the broken /usr/local/cuda link is the same fault.
fn broken_pointers(cx: &CheckContext) -> Vec<Finding> {
    let link_first = cx.software.cuda.pointers.iter().sorted_by_key(|pointer| pointer.variable.is_some());
    // A toolkit whose version is unknown is not empty. The `unversioned` check reports it.
    let is_unversioned = cx.software.unversioned.iter().any(|(component, _)| *component == Component::CUDA);
    let is_empty = |pointer: &Pointer| pointer.variable.is_some() && pointer.version.is_none() && !is_unversioned;
    let broken = link_first.filter(|pointer| !pointer.exists || is_empty(pointer));
    broken.unique_by(|pointer| pointer.steps.last()).filter_map(|pointer| broken_pointer(cx, pointer)).collect()
}

fn broken_pointer(cx: &CheckContext, pointer: &Pointer) -> Option<Finding> {
    let path = pointer.steps.first()?.display();
    let (subject, name) = match &pointer.variable {
        Some(variable) => (variable.clone(), format!("{variable}={path}")),
        None => (path.to_string(), path.to_string()),
    };
    let (status, state, seen) = match pointer.exists {
        true => (Status::Warn, "holds no CUDA toolkit", "has no nvcc and no libcudart"),
        false => (Status::Fail, "leads nowhere", "does not exist"),
    };
    let toolkits = cx.software.all(Component::CUDA).filter(|install| pointer.variable.is_some() || !install.shared);
    // Builds look for nvcc below a variable's prefix.
    let toolkits = toolkits.filter(|install| pointer.variable.is_none() || !install.bin.is_empty());
    let best = toolkits.max_by_key(|install| (install.complete, install.active, &install.version));
    let fix = match (&pointer.variable, best) {
        (Some(variable), Some(toolkit)) => format!("export {variable}={}", quoted(&toolkit.prefix)),
        (Some(variable), None) => format!("unset {variable}, or get a toolkit: gpuenv install --cuda latest"),
        (None, Some(toolkit)) if pointer.steps.iter().any(|step| step.starts_with("/etc/alternatives")) => {
            format!("sudo update-alternatives --set cuda {}", quoted(&toolkit.prefix))
        }
        (None, Some(toolkit)) => format!("sudo ln -sfn {} {path}", quoted(&toolkit.prefix)),
        (None, None) => format!("sudo rm {path}"),
    };
    let evidence = format!("{} {seen}", pointer.steps.iter().map(|step| step.display()).join(" -> "));
    let finding = Finding::new(status, LINK, subject, format!("{name} {state}")).evidence(evidence).fix(fix);
    // A link loop is broken for every user, so the finding stands although the path could not be read.
    Some(match cx.unread_near(&pointer.steps) {
        Some(problem) if problem.trouble == ProblemKind::LinkLoop => finding.broken_file(&problem.path),
        unread => finding.rests_on(unread),
    })
}

/// Compares the rest of the environment with nvcc's toolkit.
fn mixed(cx: &CheckContext, nvcc: &Nvcc) -> Option<Finding> {
    let (prefix, version) = nvcc.toolkit.as_ref()?;
    let mut finding = home_differs(cx, prefix, version).or_else(|| {
        let toolkit = cx.software.all(Component::CUDA).find(|install| install.prefix == *prefix)?;
        runtime_differs(cx, toolkit, version).or_else(|| default_is_newer(cx, toolkit, version))
    })?;
    finding.evidence.insert(0, format!("{} is CUDA {version}", nvcc.path.display()));
    Some(finding)
}

fn home_differs(cx: &CheckContext, prefix: &Path, version: &Version) -> Option<Finding> {
    let (variable, home, other) = cx.software.cuda.pointers.iter().find_map(|pointer| {
        let other = pointer.version.as_ref().filter(|other| series(other) != series(version))?;
        Some((pointer.variable.as_ref()?, pointer.steps.first()?, other))
    })?;
    let finding = Finding::warn(MIXED, variable, format!("nvcc is CUDA {version}, but {variable} is CUDA {other}"))
        .evidence(format!("{variable}={} is CUDA {other}", home.display()))
        .fix(format!("export {variable}={}", quoted(prefix)));
    Some(finding.fix(format!("or, for CUDA {other}: {}", put_first("PATH", &home.join("bin")))))
}

/// Warns if the runtime that loads is from another toolkit than nvcc. A newer runtime of the same major is fine if it
/// comes from the system's cache, which always offers the newest.
fn runtime_differs(cx: &CheckContext, toolkit: &Install, version: &Version) -> Option<Finding> {
    let runtimes = cx.software.libraries.iter().filter(|(name, _)| name.starts_with("libcudart.so."));
    let runtimes: Vec<_> = runtimes.filter_map(|(_, library)| Some((library, release_of(cx, library)?))).collect();
    // A lone runtime of another major is there for an older program. A whole other toolkit on the library path means
    // that a switch of toolkits was left half done.
    let of_whole_toolkit = |library: &Library| toolkit_of(cx, library).is_some_and(|one| one.complete && !one.shared);
    let other_toolkits = || runtimes.iter().find(|(library, _)| is_chosen(library) && of_whole_toolkit(library));
    let (library, runtime) = match runtimes.iter().find(|(_, runtime)| runtime.major() == version.major()) {
        // A running job was not built by the nvcc that happens to be on its PATH.
        Some((library, _)) if library.rule == Some(SearchRule::Mapped) => None,
        Some(one @ (library, runtime)) if is_chosen(library) => (*runtime != series(version)).then_some(one),
        Some(one @ (_, runtime)) => (*runtime < series(version)).then_some(one).or_else(other_toolkits),
        None => runtimes.iter().find(|(library, _)| is_chosen(library)),
    }?;
    let summary = format!("nvcc is CUDA {version}, but the runtime that loads is CUDA {runtime}");
    let fix = match toolkit.lib.first() {
        Some(lib) if !is_chosen(library) => put_first("LD_LIBRARY_PATH", lib),
        _ => cx.removal(library),
    };
    Some(Finding::warn(MIXED, "libcudart", summary).evidence(loads(library)).fix(fix))
}

/// Warns if the nvcc on `PATH` is older than /usr/local/cuda, and nothing else in the environment chooses its toolkit.
fn default_is_newer(cx: &CheckContext, toolkit: &Install, version: &Version) -> Option<Finding> {
    let (software, prefix, pointers) = (cx.software, &toolkit.prefix, cx.software.cuda.pointers.as_slice());
    let [Pointer { variable: None, version: Some(default), steps, .. }] = pointers else { return None };
    let is_of_environment = toolkit.in_store
        || (toolkit.shared && prefix != Path::new("/usr"))
        || cx.variable("CONDA_PREFIX").is_some_and(|conda| prefix == Path::new(conda));
    let is_meant = |(name, library): (&String, &Library)| {
        name.starts_with("libcudart.so.") && (is_chosen(library) || library.rule == Some(SearchRule::Mapped))
    };
    if series(default) <= series(version) || is_of_environment || software.libraries.iter().any(is_meant) {
        return None;
    }
    let link = steps.first()?;
    let summary = format!("nvcc is CUDA {version}, but {} is the newer CUDA {default}", link.display());
    let finding = Finding::warn(MIXED, "nvcc", summary).fix(put_first("PATH", &link.join("bin")));
    Some(finding.fix(format!("or, for CUDA {version}: export CUDA_HOME={}", quoted(prefix))))
}

fn is_chosen(library: &Library) -> bool {
    matches!(library.rule, Some(SearchRule::LibraryPath | SearchRule::Preload | SearchRule::PreloadFile))
}

fn toolkit_of<'a>(cx: &CheckContext<'a>, runtime: &Library) -> Option<&'a Install> {
    let holds = |lib: &Path| runtime.real.parent() == Some(lib) || runtime.path.parent() == Some(lib);
    let is_around = |install: &Install| !install.shared && runtime.real.starts_with(&install.prefix);
    cx.software.all(Component::CUDA).find(|install| install.lib.iter().any(|lib| holds(lib)) || is_around(install))
}

/// A runtime's release comes from its file name, or else from the toolkit that contains it.
fn release_of(cx: &CheckContext, runtime: &Library) -> Option<Version> {
    runtime.version.as_ref().or_else(|| Some(&toolkit_of(cx, runtime)?.version)).map(series)
}

/// Without nvcc, the PTX rule is only a note: nothing here produces PTX, and most prebuilt programs hold machine code.
fn ptx_without_nvcc(cx: &CheckContext) -> Vec<Finding> {
    let note = |finding| Finding { status: Status::Info, fix: Vec::new(), ..finding };
    cx.violations(&cx.stack, FindingId::CudaPtx).into_iter().map(note).collect()
}
