use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::node::Node;
use super::rdma::Rdma;
use super::software::Software;
use super::{Problem, Variables};
use crate::stack::document::Format;
use crate::stack::{Stack, Timestamp};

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
