use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::DeserializeFromStr;

use super::{Key, Stack, Version, keyword_from_str};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, DeserializeFromStr, JsonSchema, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum GpuClass {
    Datacenter,
    Workstation,
    Consumer,
    Embedded,
}
keyword_from_str!(GpuClass, "GPU class");

/// How a host identifies a GPU. The matrix turns it into a [`GpuKind`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GpuId {
    /// The PCI device id: four hexadecimal digits, in lower case.
    pub pci: Option<String>,
    pub name: Option<String>,
    pub capability: Option<Version>,
    pub in_driver: bool,
}

/// The properties of a GPU that rules can test.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct GpuKind {
    pub name: String,
    pub capability: Option<Version>,
    pub class: Option<GpuClass>,
}

impl GpuKind {
    /// An architecture that CUDA 11, 12 and 13 all know.
    pub const COMMON_SM: u32 = 80;

    pub fn sm(&self) -> Option<u32> {
        Self::sm_of(self.capability.as_ref()?)
    }

    /// A capability as nvcc writes it: 90 for 9.0.
    pub fn sm_of(capability: &Version) -> Option<u32> {
        capability.major().checked_mul(10)?.checked_add(capability.minor())
    }

    /// Whether machine code for `arch` runs on a GPU of this `sm`, as it does on later GPUs of its own generation.
    pub fn runs(sm: u32, arch: u32) -> bool {
        arch / 10 == sm / 10 && arch <= sm
    }

    /// nvcc's flags for the machine code of each architecture.
    pub fn gencode(archs: &[u32]) -> String {
        archs.iter().map(|sm| format!("-gencode=arch=compute_{sm},code=sm_{sm}")).join(" ")
    }

    /// Formats a list such as `sm_80 and sm_90`.
    pub fn spell_all(sms: impl IntoIterator<Item = u32>) -> String {
        sms.into_iter().sorted().dedup().map(|sm| format!("sm_{sm}")).join(" and ")
    }

    /// One copy of `stack` for each kind of GPU, or `stack` itself if there is no GPU.
    pub fn each_in(kinds: &[Self], stack: &Stack) -> Vec<Stack> {
        let with = |kind: &Self| {
            let mut stack = stack.clone();
            stack.set(Key::Gpu, kind.capability.clone());
            stack.set_word(Key::GpuClass, kind.class.map_or("", Into::into));
            stack
        };
        if kinds.is_empty() { vec![stack.clone()] } else { kinds.iter().map(with).collect() }
    }
}
