//! The `compile` probe. It composes the nvcc command that builds one program against every usable component of the
//! stack, and runs the program's kernel if there is a GPU.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::cache::{ProbeBuild, Program};
use super::failure::{self, ProbeResult};
use super::ranks::JobResult;
use super::session::{file_in, may_be_file, title, title_and_prefix};
use super::{Probe, Session, mpi};
use crate::host::software::Install;
use crate::process;
use crate::stack::{Component, GpuKind, Status, Version, count};

const SOURCES: [(&str, &str); 2] = [("stack.cu", include_str!("programs/stack.cu")), mpi::RANK_HEADER];

/// `gpus` holds the compute capabilities of the working GPUs, or the reason why there are none.
pub fn verify(session: &Session, toolchain: &Toolchain, gpus: Result<&[u32], &str>) -> ProbeResult {
    let (program, targets) = toolchain.build(Probe::Compile, gpus.unwrap_or_default())?;
    let mut command = session.command(&program.path);
    let output = failure::run(session, Probe::Compile, command.arg(if gpus.is_ok() { "kernel" } else { "load" }))?;
    // NVSHMEM 2 and some MPIs link the driver's libraries, which a build-only machine need not have.
    let needs_driver = ["libcuda.so", "libnvidia-ml.so"].iter().any(|name| output.stderr.contains(name));
    if gpus.is_ok() || !needs_driver {
        JobResult::new(session, Probe::Compile, output).check("the compiled program")?;
    }
    let ran = match gpus {
        Ok(gpus) => format!("its kernel ran on {}", count(gpus.len(), "GPU")),
        Err(reason) => format!("its kernel was not run: {reason}"),
    };
    let parts = toolchain.parts().into_iter().map(title).collect_vec();
    let summary = format!("a program{targets} compiled and linked with {}; {ran}", parts.join(", "));
    let mut finding = Probe::Compile.finding(Status::Ok, "", summary);
    finding.evidence.extend(toolchain.parts().into_iter().map(title_and_prefix));
    let left_out = [&toolchain.nccl, &toolchain.nvshmem].into_iter().filter_map(|part| part.as_ref().err());
    finding.evidence.extend(left_out.map(|reason| format!("left out: {reason}")));
    finding.details.insert("linked".to_owned(), parts.into());
    finding.details.insert("ran".to_owned(), gpus.is_ok().into());
    Ok(finding)
}

pub struct Toolchain<'a> {
    session: &'a Session<'a>,
    nvcc: PathBuf,
    cuda: &'a Install,
    nccl: Result<&'a Install, String>,
    mpi: Option<&'a Install>,
    /// The error says why NVSHMEM cannot be built against.
    pub nvshmem: Result<&'a Install, String>,
}

impl<'a> Toolchain<'a> {
    /// The error says why nothing can be compiled.
    pub fn find(session: &'a Session<'a>) -> Result<Self, String> {
        let cuda = session.install(Component::CUDA).ok_or_else(|| session.missing_reason(Component::CUDA))?;
        let nvcc = file_in(&cuda.bin, "nvcc").ok_or_else(|| session.incomplete_reason(cuda, "has no nvcc"))?;
        let usable = |component: Component| match session.install(component) {
            Some(install) if install.complete || install.in_store => Ok(install),
            Some(install) => Err(session.incomplete_reason(install, "lacks the files to build with")),
            None => Err(session.missing_reason(component)),
        };
        // A framework's wheel may bring an NVSHMEM for another major CUDA version. That is no fault, because the
        // framework never compiles it with the host's nvcc.
        let nvshmem = usable(Component::NVSHMEM).and_then(|install| match &install.built_for {
            Some(built_for) if built_for.major() != cuda.version.major() && !install.in_store => {
                let title = title_and_prefix(install);
                Err(format!("{title} is built for CUDA {built_for}, and nvcc is {}", cuda.version))
            }
            _ => Ok(install),
        });
        let mpi = session.mpi().filter(|mpi| mpi.complete || mpi.in_store);
        Ok(Self { session, nvcc, cuda, nccl: usable(Component::NCCL), mpi, nvshmem })
    }

