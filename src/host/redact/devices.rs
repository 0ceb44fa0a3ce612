//! Renames RDMA devices and network interfaces, whose names may contain a hardware address or the name of a site.
//!
//! NCCL selects devices by prefix. Names are therefore replaced letter by letter, so that a name which was a prefix of
//! another still is.

use std::collections::BTreeMap;

use regex::regex;

use super::names::HARMLESS;

#[derive(Default)]
pub struct DeviceNames {
    /// For each prefix of a name, the characters that have been seen after it.
    followers: BTreeMap<String, Vec<char>>,
}

impl DeviceNames {
    /// One name, or a list such as `^=mlx5_0:1,mlx5_1`.
    pub fn list(&mut self, list: &str) -> String {
        let entry = |entry: &str| {
            let mut parts = entry.split(':');
            let name = self.name(parts.next().unwrap_or_default());
            parts.fold(name, |all, port| {
                let is_number = port.trim_matches(|c: char| !c.is_alphanumeric()).parse::<u8>().is_ok();
                format!("{all}:{}", if is_number { port.to_owned() } else { self.renamed(port, 0) })
            })
        };
        list.split(',').map(entry).collect::<Vec<_>>().join(",")
    }

    fn name(&mut self, entry: &str) -> String {
        let name = entry.trim_start_matches(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric());
        // The slot and port suffix of a standard name, such as `1s0f0np0`, or `0.100` for a VLAN.
        let slot_suffix = regex!(r"^(?:[0-9]{1,5}(?:np?|[dfpsv]))*[0-9]{0,5}(?:\.[0-9]{0,4})?");
        let usual_length = |start: &String| match name.strip_prefix(start.as_str()) {
            Some(rest) => start.len() + slot_suffix.find(rest).map_or(0, |suffix| suffix.len()),
            None => name.bytes().zip(start.bytes()).take_while(|(one, other)| one == other).count(),
        };
        let kept = HARMLESS.devices.0.iter().map(usual_length).max().unwrap_or(0);
        format!("{}{}", &entry[..entry.len() - name.len()], self.renamed(name, kept))
    }

    /// Punctuation and spaces are kept, because doctor reports them. The replacement letters occur in no standard name.
    fn renamed(&mut self, name: &str, kept: usize) -> String {
        let replace = |(at, character): (usize, char)| {
            if at < kept || (character.is_ascii() && !character.is_ascii_alphanumeric()) {
                return character;
            }
            let followers = self.followers.entry(name[..at].to_owned()).or_default();
            if !followers.contains(&character) {
                followers.push(character);
            }
            let letters = ('Q'..='Z').chain('A'..='O').chain('\u{100}'..);
            letters.zip(followers).find(|(_, one)| **one == character).map_or('Q', |(letter, _)| letter)
        };
        name.char_indices().map(replace).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_names_stay_and_the_others_still_select_each_other() {
        let mut names = DeviceNames::default();
        for list in ["^=mlx5_0:1, mlx5_bond_1:1:2\r", "enp1s0f0np0,bond0.100,ibP2p1s0,e,mlx,lo"] {
            assert_eq!(names.list(list), list);
        }
        assert_eq!(names.list("enx00e04c,enx00f,enx,acme-fs0,acme:kim"), "enQQQQQQQ,enQQQR,enQ,aQQQ-QQQ,aQQQ:QQQ");
    }
}
