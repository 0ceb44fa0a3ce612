//! Lists the installed packages that concern the GPU stack, by reading dpkg's or rpm's database directly.

mod rpm;
mod sqlite;

use std::io::{BufRead, BufReader, Read};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::host::Root;
use crate::stack::Version;

// A package is listed if its name contains a word of the first three lists, or starts with a compiler's name.
const GPU_WORDS: &[&str] = &["nvidia", "cuda", "nvlsm", "nccl", "nvshmem", "gdr", "ucx", "openmpi", "mpich"];
const RDMA_WORDS: &[&str] = &["rdma", "verbs", "ibumad", "ofed", "mlnx", "doca", "opensm", "perftest", "infiniband"];
const KERNEL_WORDS: &[&str] = &["dkms", "linux-headers", "kernel-devel"];
const COMPILERS: [&str; 3] = ["gcc", "g++", "clang"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Package {
    pub name: String,
    /// The version as the package manager writes it, such as `1:550.90.07-0ubuntu1`.
    pub version: String,
    /// Whether the installation was started but not completed.
    pub unfinished: bool,
}

impl Package {
    pub fn is_fabric_manager(&self) -> bool {
        self.name.starts_with("nvidia-fabric") && !self.name.contains("-dev")
    }

    /// The upstream version, without the epoch and revision.
    pub fn release(&self) -> Option<Version> {
        Version::leading(self.version.split_once(':').map_or(&self.version, |(_, rest)| rest))
    }
}

pub fn inspect(root: &Root) -> Vec<Package> {
    let package = |(name, version)| Package { name, version, unfinished: false };
    let from_rpm = || Some(rpm::read(root, matters)?.into_iter().map(package).collect());
    from_dpkg(root).filter(|packages| !packages.is_empty()).or_else(from_rpm).unwrap_or_default()
}

fn matters(name: &str) -> bool {
    let mut words = [GPU_WORDS, RDMA_WORDS, KERNEL_WORDS].into_iter().flatten();
    words.any(|word| name.contains(word)) || COMPILERS.iter().any(|compiler| name.starts_with(compiler))
}

fn from_dpkg(root: &Root) -> Option<Vec<Package>> {
    let mut file = BufReader::with_capacity(64 << 10, root.open("/var/lib/dpkg/status")?.take(16 << 20));
    let mut line = Vec::new();
    let (mut packages, mut wanted) = (Vec::<Package>::new(), false);
    while file.read_until(b'\n', &mut line).ok()? > 0 {
        let value = |name: &[u8]| Some(String::from_utf8_lossy(line.strip_prefix(name)?.trim_ascii()).into_owned());
        if let Some(name) = value(b"Package:") {
            wanted = matters(&name);
            packages.extend(wanted.then(|| Package { name, ..Package::default() }));
        } else if let Some(package) = packages.last_mut().filter(|_| wanted) {
            package.version.extend(value(b"Version:"));
            match value(b"Status:").as_deref().and_then(|status| status.rsplit(' ').next()) {
                Some("config-files" | "not-installed") => wanted = packages.pop().is_none(),
                Some("half-installed" | "unpacked" | "half-configured") => package.unfinished = true,
                _ => {}
            }
        }
        line.clear();
    }
    Some(packages)
}