    fn parts(&self) -> Vec<&'a Install> {
        [Some(self.cuda), self.nccl.clone().ok(), self.mpi, self.nvshmem.clone().ok()].into_iter().flatten().collect()
    }

    /// Builds the program for GPUs of these compute capabilities and for the install's target architectures. Also
    /// returns the targets as text for a summary, such as ` for sm_90`.
    pub fn build(&self, probe: Probe, gpus: &[u32]) -> ProbeResult<(Program, String)> {
        let gpus = [gpus, &self.session.options.target_archs].concat();
        let gpus = if gpus.is_empty() { self.session.environment_archs } else { &gpus };
        let targets = targets(gpus, &self.known_targets(), self.session.limits.sm_without_gpu);
        let mut arguments = vec!["stack.cu".to_owned()];
        for (sm, exact) in &targets {
            let code = if *exact { "sm" } else { "compute" };
            arguments.push(format!("-gencode=arch=compute_{sm},code={code}_{sm}"));
        }
        if let Ok(nvshmem) = self.nvshmem {
            arguments.extend(["-rdc=true", "-DPROBE_WITH_NVSHMEM"].map(str::to_owned));
            arguments.extend(self.library_flags(nvshmem, "nvshmem_host"));
            // Before CUDA 12.2, nvlink does not search LIBRARY_PATH.
            arguments.extend(dir_flags("-L", &nvshmem.lib));
            arguments.push("-lnvshmem_device".to_owned());
            arguments.extend(driver_flags(&nvshmem.version, &self.cuda.lib));
        }
        if let Ok(nccl) = self.nccl {
            arguments.push("-DPROBE_WITH_NCCL".to_owned());
            arguments.extend(self.library_flags(nccl, "nccl"));
        }
        if let Some(mpi) = self.mpi {
            arguments.extend(["-DPROBE_WITH_MPI", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX"].map(str::to_owned));
            arguments.extend(self.mpi_flags(mpi));
        }
        let (compiler, against) = (self.nvcc.clone(), self.parts());
        let build = ProbeBuild { name: "stack", sources: &SOURCES, compiler, needs_cxx: true, arguments, against };
        let names = GpuKind::spell_all(targets.iter().map(|(sm, _)| *sm));
        let words = if names.is_empty() { names } else { format!(" for {names}") };
        Ok((build.program(self.session, probe)?, words))
    }

    fn printed_by(&self, program: &Path, flag: &str) -> String {
        let output = process::run(self.session.command(program).arg(flag), self.session.options.timeout);
        output.ok().filter(|output| output.end.success()).map(|output| output.stdout).unwrap_or_default()
    }

    /// The architectures that nvcc supports. The list is empty if nvcc is too old to print them.
    fn known_targets(&self) -> Vec<u32> {
        let list = self.printed_by(&self.nvcc, "--list-gpu-code");
        list.lines().filter_map(|line| line.trim().strip_prefix("sm_")?.parse().ok()).collect()
    }

    /// The flags that link `libNAME`. A gpuenv environment promises that `-lname` is enough, so it gets only that. A
    /// copy on the host may be a wheel that is on no search path and has only a versioned file. Its directory becomes a
    /// RUNPATH, so `LD_LIBRARY_PATH` still takes precedence.
    fn library_flags(&self, install: &Install, name: &str) -> Vec<String> {
        if install.in_store {
            return vec![format!("-l{name}")];
        }
        let mut flags = dir_flags("-I", &install.include);
        let stem = format!("lib{name}.so");
        let Some((dir, file)) = shared_library(install, &stem) else {
            return [flags, dir_flags("-L", &install.lib), vec![format!("-l{name}")]].concat();
        };
        flags.extend([format!("-L{}", dir.display()), format!("-l:{file}")]);
        if !self.session.facts.software.libraries.keys().any(|soname| soname.starts_with(&stem)) {
            flags.push(format!("-Xlinker=--enable-new-dtags,-rpath,{}", dir.display()));
        }
        flags
    }

    /// The flags that mpicc would add, translated for nvcc.
    fn mpi_flags(&self, mpi: &Install) -> Vec<String> {
        let wrapper = file_in(&mpi.bin, "mpicc").filter(|_| !mpi.in_store);
        let shown = wrapper.and_then(|wrapper| shlex::split(&self.printed_by(&wrapper, "-show"))).unwrap_or_default();
        let for_nvcc = |word: String| match word.strip_prefix("-Wl,") {
            Some(flags) => Some(format!("-Xlinker={flags}")),
            None => ["-I", "-L", "-l"].iter().any(|start| word.starts_with(start)).then_some(word),
        };
        let flags: Vec<String> = shown.into_iter().filter_map(for_nvcc).collect();
        if flags.is_empty() { self.library_flags(mpi, "mpi") } else { flags }
    }
}

fn dir_flags(flag: &str, dirs: &[PathBuf]) -> Vec<String> {
    dirs.iter().map(|dir| format!("{flag}{}", dir.display())).collect()
}

/// NVIDIA's builds of NVSHMEM 2 require the program to link the driver's libraries. On a machine without a driver, the
/// stubs under the toolkit's `lib` directories satisfy the linker.
fn driver_flags(nvshmem: &Version, lib: &[PathBuf]) -> Vec<String> {
    if nvshmem.major() >= 3 {
        return Vec::new();
    }
    let stubs = lib.iter().map(|dir| format!("-L{}", dir.join("stubs").display()));
    stubs.chain(["-lcuda", "-lnvidia-ml"].map(str::to_owned)).collect()
}

/// The command that builds a program with this NVSHMEM, for a shell in which its environment is active.
pub fn nvshmem_command(nvshmem: &Version, archs: &[u32]) -> String {
    let targets = match archs {
        [] | [_] => format!("-arch=sm_{}", archs.first().unwrap_or(&GpuKind::COMMON_SM)),
        several => GpuKind::gencode(several),
    };
    let driver = driver_flags(nvshmem, &["\"$CUDA_HOME\"/lib64".into()]);
    let mut libraries = ["-lnvshmem_host", "-lnvshmem_device"].map(str::to_owned).into_iter().chain(driver);
    format!("nvcc -rdc=true {targets} hello.cu {}", libraries.join(" "))
}

/// Finds the directory and file name of a library such as `libnccl.so`, or else of its shortest versioned name.
fn shared_library<'a>(install: &'a Install, stem: &str) -> Option<(&'a Path, String)> {
    install.lib.iter().find_map(|dir| {
        let names = std::fs::read_dir(dir).ok()?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let file = names.filter(|file| file.starts_with(stem) && may_be_file(&dir.join(file))).min()?;
        Some((dir.as_path(), file))
    })
}

