//! Parses the messages that pdsh, clush and srun themselves print about nodes, such as timeouts and exit codes.

use super::hostlist::{self, HostlistError};

/// A launcher's message about how the command ended on some nodes.
pub struct LauncherMessage<'a> {
    pub nodes: Vec<String>,
    /// The task number of each node, if srun names exactly one task for each.
    pub tasks: Vec<String>,
    pub text: &'a str,
}

pub fn is_launcher(label: &str) -> bool {
    matches!(label, "clush" | "srun" | "salloc" | "sbatch" | "pyxis")
        || ["pdsh@", "slurmstepd"].iter().any(|start| label.starts_with(start))
}

impl<'a> LauncherMessage<'a> {
    /// Parses `gpu003: ssh exited with exit code 255`, `gpu[3-4] (2): command timeout` and
    /// `error: gpu003: task 2: Killed`. Returns `None` if the line names more than `room` nodes.
    pub fn read(launcher: &str, line: &'a str, room: usize) -> Option<Self> {
        let (subject, text) = line.trim_start_matches("error: ").split_once(": ").unwrap_or_default();
        let list = subject.split(" (").next().unwrap_or_default();
        let is_shell = launcher == "clush" || launcher.starts_with("pdsh@");
        let names_nodes =
            !list.contains(' ') && (is_shell || (line.starts_with("error: ") && text.starts_with("task")));
        let nodes = match hostlist::expand_at_most(if names_nodes { list } else { "" }, room) {
            Err(HostlistError::TooMany) => return None,
            nodes => nodes.unwrap_or_default(),
        };
        Some(Self { tasks: tasks_in(text, nodes.len()).unwrap_or_default(), nodes, text })
    }
}

/// Reads `task 2: Killed` and `tasks 0-1,5: Exited with exit code 1`, if it names exactly `number` tasks.
fn tasks_in(text: &str, number: usize) -> Option<Vec<String>> {
    let list = text.strip_prefix("task")?.split_once(": ")?.0.rsplit(' ').next()?;
    hostlist::expand_at_most(&format!("[{list}]"), number).ok().filter(|tasks| tasks.len() == number)
}
