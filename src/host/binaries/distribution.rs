//! One installed Python distribution: its binaries, from `RECORD` or its source tree, and its requirements.

use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use itertools::Itertools;
use memchr::memmem;

use super::binary::{Binary, is_binary, is_identifier};
use super::model::{Origin, Package};
use super::requirement::Dependency;
use super::source_tree;
use crate::host::Root;
use crate::stack::{Version, normalised};

/// The largest real `RECORD` has a few megabytes.
const RECORD_LIMIT: u64 = 64 << 20;
/// How much of `METADATA` is read. The requirements come before the long description, and after the licence's text.
const METADATA_HEAD: u64 = 256 << 10;

pub struct Distribution {
    /// In lower case, with hyphens.
    pub name: String,
    pub version: String,
    /// Its `.dist-info` or `.egg-info` directory. A source tree that was never installed has none.
    record: Option<PathBuf>,
    /// The directories that its top-level modules are in: `site-packages`, and for an editable install its source.
    pub roots: Vec<PathBuf>,
    pub binaries: Vec<Binary>,
    /// The `.pth` files and import hooks that it installed, by name.
    pub path_files: Vec<String>,
    dependencies: OnceLock<Vec<Dependency>>,
}

impl Distribution {
    /// Reads the distribution whose metadata is `entry` of `site`. `None` for any other entry.
    pub fn read(root: &Root, site: &Path, entry: &str) -> Option<Self> {
        let stem = entry.strip_suffix(".dist-info").or_else(|| entry.strip_suffix(".egg-info"))?;
        let (mut fields, record) = (stem.split('-'), site.join(entry));
        let mut distribution = Self::new(fields.next()?, site, Vec::new());
        distribution.version = fields.next().unwrap_or_default().to_owned();
        match root.bytes(record.join("RECORD"), RECORD_LIMIT) {
            Some(listing) => distribution.read_record(root, site, &listing),
            // Linux distributions remove `RECORD`, and `setup.py install` writes none.
            None => {
                let listed = root.text(record.join("top_level.txt"));
                let names = listed.unwrap_or_else(|| distribution.name.replace('-', "_"));
                distribution.binaries =
                    names.lines().flat_map(|name| source_tree::binaries(root, site, name)).collect();
            }
        }
        Some(Self { record: Some(record), ..distribution })
    }

    pub fn new(name: &str, dir: &Path, binaries: Vec<Binary>) -> Self {
        let (version, record, path_files, dependencies) = Default::default();
        Self {
            name: normalised(name),
            version,
            record,
            roots: vec![dir.to_owned()],
            binaries,
            path_files,
            dependencies,
        }
    }

    /// Searches for the few lines that matter, since `RECORD` may have tens of thousands.
    fn read_record(&mut self, root: &Root, site: &Path, listing: &[u8]) {
        let line_at = |at: usize| {
            let start = memchr::memrchr(b'\n', &listing[..at]).map_or(0, |end| end + 1);
            let end = memchr::memchr(b'\n', &listing[at..]).map_or(listing.len(), |length| at + length);
            record_line(str::from_utf8(&listing[start..end]).ok()?)
        };
        let lines = |mark| memmem::find_iter(listing, mark).filter_map(line_at).dedup();
        for (relative, size) in lines(".so").filter(|(path, _)| is_binary(path)) {
            // A wheel's data files are listed as `../../../lib/NAME`.
            let climbs = Path::new(relative).components().take_while(|part| *part == Component::ParentDir).count();
            let base = site.ancestors().nth(climbs).unwrap_or(site);
            let path = base.join(Path::new(relative).components().skip(climbs).collect::<PathBuf>());
            self.binaries.push(Binary { path, relative: relative.to_owned(), size });
        }
        for (name, _) in lines(".pth").filter(|(path, _)| path.ends_with(".pth") && !path.contains('/')) {
            self.path_files.push(name.to_owned());
            for (dir, module) in source_tree::modules_of_path_file(root, site, name) {
                self.binaries.extend(source_tree::binaries(root, &dir, &module));
                self.roots.extend(Some(dir).filter(|dir| !self.roots.contains(dir)));
            }
        }
    }

