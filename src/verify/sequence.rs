//! Runs the probes in order. When one fails, the probes that depend on it are skipped, so one cause gives one `fail`.

use std::cell::{Cell, OnceCell, RefCell};

use strum::VariantArray;
use tracing::debug;

use super::compile::{self, Toolchain};
use super::failure::DRIVER_LIBRARY;
use super::nccl::{self, GpuLayout};
use super::python::Python;
use super::ranks::{Job, is_multi_node};
use super::requirements::has_failed;
use super::{Probe, Session, bandwidth, gpu, mpi, nvshmem, python, rdma};
use crate::stack::{Component, Finding, FindingId, GpuKind, Status};

/// Why a probe ended early.
#[derive(Clone)]
enum EarlyExit {
    Skip { reason: String, cause: Option<Probe> },
    Failed(Box<Finding>),
}

impl EarlyExit {
    fn after(cause: Probe, reason: &str) -> Self {
        Self::Skip { reason: reason.to_owned(), cause: Some(cause) }
    }

    fn reason(&self) -> &str {
        match self {
            Self::Skip { reason, .. } => reason,
            Self::Failed(finding) => &finding.summary,
        }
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

impl From<String> for EarlyExit {
    fn from(reason: String) -> Self {
        Self::Skip { reason, cause: None }
    }
}

impl From<Box<Finding>> for EarlyExit {
    fn from(finding: Box<Finding>) -> Self {
        Self::Failed(finding)
    }
}

type Gpus = Result<gpu::Nodes, EarlyExit>;

struct Sequence<'a> {
    session: &'a Session<'a>,
    findings: RefCell<Vec<Finding>>,
    local_gpus: OnceCell<Gpus>,
    job_gpus: OnceCell<Gpus>,
    job: OnceCell<Result<Job<'a>, String>>,
    /// Whether the `mpi` probe's host-memory test failed, in which case no other probe starts ranks.
    ranks_failed: Cell<bool>,
}

pub fn run<'a>(session: &'a Session<'a>) -> Vec<Finding> {
    let sequence = Sequence {
        session,
        findings: RefCell::default(),
        local_gpus: OnceCell::new(),
        job_gpus: OnceCell::new(),
        job: OnceCell::new(),
        ranks_failed: Cell::new(false),
    };
    for probe in Probe::VARIANTS.iter().copied().filter(|probe| session.options.asks(*probe)) {
        debug!("starting the {probe} probe");
        let ended_early = |exit| vec![sequence.skip_if_driverless(probe, exit).finding(probe, "")];
        sequence.record(sequence.probe(probe).unwrap_or_else(ended_early));
    }
    sequence.findings.into_inner()
}

impl<'a> Sequence<'a> {
    fn record(&self, findings: impl IntoIterator<Item = Finding>) {
        let log = |finding: &Finding| debug!("{} is {}: {}", finding.id, finding.status, finding.summary);
        self.findings.borrow_mut().extend(findings.into_iter().inspect(log));
    }

    fn probe(&self, probe: Probe) -> Result<Vec<Finding>, EarlyExit> {
        self.unless_damaged(probe)?;
        match probe {
            Probe::Gpu => {
                // `local_gpus` records the findings itself, because another probe may be the first to call it.
                let _ = self.local_gpus();
                Ok(Vec::new())
            }
            Probe::Bandwidth => self.local_gpus().map(|_| bandwidth::verify(self.session)),
            Probe::Compile => Ok(vec![self.compile()?]),
            Probe::Rdma => Ok(rdma::run(self.session, probe)),
            Probe::Gpudirect => {
                self.local_gpus()?;
                self.unless_failed(Probe::Rdma, "RDMA fails in host memory")?;
                Ok(rdma::run(self.session, probe))
            }
            Probe::Mpi => self.mpi(),
            Probe::Nccl => self.nccl(),
            Probe::Nvshmem => Ok(vec![self.nvshmem()?]),
            Probe::Python => self.python(),
        }
    }

