//! Replaces each name in a path or label that is not made up of known harmless words and version numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::{Captures, regex};
use serde::Deserialize;

use crate::host::Facts;
use crate::host::recorded::CHECKED;
use crate::stack::document::Document;

pub static HARMLESS: LazyLock<Harmless> = LazyLock::new(|| {
    let file = Document::new("harmless.toml", include_str!("../../../matrix/snapshot/harmless.toml"));
    file.toml().expect("the built-in file is valid")
});

#[derive(Deserialize)]
pub struct Harmless {
    words: WordSet,
    numbered: WordSet,
    versioned: WordSet,
    pub devices: WordSet,
}

#[derive(Deserialize)]
#[serde(from = "String")]
pub struct WordSet(pub BTreeSet<String>);

impl From<String> for WordSet {
    fn from(text: String) -> Self {
        Self(text.split_whitespace().map(str::to_owned).collect())
    }
}

impl Harmless {
    fn has_word(&self, word: &str) -> bool {
        let word = word.to_lowercase();
        let is_listed = |word: &str| self.words.0.contains(word) || self.numbered.0.contains(word);
        is_listed(&word) || word.strip_prefix("lib").is_some_and(is_listed)
    }

    /// `token` has only letters and digits.
    fn has_token(&self, token: &str) -> bool {
        let (word, number) = token.split_at(token.find(|c: char| c.is_ascii_digit()).unwrap_or(token.len()));
        let is_numbered = self.numbered.0.contains(&word.to_lowercase()) && number.len() <= 4;
        self.has_word(token) || is_short_number(token) || (is_numbered && number.parse::<u16>().is_ok())
    }

    fn has_name(&self, name: &str) -> bool {
        // These files' versions may have four numbers, and so look like an IPv4 address.
        let is_versioned_file = regex!(r"^lib.*\.so\.[0-9.]+$|\.dist-info$").is_match(name);
        let may_hold_address = regex!(r"(?:[0-9]+[._-]){3}[0-9]").is_match(name) && !is_versioned_file;
        let tokens = || name.split(['.', '_', '+', '-']).filter(|token| !token.is_empty());
        let takes_release = |token: &str| {
            let token = token.to_lowercase();
            self.versioned.0.contains(&token) || self.numbered.0.contains(token.trim_end_matches(char::is_numeric))
        };
        let has_number_and_word = tokens().any(is_short_number) && !tokens().all(is_short_number);
        let may_be_host =
            has_number_and_word && !regex!(r"[0-9]\.[0-9]").is_match(name) && !tokens().any(takes_release);
        CHECKED.has_variable(name) || (!may_hold_address && !may_be_host && tokens().all(|token| self.has_token(token)))
    }
}

pub struct Placeholders {
    numbers: BTreeMap<String, usize>,
    /// The names of this host and this user, unless they are harmless words.
    own_names: Vec<String>,
    kernels: Vec<String>,
}

impl Placeholders {
    pub fn new(facts: &Facts) -> Self {
        let host = facts.node.hostname.iter().filter_map(|name| name.split('.').next());
        let user = facts.variables.get("HOME").and_then(|home| home.rsplit('/').find(|part| !part.is_empty()));
        let own_names = host.chain(user).filter(|name| !name.is_empty() && !HARMLESS.has_word(name));
        let kernels = facts.node.kernels.iter().map(|kernel| &kernel.release).chain(&facts.node.os.kernel);
        let own_names = own_names.map(str::to_lowercase).collect();
        Self { numbers: BTreeMap::new(), own_names, kernels: kernels.cloned().collect() }
    }

    /// Redacts a path, a list of paths or a setting. Each name in it is either kept or replaced whole.
    pub fn path(&mut self, text: &str) -> String {
        let kernel_release = regex!(r"^[2-9]\.[0-9]+\.[0-9]+-[0-9]");
        let replace = |found: &Captures| {
            let (name, before) = (&found[0], &text[..found.get_match().start()]);
            // Kubernetes keeps the driver under /home, where every other name is a user's.
            let is_user = ["/home/", "/users/"].iter().any(|homes| before.ends_with(homes)) && name != "kubernetes";
            if self.kernels.iter().any(|release| release == name) || kernel_release.is_match(name) {
                self.label(name)
            } else if HARMLESS.has_name(name) && !is_user && !self.is_own(name) {
                name.to_owned()
            } else {
                self.placeholder(name)
            }
        };
        // A name is one component of a path or one word of a setting. A MAC or IPv6 address counts as a single name.
        regex!(r"\b[[:xdigit:]]{1,4}(?::[[:xdigit:]]{0,4}){1,6}:[[:xdigit:]]{1,4}\b|[[[:alnum:]]._+\-[^[:ascii:]]]+")
            .replace_all(text, replace)
            .into_owned()
    }

    /// Replaces only the unknown words, because checks read the numbers and the known words around them.
    pub fn label(&mut self, text: &str) -> String {
        let letters = regex!(r"\p{Alphabetic}+");
        let replace = |found: &Captures| {
            let token = &found[0];
            // One or two letters next to a number are part of a version.
            let has_digit = token.contains(|c: char| c.is_ascii_digit());
            let is_harmless = |word: &str| HARMLESS.has_word(word) || (has_digit && word.len() <= 2);
            let is_known = HARMLESS.has_word(token) || letters.find_iter(token).all(|word| is_harmless(word.as_str()));
            let is_own = self.is_own(token) && letters.is_match(token);
            if is_known && !is_own { token.to_owned() } else { self.placeholder(token) }
        };
        regex!(r"[\p{Alphabetic}0-9]+").replace_all(text, replace).into_owned()
    }

    fn is_own(&self, name: &str) -> bool {
        self.own_names.contains(&name.to_lowercase())
    }

    fn placeholder(&mut self, name: &str) -> String {
        let next = self.numbers.len() + 1;
        format!("hidden{}", self.numbers.entry(name.to_owned()).or_insert(next))
    }
}

/// A longer number could be a user id, a job id or a serial number.
fn is_short_number(token: &str) -> bool {
    regex!(r"^(?:v?[0-9]{1,3}[af]?|20[0-9]{2}|0x[0-9]{1,2})$").is_match(token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_only_its_harmless_parts() {
        let mut placeholders = Placeholders::new(&Facts::default());
        for path in [
            "/usr/local/cuda-12.4/targets/x86_64-linux/lib/libcudart.so.12.4.127:/usr/bin/g++-11",
            "/opt/conda/lib/python3.11/site-packages/nvidia_cublas_cu12-12.4.5.8.dist-info",
            "/lib/modules/5.14.0-427.13.1.el9_4.x86_64/extra/nvidia.ko.xz",
        ] {
            assert_eq!(placeholders.path(path), path);
        }
        for name in [
            "kim",
            "gpu17",
            "compute-1-3",
            "10.1.2.3",
            "cuda-10-1-2-3",
            "cuda-kim",
            "204711",
            "00:11:22:33:44:55",
            "fd00::1",
            "李",
        ] {
            let path = placeholders.path(&format!("/mnt/{name}/lib"));
            assert_eq!(path, format!("/mnt/hidden{}/lib", placeholders.numbers.len()));
        }
        assert_eq!(placeholders.path("/home/kim:/home/ubuntu/lib"), "/home/hidden1:/home/hidden11/lib");
        assert_eq!(placeholders.label("linux-headers-6.8.0-45-kim"), "linux-headers-6.8.0-45-hidden1");
    }
}