    pub fn release(&self) -> Option<Version> {
        Version::leading(&self.version)
    }

    /// `nixl` for `nixl-cu12` and `nixl-cu13`. `None` if its name has no such ending.
    pub fn cuda_family(&self) -> Option<&str> {
        let (family, ending) = self.name.rsplit_once("-cu")?;
        ending.trim_start_matches("da").trim_end_matches('x').parse::<u32>().is_ok().then_some(family)
    }

    pub fn dependencies(&self, root: &Root) -> &[Dependency] {
        self.dependencies.get_or_init(|| {
            let head = self.record.as_ref().and_then(|record| root.bytes(record.join("METADATA"), METADATA_HEAD));
            let head = String::from_utf8_lossy(head.as_deref().unwrap_or_default());
            let fields = head.lines().take_while(|line| !line.is_empty());
            fields.filter_map(|line| Dependency::parse(line.strip_prefix("Requires-Dist:")?)).collect()
        })
    }

    /// The names of the modules and packages that it adds to `sys.path`.
    pub fn top_level(&self, root: &Root) -> Vec<String> {
        let listing = self.record.as_ref().and_then(|record| root.bytes(record.join("RECORD"), RECORD_LIMIT));
        let listing = String::from_utf8_lossy(listing.as_deref().unwrap_or_default());
        let firsts = listing.lines().filter_map(|line| line.split_once(".py,")?.0.split('/').next()).dedup();
        let names = firsts.chain(self.binaries.iter().map(Binary::top_level));
        names.filter(|name| is_identifier(name)).unique().map(str::to_owned).collect()
    }

    /// Whether one of its scripts, such as `torchrun`, has this name.
    pub fn has_script(&self, root: &Root, name: &str) -> bool {
        let listing = self.record.as_ref().and_then(|record| root.bytes(record.join("RECORD"), RECORD_LIMIT));
        listing.is_some_and(|listing| memmem::find(&listing, format!("../bin/{name},").as_bytes()).is_some())
    }

    /// Its name and version alone, which cost no further read.
    pub fn label(&self) -> Package {
        Package {
            name: self.name.clone(),
            version: self.version.clone(),
            release: self.release(),
            ..Package::default()
        }
    }

    pub fn package(&self, root: &Root) -> Package {
        let origin = self.origin(root);
        let build_dirs = match &origin {
            Origin::Source(dir) | Origin::Editable(dir) => {
                [root.glob(dir, "build/lib.*"), root.glob(dir, "build/temp.*")].concat()
            }
            _ => Vec::new(),
        };
        Package { origin, build_dirs, ..self.label() }
    }

    pub fn origin(&self, root: &Root) -> Origin {
        let has_ending = |path: &Path, ending: &str| path.extension().is_some_and(|own| own == ending);
        let record = match &self.record {
            Some(record) if has_ending(record, "dist-info") => record,
            None if !has_ending(&self.roots[0], "egg") => return Origin::Editable(self.roots[0].clone()),
            _ => return Origin::Elsewhere,
        };
        if root.text(record.join("INSTALLER")).is_some_and(|installer| installer == "conda") {
            return Origin::Conda;
        }
        let Some(stated) = root.text(record.join("direct_url.json")) else { return Origin::Index };
        let local = || {
            let stated: serde_json::Value = serde_json::from_str(&stated).ok()?;
            let dir = url::Url::parse(stated["url"].as_str()?).ok()?.to_file_path().ok()?;
            let is_editable = stated.get("dir_info")?["editable"] == true;
            Some(if is_editable { Origin::Editable(dir) } else { Origin::Source(dir) })
        };
        local().unwrap_or(Origin::Elsewhere)
    }
}

/// The path and the size in a line `path,hash,size`. A path that holds a comma is quoted.
fn record_line(line: &str) -> Option<(&str, Option<u64>)> {
    let (size, _hash, path) = line.trim_end().rsplitn(3, ',').collect_tuple()?;
    Some((path.trim_matches('"'), size.parse().ok()))
}
