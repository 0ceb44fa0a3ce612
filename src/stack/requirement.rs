//! A set of versions: a series (`2.9`), comparisons (`>=2.19,<2.22`), `*` or `latest`.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::{Component, Version};

/// Longer signs first, so that `>=` is not read as `>`.
const SIGNS: [(&str, Comparison); 7] = [
    (">=", Comparison::AtLeast),
    ("<=", Comparison::AtMost),
    ("==", Comparison::Series),
    ("!=", Comparison::Not),
    (">", Comparison::Above),
    ("<", Comparison::Below),
    ("=", Comparison::Series),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Comparison {
    Series,
    Not,
    AtLeast,
    Above,
    AtMost,
    Below,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String", extend("examples" = ["2.9", ">=2.19,<2.22", "latest"]))]
pub struct Requirement {
    terms: Vec<(Comparison, Version)>,
    latest: bool,
}

impl Requirement {
    pub fn series(version: Version) -> Self {
        Self { terms: vec![(Comparison::Series, version)], latest: false }
    }

    /// Parses what people type, including a component's own spellings: `cu124`, `r535`, `2.9.0-2`.
    pub fn typed(component: Component, text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let spelled_out = match component {
            Component::CUDA => cuda_tag(&text),
            Component::DRIVER => text.strip_prefix('r').map(str::to_owned),
            _ => None,
        };
        let text = spelled_out.unwrap_or(text);
        if matches!(component, Component::OFED | Component::DOCA_OFED) {
            return text.parse();
        }
        let mut requirement: Self = dashed(component, &text).unwrap_or(text).parse()?;
        // Anything after a dash is a packaging revision, and not part of the release.
        for (_, version) in &mut requirement.terms {
            *version = Version::leading(version.as_str()).unwrap_or_else(|| version.clone());
            // The fourth number of cuDNN's wheels, which frameworks pin, only counts builds.
            if component == Component::CUDNN {
                *version = version.truncated(3);
            }
        }
        Ok(requirement)
    }

    pub fn matches(&self, version: &Version) -> bool {
        self.terms.iter().all(|(comparison, bound)| {
            let order = order_within(version, bound);
            match comparison {
                Comparison::Series => order.is_eq(),
                Comparison::Not => order.is_ne(),
                Comparison::AtLeast => order.is_ge(),
                Comparison::Above => order.is_gt(),
                Comparison::AtMost => order.is_le(),
                Comparison::Below => order.is_lt(),
            }
        })
    }

    /// Like [`Self::matches`], for an exact release: GDRCopy 2.5 is 2.5.0, and comes before 2.5.1.
    pub fn matches_release(&self, release: &Version) -> bool {
        self.matches(&release.padded(self.bounds().map(|bound| bound.fields().len()).max().unwrap_or(0)))
    }

    /// Whether any version can match. The lowest match is zero, a bound or a bound's successor, so only those are tried.
    fn can_hold(&self) -> bool {
        let length = self.bounds().map(|bound| bound.fields().len()).max().unwrap_or(1);
        let starts = self.bounds().flat_map(|bound| [bound.clone(), bound.successor()]);
        self.terms.len() < 2
            || starts.chain([Version::from_fields(&[0])]).any(|start| self.matches(&start.padded(length)))
    }

    pub fn is_latest(&self) -> bool {
        self.latest
    }

    /// The version, where this is a plain series or release and no range.
    pub fn as_series(&self) -> Option<&Version> {
        match self.terms.as_slice() {
            [(Comparison::Series, version)] => Some(version),
            _ => None,
        }
    }

    /// Lists a few of the sorted `known` versions that are near the requested one, for an error message.
    pub fn nearest_of(&self, known: &[&Version]) -> String {
        let at = self.bounds().next().map_or(known.len(), |bound| known.partition_point(|version| *version < bound));
        known.iter().skip(at.saturating_sub(3)).take(5).join(", ")
    }

    /// Every version that it names.
    pub fn bounds(&self) -> impl Iterator<Item = &Version> {
        self.terms.iter().map(|(_, version)| version)
    }
}

/// Looks at only as many fields as `bound` has. A shorter version counts as the newest of its series.
fn order_within(version: &Version, bound: &Version) -> Ordering {
    let shared = version.fields().len().min(bound.fields().len());
    let if_equal = if shared < bound.fields().len() { Ordering::Greater } else { Ordering::Equal };
    version.fields()[..shared].cmp(&bound.fields()[..shared]).then(if_equal)
}

/// `2.19-2.21` and `535-550` are ranges, `12-4` is CUDA 12.4 as in package names, and `2.9.0-2` is neither.
fn dashed(component: Component, text: &str) -> Option<String> {
    let (low, high) = text.split_once(['-', '–'])?;
    let (low, high) = (term(low)?, term(high)?);
    let ((Comparison::Series, low), (Comparison::Series, high)) = (low, high) else { return None };
    match (low.fields(), high.fields()) {
        ([major], [minor]) if minor < major => (component == Component::CUDA).then(|| format!("{major}.{minor}")),
        ([_, _, ..], [_]) => None,
        _ => Some(format!(">={low},<={high}")),
    }
}

/// `cu124` is 12.4 and `cu12` is 12, as in the names of wheels; `cuda-12.4` is the toolkit's directory.
fn cuda_tag(text: &str) -> Option<String> {
    let number = text.strip_prefix("cuda").or_else(|| text.strip_prefix("cu"))?.trim_start_matches(['-', ' ']);
    Some(match number.split_at_checked(2) {
        Some((major, minor)) if number.len() == 3 && !number.contains('.') => format!("{major}.{minor}"),
        _ => number.to_owned(),
    })
}

fn term(text: &str) -> Option<(Comparison, Version)> {
    let text = text.trim();
    let signed = SIGNS.iter().find_map(|(sign, comparison)| Some((*comparison, text.strip_prefix(sign)?)));
    let (comparison, number) = signed.unwrap_or((Comparison::Series, text));
    let number = number.trim_end_matches(".x").trim_end_matches(".*");
    Some((comparison, number.parse().ok()?))
}

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "*" => Ok(Self::default()),
            "latest" => Ok(Self { terms: Vec::new(), latest: true }),
            terms => match terms.split(',').map(term).collect() {
                Some(terms) => Some(Self { terms, latest: false }).filter(Self::can_hold).ok_or_else(|| {
                    format!("no version is `{text}`: all of its parts must hold at once, as in '>=2.19,<2.22'")
                }),
                None => Err(format!("`{text}` is not a version (2.9), a range ('>=2.19,<2.22') or `latest`")),
            },
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.terms.is_empty() {
            return f.pad(if self.latest { "latest" } else { "*" });
        }
        let spell = |(comparison, version): &(Comparison, Version)| {
            let sign = SIGNS.iter().find(|(_, one)| one == comparison && *one != Comparison::Series);
            format!("{}{version}", sign.map_or("", |(sign, _)| sign))
        };
        f.pad(&self.terms.iter().map(spell).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(requirement: &str, version: &str) -> bool {
        requirement.parse::<Requirement>().unwrap().matches(&version.parse().unwrap())
    }

    #[test]
    fn a_comparison_looks_at_only_its_own_fields() {
        assert!(holds("2.2", "2.2.1"));
        assert!(!holds("2.2", "2.20.1"));
        assert!(holds("<=12.3", "12.3.2"));
        assert!(!holds(">12.3", "12.3.2"));
        assert!(holds(">= 2.19, <2.22", "2.21.5"));
        assert!(!holds(">=2.19,<2.22", "2.22.3"));
        assert!(holds("!=2.18.1", "2.18.3"));
        assert!(!holds("!=2.18", "2.18.3"));
    }

    #[test]
    fn a_short_version_is_the_newest_of_its_series() {
        assert!(holds(">=525.60.13", "525"));
        assert!(!holds("12.2.0", "12.2"));
    }

    #[test]
    fn reads_what_people_type() {
        let typed = |component, text| Requirement::typed(component, text).unwrap().to_string();
        assert_eq!(typed(Component::NVSHMEM, "2.9.X"), "2.9");
        assert_eq!(typed(Component::NVSHMEM, " v2.9.0-2 "), "2.9.0");
        assert_eq!(typed(Component::CUDA, "CU124"), "12.4");
        assert_eq!(typed(Component::CUDA, "cu12"), "12");
        assert_eq!(typed(Component::CUDA, "cuda-12.4"), "12.4");
        assert_eq!(typed(Component::DRIVER, "R535"), "535");
        assert_eq!(typed(Component::OFED, "24.10-1.1.4.0"), "24.10-1.1.4.0");
        assert_eq!(typed(Component::NCCL, "Latest"), "latest");
        assert_eq!(typed(Component::NCCL, "2.19 – 2.21.x"), ">=2.19,<=2.21");
        assert_eq!(typed(Component::DRIVER, "535-550"), ">=535,<=550");
        assert_eq!(typed(Component::DRIVER, "535.54.03-1"), "535.54.03");
        assert_eq!(typed(Component::CUDA, "cuda-12-4"), "12.4");
    }

    #[test]
    fn what_no_version_can_be_is_refused() {
        for text in ["2.19,2.20", ">=2.21,<2.19", ">2.19,<2.20", "2.21-2.19", "2.19,!=2"] {
            assert!(Requirement::typed(Component::NCCL, text).unwrap_err().contains("no version"), "{text}");
        }
        for text in [">=2.19,<2.19.5", ">2.19.3,<2.20", "2,!=2.0", "<3,<2", "2.19,2"] {
            assert!(Requirement::typed(Component::NCCL, text).is_ok(), "{text}");
        }
    }
}