    /// Turns a failure into a skip if the linker or loader only missed `libcuda.so.1` on a machine without GPUs. Some
    /// MPIs link that library, and so can neither build nor start there.
    fn skip_if_driverless(&self, probe: Probe, exit: EarlyExit) -> EarlyExit {
        let misses_driver = |finding: &Finding| finding.possible_causes.contains(&FindingId::DriverMissing);
        let facts = self.session.facts;
        let has_no_driver = facts.node.gpus.is_empty() && !facts.software.libraries.contains_key(DRIVER_LIBRARY);
        match exit {
            EarlyExit::Failed(finding) if has_no_driver && !is_multi_node(self.session) && misses_driver(&finding) => {
                EarlyExit::after(Probe::Gpu, &format!("a library that the {probe} probe links needs the NVIDIA driver"))
            }
            exit => exit,
        }
    }

    /// Fails if the environment has the probe's package but it is unusable, so that damage is never reported as a skip.
    fn unless_damaged(&self, probe: Probe) -> Result<(), EarlyExit> {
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
        Err(EarlyExit::Failed(finding.fix("gpuenv run -- gpuenv doctor, with the same --env").into()))
    }

    fn unless_failed(&self, cause: Probe, reason: &str) -> Result<(), EarlyExit> {
        if has_failed(cause.id(), &self.findings.borrow()) { Err(EarlyExit::after(cause, reason)) } else { Ok(()) }
    }

    /// Runs the `gpu` probe once, for whichever probe first needs a GPU. If the user did not ask for it, only its
    /// failures are reported.
    fn local_gpus(&self) -> Gpus {
        let check = || {
            let findings = gpu::verify(self.session);
            let (passed, first) = (gpu::passed(&findings), findings.first().map(|first| first.summary.clone()));
            let shown = |finding: &Finding| self.session.options.asks(Probe::Gpu) || finding.status == Status::Fail;
            self.record(findings.into_iter().filter(shown));
            self.unless_failed(Probe::Gpu, "the gpu probe failed")?;
            if passed.is_empty() {
                return Err(EarlyExit::after(Probe::Gpu, &first.unwrap_or_default()));
            }
            self.unless_for_other_gpus(vec![passed])
        };
        self.local_gpus.get_or_init(check).clone()
    }

    /// Skips GPUs that cannot run the install's target architectures. A login node may have such a GPU of its own.
    fn unless_for_other_gpus(&self, nodes: gpu::Nodes) -> Gpus {
        let (target, here) = (&self.session.options.target_archs, gpu::capabilities(&nodes));
        if target.is_empty() || here.iter().any(|sm| target.iter().any(|arch| GpuKind::runs(*sm, *arch))) {
            return Ok(nodes);
        }
        let (target, here) = (GpuKind::spell_all(target.iter().copied()), GpuKind::spell_all(here));
        Err(format!("the stack is for {target}, and this machine has {here}").into())
    }

    /// The GPUs of the nodes where the ranks run. They can exist even if this node, such as a login node, has none.
    fn job_gpus(&self) -> Gpus {
        if !is_multi_node(self.session) {
            return self.local_gpus();
        }
        let record = |finding| self.record([Finding { subject: gpu::NODES.to_owned(), ..finding }]);
        let survey = || match gpu::list_by_node(self.job()?) {
            Ok((nodes, _)) if nodes.iter().all(Vec::is_empty) => Err("the ranks see no GPU".to_owned().into()),
            Ok((nodes, uneven)) => {
                uneven.into_iter().for_each(record);
                Ok(nodes)
            }
            Err(finding) => {
                record(*finding);
                Err(EarlyExit::after(Probe::Gpu, "not every node has GPUs that answer"))
            }
        };
        self.job_gpus.get_or_init(survey).clone()
    }

