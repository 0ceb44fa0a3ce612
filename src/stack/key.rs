//! The keys that rules can name, and the [`Stack`], which holds one value for each.

use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::{Component, Version, find_by_name, intern};

/// What a rule can name: a component, or another fact about the machine or a binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(SerializeDisplay, DeserializeFromStr, JsonSchema, strum::IntoStaticStr, strum::EnumDiscriminants)]
#[schemars(schema_with = "schema", description = "")]
#[strum(serialize_all = "kebab-case")]
pub enum Key {
    Component(Component),
    Gcc,
    Clang,
    Glibc,
    Kernel,
    Ubuntu,
    Debian,
    Rhel,
    Sles,
    Gpu,
    Gdrdrv,
    CudaCompat,
    CudaHeader,
    DriverSource,
    /// The CUDA release that the component's binary was built for, written as in `nccl-cuda`.
    BuiltFor(Component),
    GpuClass,
    Module,
    Arch,
    Gpudirect,
    Mpi,
}

// A constant for each built-in component, such as `Key::CUDA`.
include!(concat!(env!("OUT_DIR"), "/keys.rs"));

impl Key {
    /// In the order in which reports list them.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        use Key::*;
        let machine = [Gcc, Clang, Glibc, Kernel, Ubuntu, Debian, Rhel, Sles, Gpu, Gdrdrv, CudaCompat, CudaHeader];
        let components = super::Component::all();
        let built_for = components.clone().filter_map(Self::built_for);
        let others = [GpuClass, Module, DriverSource, Arch, Gpudirect, Mpi];
        components.map(Component).chain(machine).chain(built_for).chain(others)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Component(component) => component.name(),
            Self::BuiltFor(component) => intern(&format!("{component}-cuda")),
            _ => self.into(),
        }
    }

    /// Its position in a [`Stack`]: the fixed keys come first, then two for each component.
    fn slot(self) -> usize {
        const FIXED: usize = KeyDiscriminants::Mpi as usize + 1;
        match self {
            Self::Component(component) => FIXED + 2 * component.index(),
            Self::BuiltFor(component) => FIXED + 2 * component.index() + 1,
            _ => KeyDiscriminants::from(self) as usize,
        }
    }

    /// The words that this key takes; none for a key that takes versions.
    pub fn words(self) -> &'static [&'static str] {
        match self {
            Self::GpuClass => &["datacenter", "workstation", "consumer", "embedded"],
            Self::CudaHeader => &["stock", "half-patched", "patched"],
            Self::DriverSource => &["stock", "patched"],
            Self::Module => &["open", "proprietary"],
            Self::Arch => &["x86_64", "aarch64", "ppc64le"],
            Self::Gpudirect => &["peermem", "dmabuf"],
            Self::Mpi => &["openmpi", "mpich"],
            _ => &[],
        }
    }

    /// One of its words, typed in any letter case.
    pub fn word(self, typed: &str) -> Option<&'static str> {
        self.words().iter().copied().find(|word| word.eq_ignore_ascii_case(typed.trim()))
    }

    /// Every machine has one, so a missing value is unknown rather than absent.
    pub fn is_of_every_machine(self) -> bool {
        use Key::*;
        matches!(self, Self::DRIVER | Gpu | GpuClass | Gcc | Glibc | Kernel | Module | Arch)
    }

    pub fn component(self) -> Option<Component> {
        if let Self::Component(component) = self { Some(component) } else { None }
    }

    /// The component whose versions this key takes: CUDA for `nccl-cuda`.
    pub fn releases_of(self) -> Option<Component> {
        match self {
            Self::CudaCompat | Self::BuiltFor(_) => Some(Component::CUDA),
            Self::Gdrdrv => Some(Component::GDRCOPY),
            _ => self.component(),
        }
    }

    /// The key that holds which CUDA a binary of `component` was built for.
    pub fn built_for(component: Component) -> Option<Self> {
        component.definition().built_for_cuda.then_some(Self::BuiltFor(component))
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Gcc => "GCC",
            Self::Clang => "Clang",
            Self::Ubuntu => "Ubuntu",
            Self::Debian => "Debian",
            Self::Rhel => "RHEL",
            Self::Sles => "SLES",
            Self::Gpu => "compute capability",
            Self::Gdrdrv => "GDRCopy's module",
            Self::CudaHeader => "maths header",
            Self::DriverSource => "driver's source",
            Self::GpuClass => "GPU class",
            Self::BuiltFor(component) => intern(&format!("{} built for CUDA", component.title())),
            Self::Gpudirect => "GPUDirect by",
            Self::Mpi => "MPI",
            _ => self.component().map_or(self.name(), Component::title),
        }
    }
}

impl From<Component> for Key {
    fn from(component: Component) -> Self {
        Self::Component(component)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        find_by_name("key", text, Self::all(), Self::name)
    }
}

fn schema(_: &mut SchemaGenerator) -> Schema {
    super::component::open_enum(Key::all().map(Key::name))
}

/// How far a toolkit's maths header was edited to suit a newer glibc.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum CudaHeader {
    Stock,
    /// Patched for sinpi and cospi, but not for rsqrt.
    HalfPatched,
    Patched,
}

#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
pub enum Value {
    #[strum(transparent)]
    Version(Version),
    #[strum(transparent)]
    Word(&'static str),
}

/// A machine and its software, as far as they are known.
#[derive(Clone, Debug, Default)]
pub struct Stack(Vec<Option<Value>>);

impl Stack {
    pub fn get(&self, key: Key) -> Option<&Value> {
        self.0.get(key.slot())?.as_ref()
    }

    pub fn version(&self, key: impl Into<Key>) -> Option<&Version> {
        match self.get(key.into())? {
            Value::Version(version) => Some(version),
            Value::Word(_) => None,
        }
    }

    /// `None` removes the key. Setting an MPI also sets the key `mpi`.
    pub fn set(&mut self, key: impl Into<Key>, version: impl Into<Option<Version>>) {
        let (key, version) = (key.into(), version.into());
        if key.component().is_some_and(Component::is_mpi) {
            match version {
                Some(_) => self.set_word(Key::Mpi, key.name()),
                None if self.get(Key::Mpi) == Some(&Value::Word(key.name())) => self.set_word(Key::Mpi, ""),
                None => {}
            }
        }
        // The module is built from one exact release, so 2.5 means 2.5.0 here and not the newest 2.5.x.
        let version = version.map(|version| if key == Key::Gdrdrv { version.padded(3) } else { version });
        self.put(key, version.map(Value::Version));
    }

    /// A word that the key does not take leaves it unknown.
    pub fn set_word(&mut self, key: Key, word: &str) {
        self.put(key, key.words().iter().find(|known| **known == word).map(|known| Value::Word(known)));
    }

    fn put(&mut self, key: Key, value: Option<Value>) {
        if self.0.len() <= key.slot() {
            self.0.resize(key.slot() + 1, None);
        }
        self.0[key.slot()] = value;
    }

    /// `None` removes the key, so that no rule about the header applies.
    pub fn set_cuda_header(&mut self, header: Option<CudaHeader>) {
        self.set_word(Key::CudaHeader, header.map_or("", Into::into));
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &Value)> {
        Key::all().filter_map(|key| Some((key, self.get(key)?)))
    }
}
