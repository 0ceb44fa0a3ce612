//! Finds a file that two wheels own, and two copies or releases of one library in a process.

use itertools::Itertools;

use crate::doctor::context::CheckContext;
use crate::doctor::installer::exactly;
use crate::doctor::load_fault::other_build;
use crate::doctor::loadable::{Judged, loads, name_of};
use crate::host::binaries::{Kind, LoadedCopy, Package, SharedFile};
use crate::stack::libraries::{self, KnownLibrary};
use crate::stack::{Finding, FindingId, Status};

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let shared = Judged::all(cx)
        .flat_map(|judged| judged.shared_files.iter().filter_map(|file| shared_file(judged, file)).collect_vec());
    let shared =
        shared.sorted_by_key(|finding| std::cmp::Reverse(finding.status)).unique_by(|finding| finding.evidence.clone());
    shared
        .chain(Judged::all(cx).flat_map(|judged| {
            let others = [extension_for_other_cuda(judged), libraries_of_other_cuda(judged)];
            two_copies(judged).into_iter().chain(others.into_iter().flatten())
        }))
        .collect()
}

fn shared_file(judged: Judged, file: &SharedFile) -> Option<Finding> {
    let name = Some(name_of(&file.path)).filter(|name| name != "libnccl.so.2")?; // The `nccl` check has that one.
    let is_for_its_cuda = |owner: &&Package| {
        judged.cuda.as_ref().is_some_and(|cuda| owner.name.ends_with(&format!("-cu{}", cuda.major())))
    };
    let is_own = |owner: &&Package| judged.package.as_ref().is_some_and(|own| own.name == owner.name);
    let wanted = file.owners.iter().find(is_for_its_cuda).or_else(|| file.owners.iter().find(is_own))?;
    let others =
        file.owners.iter().filter(|owner| owner.name != wanted.name).map(|owner| owner.name.as_str()).collect_vec();
    let both = file.owners.iter().map(|owner| &owner.name).sorted().join(" and ");
    let (status, state) = match &file.written_by {
        Some(writer) if *writer == wanted.name => (Status::Info, "uninstalling either would remove it".to_owned()),
        writer => {
            let is_refused =
                judged.libraries.iter().any(|copy| copy.package == *writer && judged.refusal(copy).is_some());
            let status = if is_refused || !judged.faults.is_empty() { judged.weight() } else { Status::Warn };
            (
                status,
                format!(
                    "{} loads that of {} instead of {}",
                    judged.title(),
                    writer.as_deref().unwrap_or("another wheel"),
                    wanted.name
                ),
            )
        }
    };
    // Uninstalling either wheel deletes the files that they share, so the right one is installed again afterwards.
    let (commands, again) = (
        judged.commands(),
        judged.pin(&wanted.name).filter(|pin| !pin.is_met).map_or(exactly(wanted), ToString::to_string),
    );
    let fix = format!("{} && {}", commands.uninstall(&others), commands.replace(&[again]));
    let finding =
        judged.finding(status, FindingId::PythonWheels, format!("{both} install the same {name}, and {state}"));
    Some(finding.evidence(format!("each of them lists {}", file.path.display())).fix(fix))
}

