use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::loader::LoadError;
use super::node::Node;
use super::rdma::Rdma;
use super::software::{self, Software};
use super::{Problem, Topic, Variables};
use crate::stack::document::Format;
use crate::stack::{Component, Stack, Timestamp};

/// All that is known of a host. As JSON it is a snapshot.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Facts {
    pub format: Format,
    #[serde(default)]
    pub kind: Kind,
    /// The release of gpuenv that gathered them.
    #[serde(default)]
    pub gpuenv: String,
    /// When the snapshot was taken, in UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    pub node: Node,
    pub software: Software,
    pub rdma: Rdma,
    /// Only those that gpuenv reads, and never a secret.
    pub variables: Variables,
    /// What could not be read.
    #[serde(default)]
    pub problems: Vec<Problem>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Snapshot,
}

impl Facts {
    /// A path that could not be read, so that the facts of one of these topics are incomplete.
    pub fn unread(&self, topics: &[Topic]) -> Option<&Problem> {
        self.problems.iter().find(|problem| problem.hides_any(topics))
    }

    /// One that may hide a library of these names from the loader's search.
    pub fn unread_library(&self, names: &[&str]) -> Option<&Problem> {
        let hides = |problem: &&Problem| problem.hides_any(&[Topic::Libraries, Topic::Variables]);
        self.problems.iter().filter(hides).find(|problem| problem.can_hide(names))
    }

    /// One that may hide a program, such as a compiler.
    pub fn unread_program(&self) -> Option<&Problem> {
        self.problems.iter().find(|problem| problem.hides_any(&[Topic::Software]) && problem.can_hide(&[]))
    }

    /// One that is, or may be, why a library does not load.
    pub fn unread_cause(&self, error: &LoadError) -> Option<&Problem> {
        match error {
            LoadError::NotFound { name, .. } => self.unread_library(&[name]),
            LoadError::NotSearched { path } => self.unread_library(&[&path.to_string_lossy()]),
            LoadError::Unreadable { path } => self.problems.iter().find(|problem| problem.touches(path)),
            _ => None,
        }
    }

    /// One that may hide a copy of this component, or a part of one.
    pub fn unread_copy(&self, component: Component) -> Option<&Problem> {
        self.problems.iter().find(|problem| software::may_hide(problem, component))
    }

    /// What a plan must fit: the system, the driver and the default compiler, and no user-space component.
    pub fn machine(&self) -> Stack {
        let mut stack = Stack::default();
        self.node.describe(&mut stack);
        self.software.describe_machine(&mut stack);
        self.rdma.describe_machine(&mut stack);
        stack
    }

    /// The machine with the copy of each component that would load.
    pub fn stack(&self) -> Stack {
        let mut stack = self.machine();
        self.software.describe_active(&mut stack);
        self.rdma.describe_active(&mut stack);
        stack
    }
}