    fn job(&self) -> Result<&Job<'a>, EarlyExit> {
        if self.ranks_failed.get() {
            return Err(EarlyExit::after(Probe::Mpi, "the mpi probe failed"));
        }
        self.job.get_or_init(|| Job::new(self.session)).as_ref().map_err(|reason| reason.clone().into())
    }

    fn compile(&self) -> Result<Finding, EarlyExit> {
        let toolchain = Toolchain::find(self.session)?;
        let gpus = self.local_gpus().map(|nodes| gpu::capabilities(&nodes));
        Ok(compile::verify(self.session, &toolchain, gpus.as_deref().map_err(EarlyExit::reason))?)
    }

    fn mpi(&self) -> Result<Vec<Finding>, EarlyExit> {
        let program = mpi::build(self.session)?.program(self.session, Probe::Mpi).or_else(|finding| {
            self.unless_failed(Probe::Compile, "programs do not build")?;
            Err(EarlyExit::from(finding))
        })?;
        let job = self.job()?;
        let in_host_memory = mpi::verify_host_memory(job, &program).inspect_err(|_| self.ranks_failed.set(true))?;
        let in_gpu_memory = mpi::may_be_cuda_aware(self.session).then(|| match self.job_gpus() {
            Ok(_) => mpi::verify_gpu_memory(job, &program),
            Err(exit) => exit.finding(Probe::Mpi, mpi::GPU_BUFFER),
        });
        Ok([in_host_memory].into_iter().chain(in_gpu_memory).collect())
    }

    fn nccl(&self) -> Result<Vec<Finding>, EarlyExit> {
        let library = nccl::library(self.session)?;
        let job = is_multi_node(self.session).then(|| self.job()).transpose()?;
        let layout = GpuLayout::new(self.session, job, &self.job_gpus()?);
        let own = nccl::verify(self.session, library, layout)?;
        let benchmark = self.session.options.nccl_tests.then(|| nccl::benchmark::verify(self.session, layout));
        Ok([own].into_iter().chain(benchmark).collect())
    }

    /// The program is built even if it cannot run here, so that build errors are still found.
    fn nvshmem(&self) -> Result<Finding, EarlyExit> {
        self.session.install(Component::NVSHMEM).ok_or_else(|| self.session.missing_reason(Component::NVSHMEM))?;
        let toolchain = Toolchain::find(self.session)?;
        let install = toolchain.nvshmem.clone()?;
        self.unless_failed(Probe::Compile, "the compile probe failed")?;
        let gpus = self.job_gpus();
        let capabilities = gpus.as_deref().map(gpu::capabilities).unwrap_or_default();
        let (program, _) = toolchain.build(Probe::Nvshmem, &capabilities)?;
        let nodes = gpus.map_err(|exit| match exit {
            EarlyExit::Skip { reason, cause } => EarlyExit::Skip { reason: reason + " (it compiles and links)", cause },
            failed => failed,
        })?;
        Ok(nvshmem::verify(self.job()?, install, &program, &nodes)?)
    }

    /// One finding for each framework. They are imported even if there is no GPU, so that such errors are still found.
    fn python(&self) -> Result<Vec<Finding>, EarlyExit> {
        let (session, options) = (self.session, self.session.options);
        let is_named = options.names(Probe::Python);
        // A gpuenv environment holds no framework, and only its own components are tested unless more is asked for.
        if session.environment.is_some() && !is_named {
            return Ok(Vec::new());
        }
        let python =
            Python::new(session, python::interpreter(session).ok_or("there is no Python on PATH".to_owned())?)?;
        // Those who did not ask about Python may have no use for the one on PATH, so it need not even start.
        let mut frameworks = python
            .frameworks()
            .map_err(|failure| if is_named { EarlyExit::from(failure) } else { failure.summary.into() })?;
        if frameworks.is_empty() {
            return Err(format!("{} has no framework that gpuenv knows", python.path().display()).into());
        }
        let wants_all =
            options.probes.contains(&Probe::Python) || (options.probes.is_empty() && session.environment.is_none());
        frameworks.retain(|component| wants_all || options.requires(*component));
        let gpus = self.local_gpus().map(|nodes| gpu::usable_per_node(&nodes));
        let cause = if let Err(EarlyExit::Skip { cause, .. }) = &gpus { cause.map(Probe::id) } else { None };
        let verify = |component: Component| {
            let finding = match python.verify(component, gpus.as_ref().copied().map_err(EarlyExit::reason)) {
                Ok(finding) => Finding { cause, ..finding },
                Err(failure) => match self.skip_if_driverless(Probe::Python, failure.into()) {
                    EarlyExit::Failed(failure) => *failure,
                    EarlyExit::Skip { .. } => {
                        let summary = format!("{} was not tested: it needs the NVIDIA driver", component.title());
                        Finding { cause, ..Probe::Python.finding(Status::Skip, "", summary) }
                    }
                },
            };
            Finding { subject: component.to_string(), ..finding }
        };
        let mut findings = Vec::from_iter(frameworks.into_iter().map(verify));
        if is_named && gpus.is_ok() {
            python::warn_of_cpu_builds(&mut findings);
        }
        Ok(findings)
    }
}
