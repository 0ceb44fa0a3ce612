//! Turns a root directory into [`Facts`]. The only code that inspects the host; it never judges.

mod facts;
pub mod loader;
pub mod node;
mod problem;
pub mod rdma;
mod redact;
mod root;
pub mod software;
mod variables;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::process::Background;
use node::Node;
use node::nvml::Question;

pub use facts::Facts;
pub use problem::{Problem, Topic, Trouble};
pub use redact::redact;
pub use root::Root;

/// Environment variables by name.
pub type Variables = BTreeMap<String, String>;

/// How long a whole inspection may take before what is still running counts as hung.
pub const DEADLINE: Duration = Duration::from_secs(15);

const LEAST_WAIT: Duration = Duration::from_millis(500);

/// What to look at, beside the root itself.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Judge this process by its own environment, limits and mapped libraries, instead of `proc/self`.
    pub pid: Option<u32>,
    /// Use these variables instead of the process's: an environment as it would be once activated.
    pub variables: Option<Variables>,
    /// The prefixes of the packages in gpuenv's store.
    pub store_prefixes: Vec<PathBuf>,
}

/// What the inspectors of software and RDMA start from.
pub struct Inspection<'a> {
    pub root: &'a Root,
    pub scope: &'a Scope,
    /// All of the process's variables; [`Facts`] keeps only some.
    pub variables: &'a Variables,
    pub node: &'a Node,
}

/// Goes by files, and asks NVML only where they do not tell which GPUs and driver there are.
pub fn inspect(root: &Root, scope: &Scope) -> Facts {
    gather(root, scope, DEADLINE, false)
}

/// Also asks NVML, while the files are being read, for what only it knows: memory, MIG and the fabric's state.
pub fn examine(root: &Root, scope: &Scope, deadline: Duration) -> Facts {
    gather(root, scope, deadline, true)
}

fn gather(root: &Root, scope: &Scope, deadline: Duration, with_nvml: bool) -> Facts {
    let started = Instant::now();
    let left = || deadline.saturating_sub(started.elapsed());
    let blank =
        || Facts { gpuenv: env!("CARGO_PKG_VERSION").to_owned(), problems: root.problems(), ..Facts::default() };
    // NVML would load a driver that is not loaded and make its device nodes, and an inspection changes nothing.
    let is_up = || root.exists(node::DRIVER_BANNER) && root.exists("/dev/nvidiactl");
    let question = (with_nvml && root.is_live() && is_up()).then(Question::ask);
    let own = scope.clone();
    let first = Part::start(root, move |root| (node::inspect(root, own.pid), variables(root, &own)));
    let Some((node, variables)) = first.finish(left()) else {
        return blank();
    };
    let shared = Arc::new((scope.clone(), variables, node));
    let software = Part::start(&root.about(Topic::Software), with(&shared, software::inspect));
    let rdma = Part::start(&root.about(Topic::Adapters), with(&shared, rdma::inspect));
    let (software, rdma) = (software.finish(left()).unwrap_or_default(), rdma.finish(left()).unwrap_or_default());
    let mut node = shared.2.clone();
    let has_nvml = software.libraries.get("libnvidia-ml.so.1").is_some_and(|library| !library.stub);
    let question = question.or_else(|| (root.is_live() && has_nvml && node.only_nvml_knows()).then(Question::ask));
    if let Some(question) = question {
        node.take_answer(question.answer(left()));
    }
    if node.driver.is_none() || node.mismatched(&software).next().is_some() || node.has_packages_of_another_module() {
        let own = node.clone();
        let unpacking = Part::start(&root.about(Topic::Kernels), |root| own.with_unpacked_modules(root));
        node = unpacking.finish(left()).unwrap_or(node);
    }
    node.nvidia.params.retain(|name, _| variables::JUDGED.driver_parameters.contains(name));
    let variables = variables::worth_keeping(&shared.1);
    Facts { node, software, rdma, variables, ..blank() }
}

/// Whether a directory holds a system, or at least a part of one.
pub fn is_system(root: &Root) -> bool {
    let marks = [
        "/etc/os-release",
        "/usr/lib",
        "/usr/bin",
        "/usr/local",
        "/proc/sys",
        "/proc/driver",
        "/sys/class",
        "/sys/bus",
    ];
    marks.iter().any(|mark| root.exists(mark))
}

/// The variables of the process that `scope` names.
pub fn variables(root: &Root, scope: &Scope) -> Variables {
    scope.variables.clone().unwrap_or_else(|| variables::of_process(&root.about(Topic::Variables), scope.pid))
}

fn with<T>(shared: &Arc<(Scope, Variables, Node)>, inspect: fn(&Inspection) -> T) -> impl FnOnce(&Root) -> T + use<T> {
    let shared = Arc::clone(shared);
    move |root| inspect(&Inspection { root, scope: &shared.0, variables: &shared.1, node: &shared.2 })
}

/// One inspector on a thread of its own, so that a dead mount stops only that one.
struct Part<T> {
    root: Root,
    work: Background<T>,
}

impl<T: Send + 'static> Part<T> {
    fn start(root: &Root, work: impl FnOnce(&Root) -> T + Send + 'static) -> Self {
        let root = root.watched();
        let own = root.clone();
        Self { root, work: Background::start(move || work(&own)) }
    }

    fn finish(self, deadline: Duration) -> Option<T> {
        // One part that used up the time must not make the next look hung.
        let result = self.work.wait(deadline.max(LEAST_WAIT));
        if result.is_none() {
            self.root.report(self.root.last_path(), Trouble::Hung);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_that_never_returns_becomes_a_problem_with_its_path() {
        let root = Root::at("/nonexistent");
        let (touched, wait_for_touch) = std::sync::mpsc::channel();
        let part = Part::start(&root, move |root| {
            root.exists("/nfs");
            touched.send(()).unwrap();
            loop {
                std::thread::park();
            }
        });
        wait_for_touch.recv().unwrap();
        assert_eq!(part.finish(Duration::ZERO), None::<()>);
        assert_eq!(root.problems(), [Problem { path: "/nfs".into(), trouble: Trouble::Hung, hides: [].into() }]);
    }
}
