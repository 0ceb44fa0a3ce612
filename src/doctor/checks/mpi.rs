//! Whether mpirun, mpicc and the library are of one MPI, and whether that MPI can send from GPU memory.

use crate::doctor::context::CheckContext;
use crate::doctor::libraries::{is_system_dir, put_first, series};
use crate::host::loader::SearchRule;
use crate::host::software::{Install, MpiProgram};
use crate::process::quote;
use crate::stack::{Component, Finding, FindingId, Status};

const MIXED: FindingId = FindingId::MpiMixed;
const NO_CUDA: FindingId = FindingId::MpiNoCuda;

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let has_gpu = !cx.node.gpus.is_empty();
    let no_cuda = [mpi_without_cuda(cx), ucx_without_cuda(cx)].into_iter().flatten().filter(|_| has_gpu);
    mixed(cx).into_iter().chain(no_cuda).collect()
}

fn mixed(cx: &CheckContext) -> Option<Finding> {
    let mpi = &cx.software.mpi;
    let launcher = mpi.launcher.as_ref()?;
    let others = mpi.compiler.iter().chain(library_in_use(cx, launcher));
    let differences = others.filter_map(|other| Some((difference(launcher, other)?, other)));
    let (status, other) = differences.rev().max_by_key(|(status, _)| *status)?;
    let is_compiler = mpi.compiler.as_ref().is_some_and(|compiler| compiler.path == other.path);
    let role = if is_compiler { "mpicc" } else { "the library that loads" };
    let effect = if launcher.family == other.family { "" } else { ": each process would run alone, as rank 0 of 1" };
    let summary = format!("mpirun is {}, but {role} is {}{effect}", named(launcher), named(other));
    let seen = [launcher, other].map(|one| format!("{} is {}", one.path.display(), named(one)));
    let finding = Finding::new(status, MIXED, "mpirun", summary).evidence_lines(seen);
    Some(finding.fixes(mixed_fixes(cx, launcher, other, is_compiler)))
}

/// The MPI library that the launcher's programs would load. mpicc links with an rpath, which wins over ld.so.cache.
fn library_in_use<'a>(cx: &'a CheckContext, launcher: &MpiProgram) -> Option<&'a MpiProgram> {
    let mpi = &cx.software.mpi;
    let rule = |name: &str| cx.software.libraries.get(name)?.rule;
    let by = |is_rule: fn(SearchRule) -> bool| {
        let found = mpi.libraries.iter().filter(move |(name, _)| rule(name).is_some_and(is_rule));
        found.map(|(_, library)| library).min_by_key(|library| library.family != launcher.family)
    };
    // If the loader finds no library of the launcher's family, every program without an rpath gets the other family's.
    let finds_own = mpi.libraries.iter().any(|(_, library)| library.family == launcher.family);
    let is_own_or_alone =
        |library: &&MpiProgram| library.family == launcher.family || mpi.compiler.is_none() || !finds_own;
    by(|rule| rule == SearchRule::Mapped || rule.is_preload())
        .or_else(|| by(|rule| rule == SearchRule::LibraryPath).filter(is_own_or_alone))
        .or_else(|| by(|_| true).filter(|_| mpi.compiler.is_none()))
}

/// How serious a difference between the two is. MPICH's launcher works with other MPICH releases, and Open MPI's works
/// only with its own release.
fn difference(launcher: &MpiProgram, other: &MpiProgram) -> Option<Status> {
    if launcher.family != other.family {
        return Some(Status::Fail);
    }
    let (own, theirs) = (launcher.version.as_ref()?, other.version.as_ref()?);
    let status = if series(own) == series(theirs) { Status::Warn } else { Status::Fail };
    (launcher.family == Component::OPENMPI && own != theirs).then_some(status)
}

