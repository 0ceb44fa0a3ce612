//! Whether extensions and run-time kernels can be compiled: nvcc must suit its own headers and PyTorch's CUDA, and
//! `CUDA_HOME` and `NCCL_HOME` must name what PyTorch uses. These are warnings, since most jobs compile nothing.

use itertools::Itertools;

use crate::doctor::context::CheckContext;
use crate::doctor::installer::Commands;
use crate::doctor::libraries::{loads, put_first, quoted, series};
use crate::host::binaries::Package;
use crate::host::software::Install;
use crate::stack::{Component, Finding, FindingId, Version};

const MIXED: FindingId = FindingId::CudaMixed;

pub fn check(cx: &CheckContext) -> Vec<Finding> {
    let nvcc = compiler_wheels(cx).or_else(|| nvcc_against_headers(cx));
    [nvcc, home_without_nvcc(cx).or_else(|| nvcc_against_torch(cx)), nccl_home(cx)].into_iter().flatten().collect()
}

fn compiler_wheels(cx: &CheckContext) -> Option<Finding> {
    let wheels = &cx.facts.binaries.as_ref()?.compiler_wheels;
    let series_of = |wheel: &Package| wheel.release.as_ref().map(series);
    let (nvcc, own) = wheels.first().and_then(|nvcc| Some((nvcc, series_of(nvcc)?)))?;
    let other = wheels.iter().find(|wheel| series_of(wheel).is_some_and(|other| other != own))?;
    // The frameworks pin the runtime, so the compiler's wheels follow that.
    let runtime = wheels.iter().find(|wheel| wheel.name.ends_with("-runtime")).and_then(series_of).unwrap_or(own);
    let wanted = wheels.iter().filter(|wheel| series_of(wheel).as_ref() != Some(&runtime));
    let fix = Commands::of(cx).install(&wanted.map(|wheel| format!("{}=={runtime}.*", wheel.name)).collect_vec());
    let summary = format!("nvcc {} does not fit {} {}, so compiling can fail", nvcc.version, other.name, other.version);
    let installed = wheels.iter().map(|wheel| format!("{} {}", wheel.name, wheel.version)).join(", ");
    Some(Finding::warn(MIXED, &nvcc.name, summary).evidence(format!("installed: {installed}")).fix(fix))
}

fn nvcc_against_headers(cx: &CheckContext) -> Option<Finding> {
    let nvcc = cx.software.cuda.nvcc.as_ref()?;
    let (release, (prefix, headers)) = nvcc.release.as_ref().zip(nvcc.toolkit.as_ref())?;
    let headers = Some(series(headers)).filter(|headers| *headers != series(release))?;
    let fix = match cx.software.python.conda.as_ref().filter(|conda| *conda == prefix) {
        Some(_) => Commands::of(cx).conda(&[format!("cuda-nvcc={headers}"), format!("cuda-version={headers}")]),
        None => format!("install the whole toolkit again, or get one: gpuenv install --cuda {}", series(release)),
    };
    let finding = Finding::warn(MIXED, "nvcc", format!("nvcc is CUDA {release}, but its headers are CUDA {headers}"));
    Some(finding.evidence(format!("{} is in {}", nvcc.path.display(), prefix.display())).fix(fix))
}

/// The command that makes builds use a whole toolkit of this CUDA's major.
fn choose_toolkit(cx: &CheckContext, cuda: Option<&Version>) -> String {
    let fits = |toolkit: &&Install| toolkit.complete && cuda.is_none_or(|cuda| cuda.major() == toolkit.version.major());
    let is_same = |toolkit: &Install| cuda.is_some_and(|cuda| series(cuda) == series(&toolkit.version));
    match cx.software.all(Component::CUDA).filter(fits).max_by_key(|one| (is_same(one), one.active, &one.version)) {
        Some(toolkit) if toolkit.active && cx.software.cuda.nvcc.as_ref().is_some_and(|nvcc| nvcc.on_path) => {
            format!("export CUDA_HOME={}", quoted(&toolkit.prefix))
        }
        Some(toolkit) => {
            format!("export CUDA_HOME={}; {}", quoted(&toolkit.prefix), put_first("PATH", &toolkit.prefix.join("bin")))
        }
        None => format!("gpuenv install --cuda {}", cuda.map_or("latest".to_owned(), |cuda| series(cuda).to_string())),
    }
}

