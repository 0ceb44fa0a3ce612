//! Inspects the loaded NVIDIA kernel module and its device nodes.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::DeserializeFromStr;

use super::{Access, Process};
use crate::host::{Root, Topic};
use crate::stack::{Version, keyword_from_str};

pub const DRIVER_BANNER: &str = "/proc/driver/nvidia/version";

/// NixOS builds this directory into its programs' search paths.
const IN_NIXOS: &str = "/run/opengl-driver/lib";

/// Driver directories outside the usual paths: on NixOS, in a Kubernetes pod, and on GPU Operator and GKE hosts.
const SEPARATE_DIRS: [&str; 6] = [
    IN_NIXOS,
    "/usr/local/nvidia/lib64",
    "/run/nvidia/driver/usr/lib64",
    "/run/nvidia/driver/usr/lib/x86_64-linux-gnu",
    "/run/nvidia/driver/usr/lib/aarch64-linux-gnu",
    "/home/kubernetes/bin/nvidia/lib64",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(Serialize, DeserializeFromStr, JsonSchema, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Flavour {
    Open,
    Proprietary,
}
keyword_from_str!(Flavour, "module flavour");

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Nvidia {
    /// The flavour of the loaded module.
    pub flavour: Option<Flavour>,
    /// `/proc/driver/nvidia/params`, without the quotes around text.
    pub params: BTreeMap<String, String>,
    /// `/dev/nvidiactl`.
    pub control: Access,
    /// `/dev/nvidia-uvm`.
    pub uvm: Access,
    /// Whether nvidia-modprobe is installed and can run as root, so that modules and device nodes appear on demand.
    pub on_demand: bool,
    /// DKMS builds whose `source` link is broken, which stops DKMS from building.
    pub stale_dkms: Vec<String>,
    /// The separate directory in which Kubernetes or NixOS keeps the driver's libraries. The loader may not search it.
    pub kept_apart: Option<PathBuf>,
}

impl Nvidia {
    /// The driver's directory, if this is a Kubernetes host that keeps the driver outside its own system for the pods.
    pub fn pod_driver_dir(&self) -> Option<&Path> {
        self.kept_apart.as_deref().filter(|dir| !dir.starts_with("/usr") && !self.is_nixos_driver())
    }

    pub fn is_nixos_driver(&self) -> bool {
        self.kept_apart.as_deref() == Some(Path::new(IN_NIXOS))
    }
}

pub fn separate_driver_dir(root: &Root) -> Option<PathBuf> {
    let root = root.about(Topic::OtherCopies);
    SEPARATE_DIRS.iter().map(Path::new).find(|dir| root.exists(dir.join("libcuda.so.1"))).map(Path::to_owned)
}

pub fn inspect(root: &Root, process: &Process) -> (Option<Version>, Nvidia) {
    let banner = root.text(DRIVER_BANNER).unwrap_or_default();
    let banner = banner.lines().next().unwrap_or_default();
    let in_banner = banner.split_whitespace().filter(|word| word.contains('.')).find_map(|word| word.parse().ok());
    let flavour = if banner.contains("Open Kernel Module") { Flavour::Open } else { Flavour::Proprietary };
    let helper = root.about(Topic::Setup).metadata("/usr/bin/nvidia-modprobe");
    let settings = root.about(Topic::System).text("/proc/driver/nvidia/params");
    let nvidia = Nvidia {
        flavour: in_banner.is_some().then_some(flavour),
        params: settings.as_deref().map(params).unwrap_or_default(),
        control: process.access(root, "/dev/nvidiactl"),
        uvm: process.access(root, "/dev/nvidia-uvm"),
        on_demand: helper.is_some_and(|helper| helper.mode() & libc::S_ISUID != 0 || process.uid == Some(0)),
        stale_dkms: stale_dkms(&root.about(Topic::Setup)),
        kept_apart: separate_driver_dir(root),
    };
    (in_banner.or_else(|| root.text("/sys/module/nvidia/version")?.parse().ok()), nvidia)
}

fn params(text: &str) -> BTreeMap<String, String> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.map(|(name, value)| (name.trim().to_owned(), value.trim().trim_matches('"').to_owned())).collect()
}

fn stale_dkms(root: &Root) -> Vec<String> {
    let builds = root.glob("/var/lib/dkms", "nvidia*/[0-9]*").into_iter();
    let stale =
        builds.filter(|build| root.read_link(build.join("source")).is_some() && !root.exists(build.join("source")));
    stale.map(|build| build.display().to_string()).collect()
}
