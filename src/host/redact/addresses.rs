//! Scrambles IP addresses and GIDs. Two addresses that shared a subnet of any size still share one afterwards.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Default)]
pub struct Scrambler {
    /// The key is new for each snapshot and is never saved, so the scrambling cannot be undone.
    key: RandomState,
}

impl Scrambler {
    /// An IP address or a GID.
    pub fn address(&self, text: &str) -> String {
        match text.parse() {
            Ok(IpAddr::V4(address)) => self.v4(address).to_string(),
            Ok(IpAddr::V6(address)) => self.v6(address).to_string(),
            Err(_) => Ipv6Addr::UNSPECIFIED.to_string(),
        }
    }

    /// The first byte shows the kind of address, so it is kept.
    fn v4(&self, address: Ipv4Addr) -> Ipv4Addr {
        if address.is_loopback() || address.is_unspecified() || address.is_broadcast() {
            return address;
        }
        let kept = if address.is_link_local() { 16 } else { 8 };
        Ipv4Addr::from_bits((self.bits(u128::from(address.to_bits()) << 96, kept) >> 96) as u32)
    }

    fn v6(&self, address: Ipv6Addr) -> Ipv6Addr {
        match address.to_ipv4_mapped() {
            Some(inner) => self.v4(inner).to_ipv6_mapped(),
            None if address.is_loopback() || address.to_bits() << 16 == 0 => address,
            None => self.bits(address.to_bits(), if address.is_unicast_link_local() { 64 } else { 16 }).into(),
        }
    }

    /// Whether a bit flips depends only on the bits before it.
    fn bits(&self, bits: u128, kept: u32) -> u128 {
        let flip = |place: u32| u128::from(self.key.hash_one((place, bits >> (128 - place))) & 1) << (127 - place);
        (kept..128).fold(bits, |scrambled, place| scrambled ^ flip(place))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_change_and_keep_the_prefix_that_they_share() {
        let scrambler = Scrambler::default();
        let scrambled = |text: &str| scrambler.address(text).parse::<Ipv4Addr>().unwrap().to_bits();
        assert_eq!((scrambled("10.20.16.1") ^ scrambled("10.20.31.7")).leading_zeros(), 20);
        assert_ne!(["10.20.16.1", "10.99.3.4"].map(|one| scrambler.address(one)), ["10.20.16.1", "10.99.3.4"]);
        assert_eq!(scrambler.address("::ffff:10.20.16.1"), format!("::ffff:{}", scrambler.address("10.20.16.1")));
        let gid = scrambler.address("fe80::e8eb:d303:0:1");
        assert!(gid.starts_with("fe80::"), "{gid}");
        assert!(!gid.contains("e8eb:d303"), "{gid}");
        assert_eq!(scrambler.address("127.0.0.1"), "127.0.0.1");
    }
}
