//! Looks nodes up by name, with or without the domain.

use std::collections::HashMap;
use std::net::IpAddr;

/// Names match in any letter case, and `gpu1` matches `gpu1.example`, but `gpu1.a` does not match `gpu1.b`.
#[derive(Default)]
pub struct NameIndex {
    whole: HashMap<String, usize>,
    without_domain: HashMap<String, usize>,
}

impl NameIndex {
    pub fn insert(&mut self, name: &str, at: usize) {
        let name = name.trim().to_lowercase();
        if let Some(short) = without_domain(&name) {
            self.without_domain.entry(short.to_owned()).or_insert(at);
        }
        self.whole.insert(name, at);
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        let name = name.trim().to_lowercase();
        let other_form = || match without_domain(&name) {
            Some(short) => self.whole.get(short),
            None => self.without_domain.get(&name),
        };
        self.whole.get(&name).or_else(other_form).copied()
    }
}

fn without_domain(name: &str) -> Option<&str> {
    let is_host_name = name.parse::<IpAddr>().is_err() && !name.contains(['#', ':', '/']);
    name.split_once('.').filter(|_| is_host_name).map(|(short, _)| short)
}
