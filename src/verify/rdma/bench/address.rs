//! Validates and resolves the host that `--to` names.

use std::net::{IpAddr, ToSocketAddrs};

use crate::stack::{ErrorCode, Result};

/// Strips ssh's `user@` from the host. A LID, GID or GUID is refused, because perftest cannot connect to one.
pub fn host_of(typed: &str) -> Result<&str> {
    let host = typed.rsplit('@').next().unwrap_or(typed).trim_matches(['[', ']']);
    if let Some(kind) = fabric_address(host) {
        let message =
            format!("{host} is a {kind}, but perftest's control connection needs an IP address or a host name");
        return Err(ErrorCode::PerftestAddress.error(message).hint(
            "give the other host's name or any of its IP addresses: the two ends exchange their LIDs and GIDs over that \
             connection, and only the measured data crosses the fabric",
        ));
    }
    if host.is_empty() || typed.starts_with('-') || typed.contains(char::is_whitespace) {
        let error = ErrorCode::PerftestAddress.error(format!("`{typed}` is not a host"));
        return Err(error.hint("give a host name or an IP address"));
    }
    Ok(host)
}

fn fabric_address(host: &str) -> Option<&'static str> {
    let is_hex = |digits: &str| !digits.is_empty() && digits.chars().all(|c| c.is_ascii_hexdigit());
    let groups = |count, width| {
        host.split(':').count() == count && host.split(':').all(|group| group.len() == width && is_hex(group))
    };
    let prefixed = host.strip_prefix("0x").or_else(|| host.strip_prefix("0X")).filter(|digits| is_hex(digits));
    if groups(4, 4) || groups(8, 2) || groups(1, 16) || prefixed.is_some_and(|digits| digits.len() > 4) {
        Some("GUID")
    } else if prefixed.is_some() || host.parse::<u16>().is_ok() {
        Some("LID")
    } else {
        host.parse::<std::net::Ipv6Addr>().is_ok_and(|address| address.is_unicast_link_local()).then_some("GID")
    }
}

/// Prefers an IPv4 address, because perftest listens on IPv4 by default.
pub fn resolve(host: &str) -> Result<IpAddr> {
    let addresses = (host, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip().to_canonical());
    addresses.min_by_key(IpAddr::is_ipv6).ok_or_else(|| {
        let error = ErrorCode::PerftestAddress.error(format!("no IP address is known for {host}"));
        error.hint("check the name, or give an address: `gpuenv rdma` on that host shows those of its ports")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_addresses_of_the_fabric_from_hosts() {
        for guid in ["0002:c903:00a1:b2c3", "0x0002C90300A1B2C3", "0002c90300a1b2c3", "00:02:c9:03:00:a1:b2:c3"] {
            assert_eq!(fabric_address(guid), Some("GUID"), "{guid}");
        }
        assert_eq!(["12", "0x1f"].map(fabric_address), [Some("LID"); 2]);
        assert_eq!(fabric_address("fe80:0000:0000:0000:0002:c903:00a1:b2c3"), Some("GID"));
        for host in ["node12", "cafe", "192.0.2.2", "2001:db8::2", "0000:0000:0000:0000:0000:ffff:c000:0201"] {
            assert_eq!(fabric_address(host), None, "{host}");
        }
    }

    #[test]
    fn a_host_is_never_an_option() {
        assert_eq!(host_of("me@node2").unwrap(), "node2");
        assert!(host_of("-oProxyCommand=x@node2").is_err());
        assert!(host_of("me@").is_err());
    }
}
