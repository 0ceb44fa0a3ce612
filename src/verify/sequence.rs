//! Runs the probes in order, so that one cause gives one `fail` and what merely follows from it is skipped.

use std::cell::{OnceCell, RefCell};

use super::compile::Toolchain;
use super::nccl::Layout;
use super::ranks::{Job, is_spread};
use super::{Probe, Session, bandwidth, compile, gpu, mpi, nccl, nvshmem, rdma};
use crate::stack::{Component, Finding, GpuKind, Status};

/// Why a probe did not come to a result of its own.
#[derive(Clone)]
enum Stop {
    Skip { reason: String, cause: Option<Probe> },
    Failed(Box<Finding>),
}

impl Stop {
    fn after(cause: Probe, reason: &str) -> Self {
        Self::Skip { reason: reason.to_owned(), cause: Some(cause) }
    }

    fn finding(self, probe: Probe, subject: &str) -> Finding {
        match self {
            Self::Failed(finding) => *finding,
            Self::Skip { reason, cause } => {
                let what = if subject.is_empty() { probe.to_string() } else { format!("{probe} with a {subject}") };
                let finding = probe.finding(Status::Skip, subject, format!("{what} was not tested: {reason}"));
                Finding { cause: cause.map(Probe::id), ..finding }
            }
        }
    }
}

impl From<String> for Stop {
    fn from(reason: String) -> Self {
        Self::Skip { reason, cause: None }
    }
}

impl From<Box<Finding>> for Stop {
    fn from(finding: Box<Finding>) -> Self {
        Self::Failed(finding)
    }
}

type Gpus = Result<gpu::Nodes, Stop>;

struct Sequence<'a> {
    session: &'a Session<'a>,
    findings: RefCell<Vec<Finding>>,
    local_gpus: OnceCell<Gpus>,
    job_gpus: OnceCell<Gpus>,
    job: OnceCell<Result<Job<'a>, String>>,
    /// Set once ranks have failed in the simplest test.
    ranks_failed: OnceCell<()>,
}

pub fn run<'a>(session: &'a Session<'a>) -> Vec<Finding> {
    let sequence = Sequence {
        session,
        findings: RefCell::default(),
        local_gpus: OnceCell::new(),
        job_gpus: OnceCell::new(),
        job: OnceCell::new(),
        ranks_failed: OnceCell::new(),
    };
    for probe in <Probe as strum::VariantArray>::VARIANTS.iter().copied().filter(|probe| session.options.asks(*probe)) {
        let findings =
            sequence.probe(probe).unwrap_or_else(|stop| vec![sequence.excused(probe, stop).finding(probe, "")]);
        sequence.findings.borrow_mut().extend(findings);
    }
    sequence.findings.into_inner()
}

impl<'a> Sequence<'a> {
    fn probe(&self, probe: Probe) -> Result<Vec<Finding>, Stop> {
        self.unless_damaged(probe)?;
        match probe {
            Probe::Gpu => {
                // It records its own findings, as other probes may be the first to need it.
                let _ = self.local_gpus();
                Ok(Vec::new())
            }
            Probe::Bandwidth => self.local_gpus().map(|_| bandwidth::verify(self.session)),
            Probe::Compile => Ok(vec![self.compile()?]),
            Probe::Rdma => Ok(rdma::verify(self.session)),
            Probe::Gpudirect => {
                self.local_gpus()?;
                self.unless_failed(Probe::Rdma, "RDMA fails in host memory")?;
                Ok(rdma::verify_gpudirect(self.session))
            }
            Probe::Mpi => self.mpi(),
            Probe::Nccl => self.nccl(),
            Probe::Nvshmem => Ok(vec![self.nvshmem()?]),
        }
    }

    /// Some MPIs link the driver's library, and so neither build nor start on a machine that needs no driver.
    fn excused(&self, probe: Probe, stop: Stop) -> Stop {
        let misses_driver = |finding: &Finding| finding.evidence.iter().any(|line| line.contains("libcuda.so.1"));
        let facts = self.session.facts;
        let has_no_driver = facts.node.gpus.is_empty() && !facts.software.libraries.contains_key("libcuda.so.1");
        match stop {
            Stop::Failed(finding) if has_no_driver && !is_spread(self.session) && misses_driver(&finding) => {
                Stop::after(Probe::Gpu, &format!("a library that the {probe} probe links needs the NVIDIA driver"))
            }
            stop => stop,
        }
    }

    /// A package that an environment holds must never pass for one that is not installed.
    fn unless_damaged(&self, probe: Probe) -> Result<(), Stop> {
        let session = self.session;
        let (component, variable, is_whole) = match probe {
            Probe::Compile => (Component::CUDA, "CUDA_HOME", Toolchain::find(session).is_ok()),
            Probe::Mpi => (Component::OPENMPI, "MPI_HOME", session.mpi().is_some() && mpi::build(session).is_ok()),
            Probe::Nccl => (Component::NCCL, "NCCL_HOME", nccl::library(session).is_ok()),
            Probe::Nvshmem => (Component::NVSHMEM, "NVSHMEM_HOME", session.install(Component::NVSHMEM).is_some()),
            _ => return Ok(()),
        };
        let Some(prefix) = session.package(variable).filter(|_| !is_whole) else { return Ok(()) };
        self.unless_failed(Probe::Compile, "the compile probe failed")?;
        let summary = match session.facts.unread_copy(component) {
            Some(problem) => format!("the package in {variable} cannot be used: {problem}"),
            None => format!("the package in {variable} has lost files, or a copy outside the environment hides it"),
        };
        let finding = probe.finding(Status::Fail, "", summary).evidence(format!("{variable}={prefix}"));
        Err(Stop::Failed(finding.fix("gpuenv run -- gpuenv doctor, with the same --env").into()))
    }

