//! An immutable set of packages: a directory with one link for each role, such as `cuda` and `mpi`.

use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::symlink;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::disk::{add_bits, file_name, link_name, sync_directory, write_with_bits};
use super::{EnvName, LAUNCHER, Package, Receipt, Store, Temporary, launcher, read_record};
use crate::stack::document::Format;
use crate::stack::{Component, Key, Result, Stack, Version};

const RECORD: &str = "generation.json";

/// What a generation holds.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Contents {
    pub format: Format,
    pub members: Vec<Member>,
    /// Set where the host's default compiler does not fit the toolkit.
    pub compiler: Option<HostCompiler>,
    /// The GPU architectures that it was installed for, as nvcc numbers them, where they were known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cuda_archs: Vec<u32>,
    /// If it was installed from a manifest, the manifest's settings other than versions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub manifest: Vec<String>,
    /// The generation that `rollback` returns to.
    pub previous: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    /// Its directory under `pkgs/`.
    pub package: String,
    pub receipt: Receipt,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HostCompiler {
    /// `gcc` or `clang`.
    pub family: Key,
    pub version: Version,
    pub cc: PathBuf,
    pub cxx: PathBuf,
}

impl HostCompiler {
    /// Makes this the compiler that nvcc and mpicc find by name, once `dir` is first on `PATH`.
    pub fn link_into(&self, dir: &Path) -> Result<()> {
        for (name, program) in [("cc", &self.cc), ("gcc", &self.cc), ("c++", &self.cxx), ("g++", &self.cxx)] {
            symlink(program, dir.join(name))?;
        }
        Ok(())
    }

    pub fn describe(&self, stack: &mut Stack) {
        stack.set(Key::Gcc, None);
        stack.set(Key::Clang, None);
        stack.set(self.family, self.version.clone());
    }
}

impl From<&Package> for Member {
    fn from(package: &Package) -> Self {
        Self { package: package.id(), receipt: package.receipt.clone() }
    }
}

impl Contents {
    pub fn member(&self, component: Component) -> Option<&Member> {
        self.members.iter().find(|member| member.receipt.component == component)
    }

    pub fn receipts(&self) -> impl Iterator<Item = &Receipt> {
        self.members.iter().map(|member| &member.receipt)
    }

    pub fn versions(&self) -> std::collections::BTreeMap<Component, Version> {
        self.receipts().map(|receipt| (receipt.component, receipt.version.clone())).collect()
    }

    /// Whether both have the same packages and compiler, whatever came before them.
    pub fn is_same_stack(&self, other: &Self) -> bool {
        self.members == other.members && self.compiler == other.compiler
    }
}

#[derive(Clone, Debug, Default)]
pub struct Generation {
    pub dir: PathBuf,
    pub contents: Contents,
}

impl Generation {
    pub fn id(&self) -> String {
        file_name(&self.dir)
    }

    /// The first of its links, or its launcher, that is missing or damaged.
    pub fn damaged_file(&self) -> Result<Option<PathBuf>> {
        for member in &self.contents.members {
            let link = self.prefix_of(&member.receipt);
            if link_name(&link)?.as_ref() != Some(&member.package) {
                return Ok(Some(link));
            }
        }
        let path = self.dir.join(LAUNCHER);
        Ok((!launcher::is_whole(&path)?).then_some(path))
    }

    /// The link to a member's package.
    pub fn prefix_of(&self, receipt: &Receipt) -> PathBuf {
        self.dir.join(receipt.component.role())
    }
}

/// A generation that no environment points to yet, so that it can be verified first. Dropping it removes it.
pub struct Staged {
    pub generation: Generation,
    name: EnvName,
    dir: Temporary,
    /// It holds the claims on the generation and its packages.
    store: Store,
}

impl Staged {
    /// Makes it the environment's generation.
    pub fn commit(self) -> Result<()> {
        self.dir.keep();
        self.store.point(&self.name, &self.generation)
    }
}

impl Store {
    pub(super) fn generation_dir(&self, id: &str) -> PathBuf {
        self.dir.join("generations").join(id)
    }

    pub fn generation(&self, id: &str) -> Result<Option<Generation>> {
        let dir = self.generation_dir(id);
        Ok(read_record(&dir.join(RECORD))?.map(|contents| Generation { contents, dir }))
    }

    /// Writes the environment's next generation and flushes it. The packages must have been claimed.
    pub fn stage(&self, name: &EnvName, contents: Contents) -> Result<Staged> {
        let contents = Contents { previous: self.intact(name)?.map(|before| before.id()), ..contents };
        // The directory's name ends up in search paths and in MPI's launch command, so it is kept plain.
        let stem = name.as_str().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        let dir = self.unique_dir("generations", &stem)?;
        // Whoever runs `gc` in a shared store must be able to see which packages it needs.
        let (path, shared) = (dir.path(), self.shared_bits()?);
        add_bits(path, shared & 0o555)?;
        for member in &contents.members {
            symlink(Path::new("../../pkgs").join(&member.package), path.join(member.receipt.component.role()))?;
        }
        if let Some(compiler) = &contents.compiler {
            fs_err::create_dir(path.join("bin"))?;
            compiler.link_into(&path.join("bin"))?;
            add_bits(&path.join("bin"), shared & 0o555)?;
            sync_directory(&path.join("bin"))?;
        }
        write_with_bits(&path.join(LAUNCHER), launcher::script(path, &contents).as_bytes(), 0o755)?;
        write_with_bits(&path.join(RECORD), &serde_json::to_vec_pretty(&contents)?, shared & 0o444)?;
        sync_directory(path)?;
        sync_directory(&self.dir.join("generations"))?;
        let generation = Generation { dir: path.to_owned(), contents };
        Ok(Staged { generation, name: name.clone(), dir, store: self.clone() })
    }
}
