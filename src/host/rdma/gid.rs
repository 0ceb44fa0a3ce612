//! Reads a port's GID table, and ranks its entries by how suitable they are for a job.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::host::Root;

/// A table has up to 1024 slots but few in use, so reading stops after this many consecutive empty slots.
const EMPTY_RUN: u32 = 8;
const SLOTS: u32 = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gid {
    pub index: u32,
    pub value: Ipv6Addr,
    /// The RoCE version. `None` on other fabrics, and if the kernel does not report it.
    pub roce: Option<u8>,
    pub netdev: Option<String>,
}

impl Gid {
    /// The IP address that a RoCE entry was made from.
    pub fn address(&self) -> IpAddr {
        self.value.to_canonical()
    }

    /// Whether packets from this GID can cross a router.
    pub fn is_routable(&self) -> bool {
        self.roce != Some(1) && !self.value.is_unicast_link_local()
    }

    /// Lower is better.
    pub(super) fn preference(&self) -> (bool, bool, bool, u32) {
        (!self.is_routable(), self.roce == Some(1), self.address().is_ipv6(), self.index)
    }
}

/// The entry in one slot, if it is in use.
pub(super) fn read(root: &Root, port: &Path, index: u32) -> Option<Gid> {
    let value = parse(&root.text(port.join(format!("gids/{index}")))?)?;
    Some(Gid { index, value, roce: None, netdev: None })
}

fn parse(text: &str) -> Option<Ipv6Addr> {
    let unused = [Ipv6Addr::UNSPECIFIED, Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0)];
    text.parse().ok().filter(|value| !unused.contains(value))
}

/// In a pod, the slots of other namespaces read as empty. So if the link is up, reading continues until a routable
/// entry is found.
pub(super) fn roce_table(root: &Root, port: &Path, linked: bool, wanted: &BTreeSet<u32>) -> Vec<Gid> {
    let (mut table, mut empty, mut next) = (Vec::<Gid>::new(), 0, 0);
    while next < SLOTS && (empty < EMPTY_RUN || (linked && !table.iter().any(Gid::is_routable))) {
        match read(root, port, next) {
            Some(gid) => {
                table.push(with_attributes(root, port, gid));
                empty = 0;
            }
            None if next % 64 == 63 && !root.exists(port.join(format!("gids/{next}"))) => break,
            None => empty += 1,
        }
        next += 1;
    }
    let beyond = wanted.range(next..).filter_map(|index| read(root, port, *index));
    table.extend(beyond.map(|gid| with_attributes(root, port, gid)));
    table
}

fn with_attributes(root: &Root, port: &Path, gid: Gid) -> Gid {
    let attribute = |name: &str| root.text(port.join(format!("gid_attrs/{name}/{}", gid.index)));
    let roce = attribute("types").and_then(|kind| kind.rsplit_once('v')?.1.parse().ok());
    Gid { roce, netdev: attribute("ndevs").filter(|name| !name.is_empty()), ..gid }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(used: &[(u32, &str)], linked: bool, wanted: &[u32]) -> Vec<u32> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("gids")).unwrap();
        for index in 0..256 {
            let value =
                used.iter().find(|(at, _)| *at == index).map_or("0000:0000:0000:0000:0000:0000:0000:0000", |e| e.1);
            std::fs::write(dir.path().join(format!("gids/{index}")), value).unwrap();
        }
        let table = roce_table(&Root::at(dir.path()), Path::new("/"), linked, &wanted.iter().copied().collect());
        table.iter().map(|gid| gid.index).collect()
    }

    const LOCAL: &str = "fe80:0000:0000:0000:0000:00ff:fe00:0001";
    const IPV4: &str = "0000:0000:0000:0000:0000:ffff:c000:0201";

    #[test]
    fn reading_stops_soon_after_a_routable_entry_unless_a_setting_names_a_later_one() {
        let used = [(0, LOCAL), (1, IPV4), (200, IPV4)];
        assert_eq!(table(&used, true, &[]), [0, 1]);
        assert_eq!(table(&used, true, &[1, 200, 201]), [0, 1, 200]);
    }

    #[test]
    fn a_sparse_table_is_read_until_a_routable_entry_shows() {
        let used = [(40, LOCAL), (130, IPV4)];
        assert_eq!(table(&used, true, &[]), [40, 130]);
        assert!(table(&used, false, &[]).is_empty());
    }

    #[test]
    fn unused_and_garbled_slots_are_no_entries() {
        assert_eq!(parse("fe80:0000:0000:0000:0000:0000:0000:0000"), None);
        assert_eq!(parse("garbage"), None);
    }
}