/// Chooses the architectures to compile for, each with `true` for machine code or `false` for PTX. A GPU newer than
/// nvcc gets PTX for the nearest older architecture. A GPU that nvcc has dropped stays in the list, so that nvcc
/// reports the error.
fn targets(gpus: &[u32], known: &[u32], without_gpu: u32) -> BTreeSet<(u32, bool)> {
    if gpus.is_empty() {
        return known.contains(&without_gpu).then_some((without_gpu, true)).into_iter().collect();
    }
    let target = |gpu: &u32| match known.iter().filter(|sm| *sm <= gpu).max() {
        Some(nearest) => (*nearest, GpuKind::runs(*gpu, *nearest)),
        None => (*gpu, true),
    };
    gpus.iter().map(target).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compiles_for_the_gpus_as_far_as_nvcc_knows_them() {
        let of = |gpus: &[u32], known: &[u32]| Vec::from_iter(targets(gpus, known, 80));
        assert_eq!(of(&[90, 90, 80], &[75, 80, 90]), [(80, true), (90, true)]);
        assert_eq!(of(&[89], &[80, 86]), [(86, true)]);
        assert_eq!(of(&[100], &[80, 90]), [(90, false)]);
        assert_eq!(of(&[70], &[75, 80]), [(70, true)]);
        assert_eq!(of(&[], &[75, 80]), [(80, true)]);
        assert_eq!(of(&[], &[]), []);
    }
}