    fn unless_failed(&self, cause: Probe, reason: &str) -> Result<(), Stop> {
        let failed = |finding: &Finding| finding.id == cause.id() && finding.status == Status::Fail;
        if self.findings.borrow().iter().any(failed) { Err(Stop::after(cause, reason)) } else { Ok(()) }
    }

    /// The `gpu` probe runs for whichever probe needs a GPU. Where it was not asked for, only its faults show.
    fn local_gpus(&self) -> Gpus {
        let check = || {
            let findings = gpu::verify(self.session);
            let (passed, first) = (gpu::passed(&findings), findings.first().map(|first| first.summary.clone()));
            let shown = |finding: &Finding| self.session.options.asks(Probe::Gpu) || finding.status == Status::Fail;
            self.findings.borrow_mut().extend(findings.into_iter().filter(shown));
            self.unless_failed(Probe::Gpu, "the gpu probe failed")?;
            if passed.is_empty() {
                return Err(Stop::after(Probe::Gpu, &first.unwrap_or_default()));
            }
            self.unless_for_other_gpus(vec![passed])
        };
        self.local_gpus.get_or_init(check).clone()
    }

    /// A login node may have a GPU of its own, which code for the compute nodes does not run on.
    fn unless_for_other_gpus(&self, nodes: gpu::Nodes) -> Gpus {
        let (target, here) = (&self.session.options.target_archs, gpu::capabilities(&nodes));
        if target.is_empty() || here.iter().any(|sm| target.iter().any(|arch| GpuKind::runs(*sm, *arch))) {
            return Ok(nodes);
        }
        let (target, here) = (GpuKind::spell_all(target.iter().copied()), GpuKind::spell_all(here));
        Err(format!("the stack is for {target}, and this machine has {here}").into())
    }

    /// The GPUs where the ranks run, which a login node does not have itself.
    fn job_gpus(&self) -> Gpus {
        if !is_spread(self.session) {
            return self.local_gpus();
        }
        let record = |finding| self.findings.borrow_mut().push(Finding { subject: gpu::NODES.to_owned(), ..finding });
        let survey = || match gpu::survey(self.job()?) {
            Ok((nodes, _)) if nodes.iter().all(Vec::is_empty) => Err("the ranks see no GPU".to_owned().into()),
            Ok((nodes, uneven)) => {
                uneven.into_iter().for_each(record);
                Ok(nodes)
            }
            Err(finding) => {
                record(*finding);
                Err(Stop::after(Probe::Gpu, "not every node has GPUs that answer"))
            }
        };
        self.job_gpus.get_or_init(survey).clone()
    }

    fn job(&self) -> Result<&Job<'a>, Stop> {
        if self.ranks_failed.get().is_some() {
            return Err(Stop::after(Probe::Mpi, "the mpi probe failed"));
        }
        self.job.get_or_init(|| Job::new(self.session)).as_ref().map_err(|reason| reason.clone().into())
    }

    fn compile(&self) -> Result<Finding, Stop> {
        let toolchain = Toolchain::find(self.session)?;
        let gpus = self.local_gpus().map(|nodes| gpu::capabilities(&nodes));
        let gpus = gpus.as_deref().map_err(|stop| match stop {
            Stop::Skip { reason, .. } => reason.as_str(),
            Stop::Failed(finding) => &finding.summary,
        });
        Ok(compile::verify(self.session, &toolchain, gpus)?)
    }

    fn mpi(&self) -> Result<Vec<Finding>, Stop> {
        let program = mpi::build(self.session)?.program(self.session, Probe::Mpi).or_else(|finding| {
            self.unless_failed(Probe::Compile, "programs do not build")?;
            Err(Stop::from(finding))
        })?;
        let job = self.job()?;
        let in_host_memory = mpi::verify_host_memory(job, &program).inspect_err(|_| {
            self.ranks_failed.get_or_init(|| ());
        })?;
        let in_gpu_memory = mpi::may_be_cuda_aware(self.session).then(|| match self.job_gpus() {
            Ok(_) => mpi::verify_gpu_memory(job, &program),
            Err(stop) => stop.finding(Probe::Mpi, mpi::GPU_BUFFER),
        });
        Ok([in_host_memory].into_iter().chain(in_gpu_memory).collect())
    }

    fn nccl(&self) -> Result<Vec<Finding>, Stop> {
        let library = nccl::library(self.session)?;
        let job = is_spread(self.session).then(|| self.job()).transpose()?;
        let layout = Layout::new(self.session, job, &self.job_gpus()?);
        let own = nccl::verify(self.session, library, layout)?;
        let benchmark = self.session.options.nccl_tests.then(|| nccl::benchmark::verify(self.session, layout));
        Ok([own].into_iter().chain(benchmark).collect())
    }

    /// It is built even where it cannot run.
    fn nvshmem(&self) -> Result<Finding, Stop> {
        self.session.install(Component::NVSHMEM).ok_or_else(|| self.session.lacks(Component::NVSHMEM))?;
        let toolchain = Toolchain::find(self.session)?;
        let install = toolchain.nvshmem.clone()?;
        self.unless_failed(Probe::Compile, "the compile probe failed")?;
        let gpus = self.job_gpus();
        let (program, _) =
            toolchain.build(Probe::Nvshmem, &gpus.as_deref().map(gpu::capabilities).unwrap_or_default())?;
        let nodes = gpus.map_err(|stop| match stop {
            Stop::Skip { reason, cause } => Stop::Skip { reason: format!("{reason} (it compiles and links)"), cause },
            failed => failed,
        })?;
        Ok(nvshmem::verify(self.job()?, install, &program, &nodes)?)
    }
}
