//! Which machine code and PTX runs on which GPU. The rules are those of the CUDA C++ Programming Guide, in its sections
//! "Binary Compatibility" and "Feature Availability".

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::{GpuKind, Version};

/// What a piece of device code was compiled for, written as nvcc does: `sm_90a` for machine code, `compute_90` for PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", extend("pattern" = "^(sm|compute)_[0-9]+[af]?$"))]
pub struct CodeTarget {
    pub is_ptx: bool,
    pub sm: u32,
    pub features: Features,
}

/// The features that the code may use, which limit the later GPUs that it runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Features {
    Baseline,
    /// The suffix `f`: the code runs on this GPU and the later ones of its generation.
    Family,
    /// The suffix `a`: the code runs on this GPU alone.
    Architecture,
}

impl CodeTarget {
    /// Whether it suits a GPU of this `sm`. PTX also needs a driver that can compile it: see [`cuda_of_ptx`].
    pub fn runs_on(self, sm: u32) -> bool {
        match self.features {
            Features::Architecture => self.sm == sm,
            Features::Baseline if self.is_ptx => self.sm <= sm,
            Features::Baseline | Features::Family => GpuKind::runs(sm, self.sm),
        }
    }
}

/// The CUDA release that introduced a version of the PTX ISA, and that a driver must support to compile it. The numbers
/// run in step, except that CUDA 12.6 brought no new ISA. The PTX ISA's "Release Notes" have the table.
pub fn cuda_of_ptx(isa: &Version) -> Version {
    let skipped = u32::from(isa.major() == 8 && isa.minor() >= 6);
    Version::from_fields(&[isa.major().saturating_add(4), isa.minor().saturating_add(skipped)])
}

impl fmt::Display for CodeTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.features {
            Features::Baseline => "",
            Features::Family => "f",
            Features::Architecture => "a",
        };
        write!(f, "{}_{}{suffix}", if self.is_ptx { "compute" } else { "sm" }, self.sm)
    }
}

impl FromStr for CodeTarget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (kind, rest) = text.split_once('_').filter(|(kind, _)| ["sm", "compute"].contains(kind))?;
            let (number, features) = match (rest.strip_suffix('a'), rest.strip_suffix('f')) {
                (Some(number), _) => (number, Features::Architecture),
                (_, Some(number)) => (number, Features::Family),
                _ => (rest, Features::Baseline),
            };
            Some(Self { is_ptx: kind == "compute", sm: number.parse().ok()?, features })
        };
        parse().ok_or_else(|| format!("`{text}` is not a target such as sm_90, sm_90a or compute_90"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_target_reaches_as_far_as_nvidia_says() {
        for (text, expected) in [
            ("sm_80", &[80, 86, 89][..]),
            ("sm_86", &[86, 89]),
            ("compute_86", &[86, 89, 90, 100, 103, 120]),
            ("sm_100a", &[100]),
            ("compute_90a", &[90]),
            ("sm_100f", &[100, 103]),
            ("compute_100f", &[100, 103]),
        ] {
            let target: CodeTarget = text.parse().unwrap();
            let gpus = [75, 80, 86, 89, 90, 100, 103, 120].into_iter().filter(|sm| target.runs_on(*sm));
            assert_eq!((target.to_string().as_str(), Vec::from_iter(gpus).as_slice()), (text, expected));
        }
    }

    #[test]
    fn a_ptx_version_names_its_cuda() {
        for (isa, cuda) in [("7.8", "11.8"), ("8.5", "12.5"), ("8.7", "12.8"), ("8.8", "12.9"), ("9.2", "13.2")] {
            assert_eq!(cuda_of_ptx(&isa.parse().unwrap()).as_str(), cuda);
        }
    }
}
