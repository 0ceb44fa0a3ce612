//! Inspects the libibverbs that would load, and the provider library that it needs for each kind of adapter.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use memchr::memmem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Device;
use crate::host::loader::{LoadStatus, Loader};
use crate::host::{Root, Topic, Variables};
use crate::stack::Version;

/// libibverbs is smaller than this, and a provider's symbol versions lie within this many bytes of its start.
const READ_LIMIT: u64 = 512 << 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Verbs {
    pub path: PathBuf,
    /// Whether the file is truncated or is not a library.
    pub damaged: bool,
    /// The rdma-core release.
    pub version: Option<Version>,
    /// The symbol version that libibverbs offers to providers, such as `IBVERBS_PRIVATE_34`.
    pub interface: Option<String>,
    /// One provider for each kind of adapter present. Empty if the library does not show how it finds them.
    pub providers: Vec<Provider>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Provider {
    pub name: String,
    /// The file that libibverbs asks for.
    pub wanted: PathBuf,
    pub found: Option<PathBuf>,
    /// The libibverbs symbol version needed by the provider, and by the copy of it that programs load by name.
    pub needs: Vec<(PathBuf, String)>,
    /// The directory of `*.driver` files, if none of those files lists the provider.
    pub unlisted_in: Option<PathBuf>,
}

impl Verbs {
    /// A file of this provider that comes from another release, with the symbol version that it needs.
    pub fn mismatched_file<'a>(&self, provider: &'a Provider) -> Option<&'a (PathBuf, String)> {
        provider.needs.iter().find(|(_, needed)| self.interface.as_ref().is_some_and(|own| own != needed))
    }

    pub fn lacks_provider_for(&self, device: &Device) -> bool {
        let own = self.providers.iter().find(|provider| Some(provider.name.as_str()) == device.provider());
        own.is_some_and(|own| own.found.is_none() || own.unlisted_in.is_some() || self.mismatched_file(own).is_some())
    }
}

impl Device {
    /// The name of rdma-core's provider for this device.
    pub fn provider(&self) -> Option<&str> {
        Some(match self.driver.as_deref()?.split('.').next()? {
            "mlx5_core" => "mlx5",
            "mlx4_core" => "mlx4",
            "ice" | "idpf" => "irdma",
            "bnxt_en" => "bnxt_re",
            "hfi1" => "hfi1verbs",
            "qede" => "qedr",
            same @ ("efa" | "rxe" | "siw" | "cxgb4" | "erdma" | "mana" | "vmw_pvrdma") => same,
            _ => return None,
        })
    }
}

pub(super) fn read(root: &Root, loader: &Loader, devices: &[Device], variables: &Variables) -> Option<Verbs> {
    let library = loader.find("libibverbs.so.1")?;
    let real = root.resolve(&library.path)?;
    let chain = Vec::from_iter(loader.object(&library.path));
    let is_whole = |path: &PathBuf| loader.check(path, &chain, &[]).is_ok();
    let loads = |name: &str| loader.find_for(name, &chain).map(|found| found.path).filter(is_whole);
    let names: BTreeSet<&str> = devices.iter().filter_map(Device::provider).collect();
    let bytes = if names.is_empty() { Vec::new() } else { root.bytes(&real, READ_LIMIT).unwrap_or_default() };
    let patterns = strings_with(&bytes, "lib%s-rdmav");
    let listing = strings_with(&bytes, "/libibverbs.d").into_iter().find(|dir| dir.ends_with(".d"));
    let listing = PathBuf::from(listing.unwrap_or_else(|| "/etc/libibverbs.d".into()));
    let provider = |name: &str| {
        let wanted = PathBuf::from(patterns.iter().max_by_key(|pattern| pattern.len())?.replace("%s", name));
        // libibverbs tries its own provider directory first, and then passes the bare name to the loader.
        let in_dir = Some(wanted.clone()).filter(|path| path.is_absolute() && is_whole(path));
        let found = in_dir.or_else(|| loads(wanted.file_name()?.to_str()?));
        let copies = found.iter().cloned().chain(loads(&format!("lib{name}.so.1")));
        let copies: BTreeSet<PathBuf> = copies.filter_map(|copy| root.resolve(copy)).collect();
        let needs = |copy: PathBuf| Some((copy.clone(), interface(&root.bytes(&copy, READ_LIMIT)?)?));
        Some(Provider {
            name: name.to_owned(),
            needs: copies.into_iter().filter_map(needs).collect(),
            unlisted_in: (!is_listed(&root.about(Topic::Providers), &listing, name, variables))
                .then(|| listing.clone()),
            wanted,
            found,
        })
    };
    Some(Verbs {
        damaged: library.fit != LoadStatus::Loads,
        version: release(&real),
        interface: interface(&bytes),
        providers: names.into_iter().filter_map(provider).collect(),
        path: library.path.clone(),
    })
}

fn is_listed(root: &Root, dir: &Path, name: &str, variables: &Variables) -> bool {
    let names_it = |file: String| {
        let text = root.text(dir.join(file)).unwrap_or_default();
        text.lines().any(|line| line.trim().strip_prefix("driver").is_some_and(|driver| driver.contains(name)))
    };
    let mut by_variable = ["RDMAV_DRIVERS", "IBV_DRIVERS"].iter().filter_map(|variable| variables.get(*variable));
    names_it(format!("{name}.driver"))
        || by_variable.any(|drivers| drivers.contains(name))
        || root.list(dir).into_iter().any(names_it)
}

/// Reads the release from the file name: `libibverbs.so.1.14.44.0` is release 44.0.
fn release(library: &Path) -> Option<Version> {
    let number: Version = library.file_name()?.to_str()?.strip_prefix("libibverbs.so.")?.parse().ok()?;
    number.fields().get(2..).filter(|release| release.first().is_some_and(|major| *major > 0)).map(Version::from_fields)
}

fn interface(library: &[u8]) -> Option<String> {
    strings_with(library, "IBVERBS_PRIVATE_").into_iter().find(|name| name.starts_with("IBVERBS_PRIVATE_"))
}

/// The C strings that contain `part`.
fn strings_with(bytes: &[u8], part: &str) -> Vec<String> {
    let around = |at: usize| {
        let (before, after) = bytes.split_at(at);
        let start = before.iter().rposition(|byte| !(b' '..=b'~').contains(byte)).map_or(0, |end| end + 1);
        let text = bytes.get(start..at + memchr::memchr(0, after)?)?;
        Some(String::from_utf8_lossy(text).into_owned())
    };
    memmem::find_iter(bytes, part).filter_map(around).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_is_in_the_file_name() {
        let of = |name: &str| release(Path::new(name)).map(|version| version.to_string());
        assert_eq!(of("/lib/libibverbs.so.1.14.44.0").as_deref(), Some("44.0"));
        assert_eq!(of("/lib/libibverbs.so.1.1.15").as_deref(), Some("15"));
        assert_eq!(of("/lib/libibverbs.so.1.0.0"), None);
        assert_eq!(of("/lib/libibverbs.so.1"), None);
    }

    #[test]
    fn finds_whole_strings_and_passes_over_a_cut_one() {
        let bytes = b"\x01/usr/lib/lib%s-rdmav34.so\0other\0lib%s-rdmav";
        assert_eq!(strings_with(bytes, "lib%s-rdmav"), ["/usr/lib/lib%s-rdmav34.so"]);
    }
}
