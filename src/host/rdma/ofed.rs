//! Detects MLNX_OFED and DOCA-OFED: which is installed, and whose kernel driver is loaded.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::host::Root;
use crate::host::node::Node;
use crate::stack::Version;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Ofed {
    /// The version that `ofed_info` prints, such as `24.10-1.1.4.0`. DOCA-OFED has such a version too.
    pub version: Option<Version>,
    pub is_doca: bool,
    /// DOCA's own version, from its packages.
    pub doca: Option<Version>,
    /// The version of the loaded `mlx5_core`. The distribution's driver has none.
    pub module: Option<Version>,
    /// The target of `/usr/src/ofa_kernel/default`, which is the build that GPU modules take their symbols from.
    pub default_build: Option<PathBuf>,
}

pub(super) fn read(root: &Root, node: &Node) -> Option<Ofed> {
    let script = root.text("/usr/bin/ofed_info").unwrap_or_default();
    let (mlnx, internal) = (number_after(&script, "MLNX_OFED_LINUX-"), number_after(&script, "OFED-internal-"));
    let doca_packages = ["doca-ofed", "doca-host", "doca-all", "doca-networking", "doca-roce"];
    let doca = doca_packages.iter().find_map(|name| node.package(name)?.release());
    // The drivers of older distributions all report 5.0-0, so only a longer version is OFED's.
    let module = root.text("/sys/module/mlx5_core/version").and_then(|text| text.parse::<Version>().ok());
    let ofed = Ofed {
        is_doca: doca.is_some() || (mlnx.is_none() && internal.is_some()),
        version: mlnx.or(internal),
        doca,
        module: module.filter(|version| version.fields().len() > 3),
        default_build: default_build(root),
    };
    (ofed.version.is_some() || ofed.module.is_some()).then_some(ofed)
}

/// The link may go through `/etc/alternatives`, and its final target may no longer exist.
fn default_build(root: &Root) -> Option<PathBuf> {
    let next = |link: &PathBuf| link.is_absolute().then(|| root.read_link(link)).flatten();
    std::iter::successors(root.read_link("/usr/src/ofa_kernel/default"), next).take(4).last()
}

/// `ofed_info` is a script that contains its output as text, so it need not be run.
fn number_after(script: &str, marker: &str) -> Option<Version> {
    let number = |rest: &str| {
        let digits = rest.split(|c: char| !c.is_ascii_digit() && !".-".contains(c)).next()?;
        digits.trim_end_matches(['.', '-']).parse().ok()
    };
    script.split(marker).skip(1).find_map(number)
}
