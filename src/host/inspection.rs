//! The inputs of the `software` and `rdma` inspectors, which run after the node itself has been inspected.

use super::node::Node;
use super::{Root, Scope, Variables};

pub struct Inspection<'a> {
    pub root: &'a Root,
    pub scope: &'a Scope,
    /// All of the process's variables; the facts record only some.
    pub variables: &'a Variables,
    pub node: &'a Node,
}