/// PyTorch's extension builder runs `$CUDA_HOME/bin/nvcc`, whatever is on `PATH`.
fn home_without_nvcc(cx: &CheckContext) -> Option<Finding> {
    let cuda = cx.software.python.torch.as_ref().and_then(|torch| torch.cuda.as_ref());
    let has_nvcc_elsewhere = cx.software.cuda.nvcc.as_ref().is_some_and(|nvcc| nvcc.on_path);
    let home = cx
        .software
        .named(Component::CUDA)
        .filter(|home| home.bin.is_empty() && (cuda.is_some() || has_nvcc_elsewhere))?;
    let variable = home.named_by.as_ref().filter(|variable| *variable == "CUDA_HOME")?;
    let summary =
        format!("{variable}={} has no nvcc, so extensions and run-time kernels cannot be built", home.prefix.display());
    let finding = Finding::warn(FindingId::CudaNotFound, variable, summary)
        .evidence(format!("it has only the runtime of CUDA {}", home.version));
    Some(finding.fix(choose_toolkit(cx, cuda)).rests_on(cx.unread_near(&[&home.prefix])))
}

/// PyTorch's extension builder takes the toolkit of `CUDA_HOME`, of the nvcc on `PATH` or of /usr/local/cuda, in that
/// order. It refuses another major than its own.
fn nvcc_against_torch(cx: &CheckContext) -> Option<Finding> {
    let torch = cx.software.python.torch.as_ref()?;
    let toolkit_at = |prefix| cx.software.all(Component::CUDA).find(|toolkit| toolkit.prefix == prefix);
    let nvcc = cx.software.cuda.nvcc.as_ref().and_then(|nvcc| toolkit_at(nvcc.toolkit.as_ref()?.0.clone()));
    let (cuda, toolkit) = (torch.cuda.as_ref()?, cx.software.named(Component::CUDA).or(nvcc)?);
    if toolkit.bin.is_empty() || toolkit.version.major() == cuda.major() {
        return None;
    }
    let summary = format!(
        "PyTorch {} is built for CUDA {}, and refuses to build extensions with nvcc {}",
        torch.wheel.version,
        series(cuda),
        toolkit.version
    );
    let finding = Finding::warn(MIXED, "pytorch", summary)
        .evidence(format!("its builder would use the toolkit in {}", toolkit.prefix.display()));
    // If the driver or the GPU needs another PyTorch, that one may suit this nvcc.
    Some(
        finding.fix(choose_toolkit(cx, Some(cuda))).may_follow_from([FindingId::CudaDriverTooOld, FindingId::CudaArch]),
    )
}

fn nccl_home(cx: &CheckContext) -> Option<Finding> {
    let (home, library) = (cx.software.named(Component::NCCL)?, cx.software.python.torch.as_ref()?.nccl.as_ref()?);
    let loaded = library.version.as_ref().filter(|loaded| !loaded.agrees_with(&home.version))?;
    let variable = home.named_by.as_ref()?;
    let summary = format!(
        "Extensions built with {variable} (NCCL {}) would run with the NCCL {loaded} that PyTorch loads",
        home.version
    );
    let finding = Finding::warn(FindingId::NcclShadowed, variable, summary).evidence(loads(library));
    let own = cx.software.all(Component::NCCL).find(|copy| copy.complete && copy.version.agrees_with(loaded));
    let fix = own.map_or(format!("unset {variable}"), |copy| format!("export {variable}={}", quoted(&copy.prefix)));
    let causes = [FindingId::NcclShadowed, FindingId::NcclCuda];
    Some(finding.evidence(format!("{variable} is {}", home.prefix.display())).fix(fix).may_follow_from(causes))
}