fn two_copies(judged: Judged) -> Vec<Finding> {
    // The process of a framework that is imported after another has been judged already.
    let own = judged.libraries.iter().filter(|_| judged.imported_after.is_none());
    let by_library = own.into_group_map_by(|copy| libraries::stem(&copy.soname).replace("mpich", "mpi"));
    let finding = |(stem, copies): (String, Vec<&LoadedCopy>)| {
        // A wheel's renamed copy is private to it, and a second copy of one release does no harm.
        let is_one_release = copies.iter().map(|copy| libraries::ending(&copy.soname)).all_equal();
        let is_harmless = !copies.iter().map(|copy| &copy.soname).all_equal()
            || copies.iter().map(|copy| &copy.version).all_equal_value().is_ok_and(Option::is_some);
        if copies.len() < 2 || (is_one_release && is_harmless) {
            return None;
        }
        let title = KnownLibrary::of(&stem).map_or(stem.as_str(), |known| &known.title);
        let versions: Option<Vec<_>> = copies.iter().map(|copy| copy.version.as_ref()).collect();
        let versions = versions.map(|all| format!(": {}", all.iter().join(" and "))).unwrap_or_default();
        let removal = copies.iter().filter(|_| is_one_release).find_map(|copy| judged.removal(&copy.path, copy.rule));
        let newer = copies.iter().filter_map(|copy| copy.version.as_ref()).max();
        let wheel = copies.iter().find(|copy| copy.version.as_ref() < newer).and_then(|copy| copy.package.as_ref());
        let keeping = wheel.zip(newer).filter(|_| removal.is_some()).map(|(wheel, version)| {
            format!("then, to keep {version}: {}", judged.commands().replace(&[format!("{wheel}=={version}")]))
        });
        let fix = removal
            .unwrap_or_else(|| format!("build {} and its libraries with one release of {title}", judged.title()));
        let finding = judged.finding(
            Status::Warn,
            FindingId::LoaderDuplicate,
            format!("{} loads two copies of {title}{versions}", judged.title()),
        );
        let finding = finding.evidence_lines(copies.iter().map(|copy| loads(copy))).fix(fix).fixes(keeping);
        Some(
            finding.may_follow_from(
                [
                    (stem == "libnccl").then_some(FindingId::NcclShadowed),
                    (stem == "libcudnn").then_some(FindingId::PythonPin),
                ]
                .into_iter()
                .flatten(),
            ),
        )
    };
    by_library.into_iter().sorted_by_key(|(stem, _)| stem.clone()).filter_map(finding).collect()
}

/// An extension that loads although it was built for another CUDA, because it brings its own runtime or finds one.
fn extension_for_other_cuda(judged: Judged) -> Option<Finding> {
    let framework = judged.extended().filter(|_| judged.imports())?;
    let (own, other, package) = (judged.cuda.as_ref()?, framework.cuda.as_ref()?, judged.package.as_ref()?);
    let compared = framework.definition()?.compared_cuda_fields(&package.name, package.release.as_ref());
    if own.truncated(compared.unwrap_or(1)).agrees_with(other) {
        return None;
    }
    let both = format!("is built for CUDA {own}, and {} for CUDA {other}", framework.title());
    let finding = match compared {
        Some(_) => judged.finding(
            judged.weight(),
            FindingId::PythonPin,
            format!("{} cannot be imported: it {both}", judged.title()),
        ),
        None => {
            let summary = format!("{} {both}, so the process has two CUDA runtimes", judged.title());
            judged.finding(Status::Warn, FindingId::LoaderDuplicate, summary)
        }
    };
    Some(finding.fixes(other_build(judged, framework)))
}

/// A framework that takes the libraries of another CUDA major because its own are missing, as CuPy does.
fn libraries_of_other_cuda(judged: Judged) -> Option<Finding> {
    let own = judged.cuda.as_ref().filter(|_| judged.kind == Kind::Framework)?.major();
    let majors = judged.libraries.iter().filter_map(|copy| Some((copy, libraries::cuda_of(&copy.soname)?)));
    let (copy, other) =
        majors.into_iter().find(|(_, major)| *major != own).filter(|_| judged.imported_after.is_none())?;
    let package = judged.package.as_ref().filter(|package| package.name.contains(&format!("cuda{own}")))?;
    let (commands, name) = (judged.commands(), package.name.replace(&own.to_string(), &other.to_string()));
    let fix = format!(
        "{} && {}",
        commands.uninstall(&[&package.name]),
        commands.install(&[format!("{name}=={}", package.version)])
    );
    let summary = format!(
        "{} ({}) is built for CUDA {own}, and finds only the libraries of CUDA {other}",
        judged.title(),
        package.name
    );
    Some(judged.finding(Status::Warn, FindingId::CudaMixed, summary).evidence(loads(copy)).fix(fix))
}
