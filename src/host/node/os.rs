//! Identifies the distribution and the kind of machine, such as a container or WSL2, and measures `/dev/shm`.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Process, process_dir};
use crate::host::Root;
use crate::stack::{Key, Version};

const SECURE_BOOT: &str = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Os {
    pub family: Family,
    /// `ID` of os-release, such as `rocky`.
    pub id: Option<String>,
    pub release: Option<Version>,
    /// The display name, such as `Ubuntu 24.04.1 LTS`.
    pub name: Option<String>,
    pub kernel: Option<String>,
    pub arch: Option<String>,
    pub container: bool,
    pub platform: Platform,
    /// Whether this is a virtual machine, whose PCI tree does not reflect the hardware.
    pub virtual_machine: bool,
    /// The file and value which show that the kernel loads only signed modules.
    pub signatures_enforced: Option<String>,
    /// The size of `/dev/shm`, if it is known.
    pub shm_bytes: Option<u64>,
    pub shm_free_bytes: Option<u64>,
}

/// Which package names and tools a fix should use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    Debian,
    Rhel,
    Suse,
    #[default]
    Other,
}

/// How the system accesses its GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    #[default]
    Linux,
    Wsl2,
    Jetson,
}

impl Os {
    /// The command that installs these packages, given their names in the Debian and RHEL families.
    pub fn install_command(&self, debian: &str, rhel: &str) -> String {
        match self.family {
            Family::Debian => format!("sudo apt-get install {debian}"),
            Family::Rhel => format!("sudo {} install {rhel}", self.rpm_tool()),
            Family::Suse => format!("sudo zypper install {rhel}"),
            Family::Other => format!("install what Debian calls {debian}"),
        }
    }

    pub fn initramfs_command(&self) -> &'static str {
        if self.family == Family::Debian { "sudo update-initramfs -u" } else { "sudo dracut --force" }
    }

    pub fn rpm_tool(&self) -> &'static str {
        if self.release.as_ref().is_some_and(|release| release.major() < 8) { "yum" } else { "dnf" }
    }

    /// The key and version by which rules match this distribution. Derivatives with their own numbering have none.
    pub(super) fn distribution(&self) -> Option<(Key, Version)> {
        let key = match self.id.as_deref()? {
            "ubuntu" | "pop" => Key::Ubuntu,
            "debian" => Key::Debian,
            "rhel" | "centos" | "rocky" | "almalinux" | "ol" | "scientific" => Key::Rhel,
            "sles" | "sles_sap" | "sle_hpc" | "opensuse-leap" => Key::Sles,
            _ => return None,
        };
        Some((key, self.release.clone()?))
    }
}

pub fn inspect(root: &Root, process: &Process) -> Os {
    let release_file = root.text("/etc/os-release").or_else(|| root.text("/usr/lib/os-release")).unwrap_or_default();
    let value = |name| assigned(&release_file, name);
    let id = value("ID").map(|id| id.to_lowercase());
    let family = family(&format!("{} {}", id.as_deref().unwrap_or_default(), value("ID_LIKE").unwrap_or_default()));
    let kernel = root.text("/proc/sys/kernel/osrelease").or_else(|| uname(root, |system| system.release()));
    let mounts = root.text(process_dir(process.pid).join("mounts")).or_else(|| root.text("/proc/mounts"));
    let mounts = mounts.unwrap_or_default();
    let (shm_bytes, shm_free_bytes) = shm(root, &mounts);
    Os {
        release: release(root, family, value("VERSION_ID")),
        name: value("PRETTY_NAME").or_else(|| value("NAME")),
        arch: arch(root, kernel.as_deref()),
        container: is_container(root, &mounts),
        platform: platform(root, kernel.as_deref().unwrap_or_default()),
        virtual_machine: is_virtual(root),
        signatures_enforced: signatures_enforced(root),
        family,
        id,
        kernel,
        shm_bytes,
        shm_free_bytes,
    }
}

fn assigned(text: &str, name: &str) -> Option<String> {
    let value = text.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='))?;
    Some(value.trim().trim_matches(['"', '\'']).to_owned())
}

fn family(ids: &str) -> Family {
    let of_id = |id: &str| match id {
        "debian" | "ubuntu" => Some(Family::Debian),
        "rhel" | "centos" | "fedora" | "rocky" | "almalinux" | "ol" | "amzn" | "scientific" => Some(Family::Rhel),
        _ if id.contains("suse") || id.starts_with("sle") => Some(Family::Suse),
        _ => None,
    };
    ids.split_whitespace().find_map(of_id).unwrap_or_default()
}

/// CentOS 7 says only `7` in os-release, and `7.9.2009` in its own file.
fn release(root: &Root, family: Family, version_id: Option<String>) -> Option<Version> {
    let release = Version::leading(&version_id?)?;
    let exact = || {
        let text = root.text("/etc/redhat-release").filter(|_| family == Family::Rhel)?;
        text.split_whitespace().find_map(Version::leading).filter(|exact| exact.starts_with(&release))
    };
    Some(exact().map_or(release.clone(), |exact| exact.truncated(2)))
}

