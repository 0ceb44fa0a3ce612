//! Parses the messages that pdsh, clush and srun themselves print about nodes, such as timeouts and exit codes.

use super::hostlist::{self, HostlistError};

const MAX_NOTE: usize = 100;

/// A launcher's message about how the command ended on some nodes.
pub struct LauncherMessage {
    pub nodes: Vec<String>,
    /// The task number of each node, if srun names exactly one task for each.
    pub tasks: Vec<String>,
    pub end: CommandEnd,
}

#[derive(Clone)]
pub struct CommandEnd {
    /// The launcher's words.
    pub note: String,
    exit_code: Option<u8>,
}

impl CommandEnd {
    /// A long message keeps its end, which says how the command ended. srun's list of tasks comes before that.
    fn read(text: &str) -> Self {
        let start = text.ceil_char_boundary(text.len().saturating_sub(MAX_NOTE));
        let note = format!("{}{}", if start > 0 { "…" } else { "" }, &text[start..]);
        Self { note, exit_code: text.rsplit_once("exit code ").and_then(|(_, code)| code.parse().ok()) }
    }

    /// Whether gpuenv ran and found a failure, or under `--strict` anything but a pass.
    pub fn is_verdict(&self) -> bool {
        self.exit_code == Some(1)
    }
}

pub fn is_launcher(label: &str) -> bool {
    matches!(label, "clush" | "srun" | "salloc" | "sbatch" | "pyxis")
        || ["pdsh@", "slurmstepd"].iter().any(|start| label.starts_with(start))
}

impl LauncherMessage {
    /// Parses `gpu003: ssh exited with exit code 255`, `gpu[3-4] (2): command timeout` and
    /// `error: gpu003: task 2: Killed`. Returns `None` if the line names more than `room` nodes.
    pub fn read(launcher: &str, line: &str, room: usize) -> Option<Self> {
        let (subject, text) = line.trim_start_matches("error: ").split_once(": ").unwrap_or_default();
        let list = subject.split(" (").next().unwrap_or_default();
        let is_shell = launcher == "clush" || launcher.starts_with("pdsh@");
        let names_nodes =
            !list.contains(' ') && (is_shell || (line.starts_with("error: ") && text.starts_with("task")));
        let nodes = match hostlist::expand_at_most(if names_nodes { list } else { "" }, room) {
            Err(HostlistError::TooMany) => return None,
            nodes => nodes.unwrap_or_default(),
        };
        Some(Self { tasks: tasks_in(text, nodes.len()).unwrap_or_default(), nodes, end: CommandEnd::read(text) })
    }
}

/// Reads `task 2: Killed` and `tasks 0-1,5: Exited with exit code 1`, if it names exactly `number` tasks.
fn tasks_in(text: &str, number: usize) -> Option<Vec<String>> {
    let list = text.strip_prefix("task")?.split_once(": ")?.0.rsplit(' ').next()?;
    hostlist::expand_at_most(&format!("[{list}]"), number).ok().filter(|tasks| tasks.len() == number)
}
