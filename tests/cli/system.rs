//! `plan --system` on trees, and `install --system` in a chroot.
//!
//! Nothing here may run `install --system` as root on the machine itself: `unprivileged` and `Chroot` are the only
//! ways to it.

pub mod chroot;
mod debian;
mod gdrdrv;
mod guards;
mod headers;
mod plans;
mod stand_ins;
mod trial;

use serde_json::Value;

use crate::support::Ran;
use crate::support::tree::{Model, Tree};

/// Ubuntu 22.04 with two GPUs and no driver.
fn bare(model: Model) -> Tree {
    let tree = Tree::new();
    tree.gpus(model, 2).kernel(crate::support::tree::KERNEL, None);
    tree
}

fn plan(tree: &Tree, flags: &str) -> Ran {
    tree.run(&["plan", "--system", "--json"].into_iter().chain(flags.split_whitespace()).collect::<Vec<_>>())
}

fn steps(plan: &Ran) -> Vec<Value> {
    plan.json()["steps"].as_array().unwrap().clone()
}

/// Each step as `component=source`.
fn order(plan: &Ran) -> String {
    let name = |step: &Value| format!("{}={}", step["component"].as_str().unwrap(), step["source"].as_str().unwrap());
    steps(plan).iter().map(name).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn step(plan: &Ran, component: &str) -> Value {
    steps(plan).into_iter().find(|step| step["component"] == component).unwrap_or_else(|| panic!("{}", plan.stdout))
}

/// A step's commands, one a line.
#[track_caller]
fn commands(plan: &Ran, component: &str) -> String {
    let commands: Vec<Vec<String>> = serde_json::from_value(step(plan, component)["commands"].clone()).unwrap();
    commands.iter().map(|command| command.join(" ") + "\n").collect()
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no `{part}` in its place in:\n{text}")).1;
    }
}
