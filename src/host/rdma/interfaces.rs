//! Lists the network interfaces, and finds the one that belongs to each RDMA port.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr};
use std::ptr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::device::{DEVICES, Device, Fabric, Port};
use crate::host::Root;

const INTERFACES: &str = "/sys/class/net";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Interface {
    pub name: String,
    /// Whether the interface is up and has a carrier, or `None` if that is not known.
    pub running: Option<bool>,
    /// Known only on a live host.
    pub addresses: Option<Vec<IpAddr>>,
}

/// The interfaces of the process `pid`, or of this process. `None` if there is no list to read.
pub(super) fn read(root: &Root, pid: Option<u32>) -> Option<Vec<Interface>> {
    let named = |name: &str| Interface { name: name.to_owned(), running: running(root, name), addresses: None };
    let some = |found: Vec<Interface>| (!found.is_empty()).then_some(found);
    let listed = |path: &str| {
        let table = root.text(path).unwrap_or_default();
        some(table.lines().filter_map(|line| Some(named(line.rsplit_once(':')?.0.trim()))).collect())
    };
    let is_interface = |name: &&String| root.metadata(format!("{INTERFACES}/{name}")).is_some_and(|at| at.is_dir());
    let in_sysfs = || some(root.list(INTERFACES).iter().filter(is_interface).map(|name| named(name)).collect());
    let of_process = match pid {
        Some(pid) => listed(&format!("/proc/{pid}/net/dev")),
        None => root.is_live().then(live_interfaces).flatten().and_then(some),
    };
    of_process.or_else(in_sysfs).or_else(|| listed("/proc/net/dev")).or_else(|| listed("/proc/self/net/dev"))
}

/// Loopback and tunnel interfaces report `unknown` although they work.
fn running(root: &Root, name: &str) -> Option<bool> {
    root.text(format!("{INTERFACES}/{name}/operstate")).map(|state| matches!(state.as_str(), "up" | "unknown"))
}

pub(super) fn attach(root: &Root, devices: &mut [Device]) {
    for device in devices {
        let own = root.list(format!("{DEVICES}/{}/device/net", device.name));
        let only_port = device.ports.len() == 1;
        for port in &mut device.ports {
            port.netdev = match port.fabric {
                Fabric::InfiniBand => by_guid(root, port, &own),
                Fabric::Efa => None,
                _ => port.best_gid().and_then(|gid| gid.netdev.clone()).or_else(|| {
                    let parent = root.text(format!("{DEVICES}/{}/parent", device.name));
                    parent.or_else(|| own.first().filter(|_| only_port).cloned())
                }),
            };
            let mtu = port.netdev.as_ref().and_then(|name| root.text(format!("{INTERFACES}/{name}/mtu")));
            port.netdev_mtu = mtu.and_then(|mtu| mtu.parse().ok());
        }
    }
}

/// An IPoIB address has 20 bytes and ends in the port's GUID. Partitions share that GUID, but have longer names.
fn by_guid(root: &Root, port: &Port, candidates: &[String]) -> Option<String> {
    let gid = port.gids.first()?.value.octets();
    let has_guid = |name: &&String| {
        let address = root.text(format!("{INTERFACES}/{name}/address")).unwrap_or_default();
        hex::decode(address.replace(':', "")).is_ok_and(|bytes| bytes.len() == 20 && bytes.ends_with(&gid[8..]))
    };
    candidates.iter().filter(has_guid).min_by_key(|name| name.len()).cloned()
}

/// This process's interfaces, from the same call that NCCL makes.
#[allow(unsafe_code)]
fn live_interfaces() -> Option<Vec<Interface>> {
    let mut list = ptr::null_mut();
    // SAFETY: `list` is a valid place for the result.
    if unsafe { libc::getifaddrs(&mut list) } != 0 {
        return None;
    }
    let mut interfaces: Vec<Interface> = Vec::new();
    let mut next = list;
    // SAFETY: each link of the list is null or an entry that lives until `freeifaddrs`.
    while let Some(entry) = unsafe { next.as_ref() } {
        // SAFETY: an entry's name is a C string.
        let name = unsafe { CStr::from_ptr(entry.ifa_name) }.to_string_lossy();
        match interfaces.iter_mut().find(|known| known.name == name) {
            Some(known) => known.addresses.get_or_insert_default().extend(address(entry)),
            None => interfaces.push(Interface {
                name: name.into_owned(),
                running: Some(entry.ifa_flags & libc::IFF_RUNNING as u32 != 0),
                addresses: Some(address(entry).into_iter().collect()),
            }),
        }
        next = entry.ifa_next;
    }
    // SAFETY: the list came from `getifaddrs`, and nothing borrows from it any more.
    unsafe { libc::freeifaddrs(list) };
    Some(interfaces)
}

#[allow(unsafe_code)]
fn address(entry: &libc::ifaddrs) -> Option<IpAddr> {
    // SAFETY: the address is null or a socket address of the family that it names.
    unsafe {
        match i32::from(entry.ifa_addr.as_ref()?.sa_family) {
            libc::AF_INET => {
                let address = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned().sin_addr;
                Some(Ipv4Addr::from(u32::from_be(address.s_addr)).into())
            }
            libc::AF_INET6 => {
                Some(entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn lists_the_loopback_interface_once() {
        assert_eq!(super::live_interfaces().unwrap().iter().filter(|interface| interface.name == "lo").count(), 1);
    }
}
