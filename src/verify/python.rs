//! The `python` probe. It imports each framework of the active Python in a process of its own, and checks what that
//! computes on the GPUs. This file is the parent's side, and `programs/frameworks.py` is the child's.

use std::path::{Path, PathBuf};
use std::process::Command;

use itertools::Itertools;
use serde::Deserialize;
use tempfile::TempDir;

use super::child::marked;
use super::failure::{self, ProbeResult};
use super::ranks::{Job, JobResult};
use super::session::may_be_file;
use super::{Launch, Options, Probe, Session};
use crate::host::Variables;
use crate::stack::{Component, Finding, Status, count, lookup};

const SCRIPT: &str = include_str!("programs/frameworks.py");
const MODULE: &str = "gpuenv-module ";
/// The key in a finding's details that holds the framework's own account of its version.
pub const VERSION: &str = "version";
const GPUS: &str = "gpus";
const HAS_CUDA: &str = "has_cuda";

const SETTINGS: [(&str, &str); 8] = [
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("PYTHONUNBUFFERED", "1"),
    // JAX and TensorFlow would otherwise take most of the memory of GPUs that others may be using.
    ("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
    ("TF_FORCE_GPU_ALLOW_GROWTH", "true"),
    // Nothing may leave this node.
    ("NCCL_SOCKET_IFNAME", "=lo"),
    ("ORT_DISABLE_TELEMETRY", "1"),
    // The warnings that explain a failure must reach standard error, without TensorFlow's notices around them.
    ("NCCL_DEBUG_FILE", "/dev/stderr"),
    ("TF_CPP_MIN_LOG_LEVEL", "1"),
];
/// The variables that name a directory in which a framework writes.
const CACHES: [&str; 2] = ["CUPY_CACHE_DIR", "KERAS_HOME"];
/// The variables that would send the child to another host or to a job's own files, or keep it waiting for input.
const REMOVED: [&str; 7] = [
    "NCCL_COMM_ID",
    "NCCL_SOCKET_FAMILY",
    "MASTER_ADDR",
    "JAX_COORDINATOR_ADDRESS",
    "JAX_COMPILATION_CACHE_DIR",
    "TF_CONFIG",
    "PYTHONINSPECT",
];

/// What a child that passed reports.
#[derive(Deserialize)]
struct Outcome {
    version: String,
    has_cuda: bool,
    /// What gave right results, such as `a convolution`.
    checked: Vec<String>,
    /// The number of GPUs that it ran on.
    gpus: usize,
    /// Whether an all-reduce was among them.
    summed: bool,
    remark: String,
}

/// The number of GPUs to use, or the reason why there is none.
pub type Gpus<'a> = Result<usize, &'a str>;

pub struct Python<'a> {
    session: &'a Session<'a>,
    interpreter: PathBuf,
    /// Holds the script, so that the script's directory, from which Python imports, has nothing else.
    scratch: TempDir,
    variables: Variables,
    /// The session's options, without those that would start ranks on other nodes.
    options: Options,
}

/// The Python that the user's programs run in. As for `doctor`, an environment that is first on `PATH` comes before
/// one that a variable names.
pub fn interpreter(session: &Session) -> Option<PathBuf> {
    let in_dir =
        |dir: PathBuf| ["python3", "python"].iter().find_map(|name| which::which_in(name, Some(&dir), "/").ok());
    let dirs = session.variables.get("PATH").into_iter().flat_map(std::env::split_paths);
    let on_path = dirs.filter(|dir| dir.is_absolute()).find_map(in_dir);
    let is_of_environment = |program: &PathBuf| {
        let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
        may_be_file(&prefix.join("pyvenv.cfg")) || lookup::is_dir(&prefix.join("conda-meta")).unwrap_or(false)
    };
    let named = ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().filter_map(|name| session.variables.get(*name));
    let mut named =
        named.filter(|prefix| !prefix.is_empty()).filter_map(|prefix| in_dir(Path::new(prefix).join("bin")));
    on_path.clone().filter(is_of_environment).or_else(|| named.next()).or(on_path)
}

impl<'a> Python<'a> {
    pub fn new(session: &'a Session<'a>, interpreter: PathBuf) -> ProbeResult<Self> {
        let scratch = failure::started(Probe::Python, TempDir::new())?;
        let variables = child_variables(session, scratch.path());
        let options = Options { launch: Launch::default(), ..session.options.clone() };
        let python = Self { session, interpreter, scratch, variables, options };
        failure::started(Probe::Python, fs_err::write(python.script(), SCRIPT))?;
        Ok(python)
    }

    pub fn path(&self) -> &Path {
        &self.interpreter
    }

    fn script(&self) -> PathBuf {
        self.scratch.path().join("gpuenv-probe.py")
    }