fn mixed_fixes(cx: &CheckContext, launcher: &MpiProgram, other: &MpiProgram, is_compiler: bool) -> Vec<String> {
    let is_others = |install: &&Install| Some(&install.version) == other.version.as_ref();
    let install = cx.software.all(other.family).filter(is_others).max_by_key(|install| install.active);
    // If that MPI has no mpicc, its launcher would in turn differ from the mpicc on PATH.
    let install = install.filter(|install| install.complete || is_compiler || cx.software.mpi.compiler.is_none());
    let by_alternatives =
        launcher.path.starts_with("/usr/bin") && install.is_some_and(|install| install.prefix.as_os_str() == "/usr");
    let to_other = match install.and_then(|install| install.bin.first()) {
        _ if by_alternatives => Some(format!("sudo update-alternatives --set mpirun /usr/bin/mpirun.{}", other.family)),
        bin => bin.map(|bin| put_first("PATH", bin)),
    };
    let library = cx.software.libraries.values().find(|library| !is_compiler && library.path == other.path);
    let chosen = library.filter(|library| !matches!(library.rule, Some(SearchRule::Cache | SearchRule::Default)));
    let own = cx.software.all(launcher.family).filter(|install| Some(&install.version) == launcher.version.as_ref());
    let own_lib = own.filter_map(|install| install.lib.first()).find(|lib| !is_system_dir(lib));
    let to_launcher = match (chosen, own_lib) {
        (Some(one), Some(lib)) if one.rule == Some(SearchRule::LibraryPath) => put_first("LD_LIBRARY_PATH", lib),
        (Some(one), _) => cx.removal(one),
        (None, _) => "build with its own mpicc".to_owned(),
    };
    let to_other = to_other.map(|command| format!("for {}: {command}", named(other)));
    to_other.into_iter().chain([format!("for {}: {to_launcher}", named(launcher))]).collect()
}

fn named(program: &MpiProgram) -> String {
    let title = program.family.title();
    program.version.as_ref().map_or_else(|| title.to_owned(), |version| format!("{title} {version}"))
}

fn mpi_without_cuda(cx: &CheckContext) -> Option<Finding> {
    let mpi = cx.software.active(Component::OPENMPI)?;
    let (state, seen, fix) = if mpi.cuda_aware? {
        let seen = format!("{} turns opal_cuda_support off", cx.software.mpi.cuda_switched_off_by.as_ref()?);
        ("has its CUDA support switched off", seen, "export OMPI_MCA_opal_cuda_support=true".to_owned())
    } else {
        let fix = format!("gpuenv install --openmpi {} --from openmpi=conda", series(&mpi.version));
        ("was built without CUDA", "its mpiext_cuda_c.h has MPIX_CUDA_AWARE_SUPPORT 0".to_owned(), fix)
    };
    let summary = format!("Open MPI {} {state}, so MPI calls must not be given GPU memory", mpi.version);
    Some(Finding::info(NO_CUDA, "openmpi", summary).evidence(seen).fix(fix))
}

fn ucx_without_cuda(cx: &CheckContext) -> Option<Finding> {
    let note = |state: &str| Finding::info(NO_CUDA, "ucx", format!("{state}, so it cannot send from GPU memory"));
    let lacking = match cx.software.active(Component::UCX) {
        Some(ucx) if ucx.cuda_aware != Some(false) => None,
        Some(ucx) => ucx.lib.first().map(|lib| (format!("UCX {}", ucx.version), lib.as_path())),
        None => cx.software.mpi.uct_without_cuda.as_ref().and_then(|uct| Some(("UCX".to_owned(), uct.parent()?))),
    };
    if let Some((name, dir)) = lacking {
        let finding = note(&format!("{name} was built without CUDA"));
        let evidence = format!("no ucx/libuct_cuda.so.0 in {}", dir.display());
        let finding = finding.evidence(evidence).fix("use a UCX that was configured --with-cuda");
        return Some(finding.rests_on(cx.unread_near(&[dir.join("ucx")])));
    }
    let transports = cx.variable("UCX_TLS")?;
    let (is_ban, names) = transports.strip_prefix('^').map_or((false, transports), |names| (true, names));
    let names_cuda = names.split(',').any(|name| ["cuda", "cuda_copy", "all"].contains(&name.trim()));
    let fix =
        if is_ban { "unset UCX_TLS".into() } else { format!("export UCX_TLS={}", quote(&format!("{names},cuda"))) };
    (is_ban == names_cuda)
        .then(|| note("UCX_TLS keeps cuda_copy from UCX").evidence(format!("UCX_TLS={transports}")).fix(fix))
}