fn uname(root: &Root, part: impl Fn(&rustix::system::Uname) -> &std::ffi::CStr) -> Option<String> {
    root.is_running().then(|| part(&rustix::system::uname()).to_string_lossy().into_owned())
}

fn arch(root: &Root, kernel: Option<&str>) -> Option<String> {
    let shown_by_files = |arch: &&&str| {
        let triple = arch.replace("ppc64le", "powerpc64le");
        kernel.is_some_and(|kernel| kernel.contains(**arch))
            || root.exists(format!("/usr/lib/{triple}-linux-gnu"))
            || root.exists(format!("/lib/ld-linux-{arch}.so.1"))
            || root.exists(format!("/lib64/ld-linux-{}.so.2", arch.replace('_', "-")))
    };
    uname(root, |system| system.machine())
        .or_else(|| root.text("/proc/sys/kernel/arch"))
        .or_else(|| Key::Arch.words().iter().find(shown_by_files).map(|arch| (*arch).to_owned()))
}

fn is_container(root: &Root, mounts: &str) -> bool {
    const MARKS: [&str; 5] =
        ["/.dockerenv", "/run/.containerenv", "/.singularity.d", "/run/secrets/kubernetes.io", "/dev/lxd"];
    // Diskless nodes also have an overlay root, but they run an init and have no file mounted over /etc/hosts.
    let mounted = |point: &str| mounts.lines().any(|line| line.split(' ').nth(1) == Some(point));
    // procfs may hide other users' processes, in which case the other signs decide.
    let others = root.unrecorded();
    let groups = others.text("/proc/1/cgroup").unwrap_or_default();
    // A diskless node's image may be built from a container and keep its marker files, but it sees kernel threads.
    let sees_the_kernel = || !mounts.is_empty() && others.text("/proc/2/comm").is_some_and(|name| name == "kthreadd");
    (MARKS.iter().any(|mark| root.exists(mark)) && !sees_the_kernel())
        || root.text("/run/systemd/container").is_some_and(|kind| kind != "wsl")
        || ["/etc/hosts", "/dev/nvidiactl", "/proc/driver/nvidia"].into_iter().any(mounted)
        || ["docker", "kubepods", "containerd", "libpod", "lxc"].iter().any(|runtime| groups.contains(runtime))
}

fn platform(root: &Root, kernel: &str) -> Platform {
    if kernel.to_lowercase().contains("microsoft") || root.exists("/dev/dxg") {
        Platform::Wsl2
    } else if kernel.contains("tegra") || root.exists("/etc/nv_tegra_release") {
        Platform::Jetson
    } else {
        Platform::Linux
    }
}

fn is_virtual(root: &Root) -> bool {
    const HYPERVISORS: [&str; 6] = ["QEMU", "VMware", "Microsoft", "Xen", "OpenStack", "Cloud Hypervisor"];
    let first_cpu = root.bytes("/proc/cpuinfo", 3072).unwrap_or_default();
    let vendor = root.text("/sys/class/dmi/id/sys_vendor").unwrap_or_default();
    memchr::memmem::find(&first_cpu, b" hypervisor").is_some()
        || HYPERVISORS.iter().any(|name| vendor.starts_with(name))
        || root.exists("/sys/hypervisor/type")
}

fn signatures_enforced(root: &Root) -> Option<String> {
    let shown = |path: &str, enforced: fn(&str) -> bool| {
        root.text(path).filter(|value| enforced(value)).map(|value| format!("{path}: {value}"))
    };
    let secure_boot = || root.bytes(SECURE_BOOT, 5).is_some_and(|bytes| bytes.last() == Some(&1));
    shown("/sys/module/module/parameters/sig_enforce", |value| value == "Y")
        .or_else(|| shown("/sys/kernel/security/lockdown", |value| value.contains('[') && !value.contains("[none]")))
        .or_else(|| secure_boot().then(|| format!("{SECURE_BOOT}: 1")))
}

fn shm(root: &Root, mounts: &str) -> (Option<u64>, Option<u64>) {
    let path = root.real(Path::new("/dev/shm")).filter(|_| root.is_running());
    if let Some(space) = path.and_then(|path| rustix::fs::statvfs(path).ok()).filter(|space| space.f_blocks > 0) {
        return (space.f_blocks.checked_mul(space.f_frsize), space.f_bavail.checked_mul(space.f_frsize));
    }
    let mount = mounts.lines().rfind(|line| line.split(' ').nth(1) == Some("/dev/shm"));
    let size = mount.and_then(|line| line.split([' ', ',']).find_map(|option| option.strip_prefix("size=")));
    let size = size.and_then(bytes_in).filter(|bytes| *bytes > 0);
    // A copy of a node has no file system to query, so add up the sizes of the files.
    let files = || root.glob("/dev/shm", "*").into_iter().filter_map(|file| root.metadata(file));
    let free =
        |size: u64| files().filter(|file| file.is_file()).fold(size, |free, file| free.saturating_sub(file.len()));
    (size, size.map(free))
}

fn bytes_in(size: &str) -> Option<u64> {
    let (number, unit) = size.split_at(size.find(|c: char| !c.is_ascii_digit()).unwrap_or(size.len()));
    let power = ["", "k", "m", "g"].iter().position(|known| unit.eq_ignore_ascii_case(known))?;
    number.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}