    /// The session in which the children run.
    fn local(&self) -> Session<'_> {
        Session { variables: &self.variables, options: &self.options, cache: None, ..*self.session }
    }

    /// The frameworks that this Python could import. It imports none of them.
    pub fn frameworks(&self) -> ProbeResult<Vec<Component>> {
        let session = self.local();
        let wanted = Component::frameworks().map(|(_, one)| format!("{}={}", one.module, one.distributions.join(",")));
        let mut command = session.command(&self.interpreter);
        let output = failure::run(&session, Probe::Python, command.arg(self.script()).arg("find").args(wanted))?;
        if !output.end.success() {
            return Err(failure::of(&session, Probe::Python, &self.interpreter.display().to_string(), &output).into());
        }
        let found = Component::frameworks().filter(|(_, one)| marked(&output, MODULE).contains(one.module.as_str()));
        Ok(found.map(|(component, _)| component).collect())
    }

    pub fn verify(&self, component: Component, gpus: Gpus) -> ProbeResult {
        let session = self.local();
        let ranks = self.run(&session, component, gpus.unwrap_or(0))?;
        let python = format!("Python: {}", self.interpreter.display());
        ranks.check(component.title()).map_err(|failure| failure.evidence(&python))?;
        let outcome = ranks.results.first().and_then(|rank| serde_json::from_str::<Outcome>(&rank.text).ok());
        let outcome = outcome.ok_or_else(|| failure::of(&session, Probe::Python, component.title(), &ranks.output))?;
        let (status, summary) = verdict(component, &outcome, gpus, ranks.size);
        let mut finding = Probe::Python.finding(status, "", summary).evidence(python);
        finding.details.insert(VERSION.to_owned(), outcome.version.into());
        finding.details.insert(GPUS.to_owned(), outcome.gpus.into());
        finding.details.insert(HAS_CUDA.to_owned(), outcome.has_cuda.into());
        Ok(finding)
    }

    /// mpi4py gets a rank for each GPU, and at least two, if there is an mpirun. The others start their own processes.
    fn run<'s>(&self, session: &'s Session<'s>, component: Component, gpus: usize) -> ProbeResult<JobResult<'s>> {
        let module = component.definition().python.as_ref().map_or("", |framework| &framework.module);
        let with_arguments = |mut command: Command| {
            command.arg(self.script()).args(["check", module, &gpus.to_string()]);
            command
        };
        if let Some(Ok(job)) = (component == Component::MPI4PY).then(|| Job::new(session)) {
            return job.run(Probe::Python, gpus.max(2), &with_arguments(Command::new(&self.interpreter)));
        }
        let output = failure::run(session, Probe::Python, &mut with_arguments(session.command(&self.interpreter)))?;
        Ok(JobResult::new(session, Probe::Python, output))
    }
}

fn verdict(component: Component, outcome: &Outcome, gpus: Gpus, ranks: usize) -> (Status, String) {
    let name = format!("{} {}", component.title(), outcome.version);
    let place = match outcome.gpus {
        _ if component == Component::MPI4PY => count(ranks, "rank"),
        0 => "the CPU".to_owned(),
        gpus => count(gpus, "GPU"),
    };
    let did = match outcome.checked.split_last() {
        None => "imports".to_owned(),
        Some((only, [])) => format!("ran {only} on {place}"),
        Some((last, others)) => format!("ran {} and {last} on {place}", others.join(", ")),
    };
    let (status, remark) = match gpus {
        _ if !outcome.has_cuda => (Status::Skip, "it is built without CUDA"),
        Err(reason) => return (Status::Skip, format!("{} {did}; no GPU was tested: {reason}", name.trim())),
        Ok(_) if outcome.checked.is_empty() => (Status::Skip, "gpuenv has no computation for it"),
        Ok(1) if outcome.summed && outcome.remark.is_empty() => (Status::Ok, "with one GPU no link was tested"),
        Ok(_) => (Status::Ok, outcome.remark.as_str()),
    };
    (status, [&format!("{} {did}", name.trim()), remark].iter().filter(|part| !part.is_empty()).join("; "))
}

/// Warns of the builds without CUDA if no framework computed on a GPU. Beside one that did, such a build is usually
/// there on purpose, as PyTorch is for its data loaders beside JAX.
pub fn warn_of_cpu_builds(findings: &mut [Finding]) {
    let used_gpus = |one: &Finding| one.details.get(GPUS).is_some_and(|gpus| gpus != 0);
    if findings.iter().any(|finding| used_gpus(finding) && finding.subject != Component::MPI4PY.name()) {
        return;
    }
    for finding in findings.iter_mut().filter(|one| one.details.get(HAS_CUDA).is_some_and(|has| has == false)) {
        finding.status = Status::Warn;
        finding.fix.push("install a build for CUDA in its place".to_owned());
    }
}

fn child_variables(session: &Session, scratch: &Path) -> Variables {
    let mut variables = session.variables.clone();
    variables.retain(|name, _| !REMOVED.contains(&name.as_str()));
    variables.extend(SETTINGS.map(|(name, value)| (name.to_owned(), value.to_owned())));
    variables.extend(CACHES.map(|name| (name.to_owned(), scratch.join("cache").display().to_string())));
    variables.entry("NCCL_DEBUG".to_owned()).or_insert_with(|| "WARN".to_owned());
    // An empty or relative entry would make Python import from the working directory.
    if let Some(list) = variables.get_mut("PYTHONPATH") {
        *list = list.split(':').filter(|dir| dir.starts_with('/')).join(":");
    }
    variables
}
