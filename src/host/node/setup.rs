//! The facts that `install --system` needs: how the driver was installed, what is using it, and what earlier runs left.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use memchr::memmem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::host::{Root, Topic};

/// Holds one file for each part whose installation step was started but not completed.
pub const UNFINISHED: &str = "/var/lib/gpuenv/unfinished";
/// A reboot empties `/run`. Debian's `/run/reboot-required` is not used, because some daemons reboot when it appears.
pub const REBOOT_DUE: &str = "/run/gpuenv/reboot-required";
/// The directories that are searched for files with `gpuenv` in their names.
pub const OWN_DIRS: [&str; 4] =
    ["/etc/modprobe.d", "/etc/modules-load.d", "/etc/security/limits.d", "/etc/systemd/system.conf.d"];

const RUNFILE_PROGRAMS: [&str; 2] = ["/usr/bin/nvidia-uninstall", "/usr/bin/nvidia-installer"];
const ENROLLED_KEYS: [&str; 3] = [
    "/sys/firmware/efi/mok-variables/MokListRT",
    "/sys/firmware/efi/efivars/MokListRT-605dab50-e046-4300-abb6-3dd810dd8b23",
    "/sys/firmware/efi/efivars/db-d719b2cb-3d3a-4596-a3bc-dad00e67656f",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Setup {
    /// The uninstaller or installer that NVIDIA's runfile leaves behind.
    pub runfile: Option<PathBuf>,
    /// Whether apt or dnf is configured with NVIDIA's network repository.
    pub nvidia_repository: bool,
    /// The driver builds that are registered with DKMS, such as `nvidia/550.90.07`.
    pub dkms: Vec<String>,
    /// The certificate that DKMS signs with, if the kernel loads only signed modules.
    pub dkms_certificate: Option<PathBuf>,
    pub dkms_certificate_enrolled: bool,
    /// The driver's loaded modules and those that depend on them, in an order in which they can be unloaded.
    pub loaded: Vec<LoadedModule>,
    /// `None` if the processes were not inspected.
    pub holders: Option<Vec<Holder>>,
    /// A process whose open files could not be read, which means that `holders` may be incomplete.
    #[serde(skip)]
    pub unread_process: Option<crate::host::Problem>,
    pub own_files: BTreeMap<PathBuf, String>,
    pub unfinished: Vec<String>,
    pub reboot_due: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LoadedModule {
    pub name: String,
    /// The module's reference count, without the references from other modules.
    pub users: usize,
}

/// A process that has one of the driver's devices open, or is one of NVIDIA's daemons.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Holder {
    pub pid: u32,
    pub name: String,
}

pub fn inspect(root: &Root, os: &super::Os) -> Setup {
    let keys = root.about(Topic::SigningKeys);
    let certificate = os.signatures_enforced.is_some().then(|| dkms_certificate(&keys, os));
    let own_files = OWN_DIRS.iter().flat_map(|dir| root.glob(dir, "*gpuenv*"));
    let builds = root.glob("/var/lib/dkms", "nvidia*/[0-9]*").into_iter();
    Setup {
        runfile: RUNFILE_PROGRAMS.into_iter().find(|path| root.exists(path)).map(PathBuf::from),
        nvidia_repository: has_nvidia_repository(root),
        dkms: builds.filter_map(|build| Some(build.strip_prefix("/var/lib/dkms").ok()?.to_str()?.to_owned())).collect(),
        dkms_certificate_enrolled: certificate.as_ref().is_some_and(|path| is_enrolled(&keys, path)),
        dkms_certificate: certificate,
        loaded: loaded(&root.text("/proc/modules").unwrap_or_default()),
        holders: None,
        unread_process: None,
        own_files: own_files.filter_map(|path| Some((path.clone(), root.text(path)?))).collect(),
        unfinished: root.list(UNFINISHED),
        reboot_due: root.exists(REBOOT_DUE),
    }
}

/// This reads every process's open files, so it is called only for a plan that may unload the driver.
pub fn holders(root: &Root, daemons: &[String]) -> Vec<Holder> {
    let holder = |pid: u32| {
        let name = root.text(format!("/proc/{pid}/comm")).unwrap_or_default();
        let is_device = |file: &String| {
            let target = root.read_link(format!("/proc/{pid}/fd/{file}")).unwrap_or_default();
            target.to_string_lossy().starts_with("/dev/nvidia")
        };
        let holds = daemons.contains(&name) || root.list(format!("/proc/{pid}/fd")).iter().any(is_device);
        holds.then_some(Holder { pid, name })
    };
    root.list("/proc").iter().filter_map(|name| holder(name.parse().ok()?)).collect()
}

fn loaded(list: &str) -> Vec<LoadedModule> {
    let rows: Vec<Vec<&str>> = list.lines().map(|line| line.split_whitespace().collect()).collect();
    let rows = rows.iter().filter_map(|row| match row[..] {
        [name, _, count, dependents, ..] => Some((name, count, dependents.split(',').filter(|one| one.len() > 1))),
        _ => None,
    });
    let mut rows: Vec<_> = rows.collect();
    let on_driver: Vec<&str> = rows.iter().filter(|row| row.0 == "nvidia").flat_map(|row| row.2.clone()).collect();
    // Backlight and USB-C modules also have `nvidia` in their names, but do not use the driver.
    let is_own = |name: &str| matches!(name, "nvidia" | "nvidia_uvm" | "nvidia_drm" | "nvidia_modeset");
    rows.retain(|row| is_own(row.0) || on_driver.contains(&row.0));
    rows.sort_by_key(|row| (row.0 == "nvidia", row.2.clone().count()));
    let users = |count: &str, dependents: usize| count.parse::<usize>().unwrap_or(0).saturating_sub(dependents);
    rows.into_iter()
        .map(|(name, count, on)| LoadedModule { name: name.to_owned(), users: users(count, on.count()) })
        .collect()
}

fn has_nvidia_repository(root: &Root) -> bool {
    let of_apt = ["*.list", "*.sources"].map(|pattern| ("/etc/apt/sources.list.d", pattern));
    let places = of_apt.into_iter().chain([("/etc/yum.repos.d", "*.repo")]);
    let mut files = places.flat_map(|(dir, pattern)| root.glob(dir, pattern));
    let names_it = |line: &str| line.contains("/cuda/repos/") && !line.trim_start().starts_with('#');
    files.any(|file| root.text(file).is_some_and(|text| text.lines().any(names_it)))
}

fn dkms_certificate(root: &Root, os: &super::Os) -> PathBuf {
    let files = std::iter::once(PathBuf::from("/etc/dkms/framework.conf"));
    let files = files.chain(root.glob("/etc/dkms/framework.conf.d", "*.conf"));
    let text: Vec<String> = files.filter_map(|file| root.text(file)).collect();
    let mut set =
        text.iter().flat_map(|text| text.lines()).filter_map(|line| line.trim().strip_prefix("mok_certificate="));
    let is_ubuntu = os.id.as_deref() == Some("ubuntu");
    let default = if is_ubuntu { "/var/lib/shim-signed/mok/MOK.der" } else { "/var/lib/dkms/mok.pub" };
    set.next_back().map_or(default, |value| value.trim_matches(['"', '\''])).into()
}

/// The firmware's key lists contain each certificate verbatim.
fn is_enrolled(root: &Root, certificate: &Path) -> bool {
    let Some(certificate) = root.bytes(certificate, 64 << 10).filter(|bytes| !bytes.is_empty()) else { return false };
    let mut lists = ENROLLED_KEYS.iter().filter_map(|list| root.bytes(list, 1 << 20));
    lists.any(|list| memmem::find(&list, &certificate).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_come_in_the_order_that_unloads_them_with_their_own_users() {
        let list = "nvidia 56717312 9 nvidia_uvm,gdrdrv,nvidia_modeset, Live 0x0\n\
                    nvidia_modeset 1 1 nvidia_drm, Live 0x0\nnvidia_wmi_ec_backlight 1 0 - Live 0x0\n\
                    nvidia_uvm 1 4 - Live 0x0\nnvidia_drm 1 - - Live 0x0\ngdrdrv 1 0 - Live 0x0\n";
        let found: Vec<String> = loaded(list).iter().map(|one| format!("{} {}", one.name, one.users)).collect();
        assert_eq!(found, ["nvidia_uvm 4", "nvidia_drm 0", "gdrdrv 0", "nvidia_modeset 0", "nvidia 6"]);
    }
}
