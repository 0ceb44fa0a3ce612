//! A line `Requires-Dist` of a distribution's metadata.

use std::fmt;

use pep440_rs::{Operator, VersionSpecifiers};

use crate::stack::Version;
use crate::stack::normalised;

pub struct Dependency {
    pub name: String,
    /// The extras that it asks for, as in `cuda-toolkit[cublas]`.
    pub extras: Vec<String>,
    pub specifier: String,
    /// The dependency applies only if this extra of the requiring distribution is asked for.
    pub only_with: Option<String>,
    /// It has no marker, or one that only asks for Linux.
    pub always_applies: bool,
}

impl Dependency {
    pub fn parse(line: &str) -> Option<Self> {
        let (requirement, markers) = line.split_once(';').unwrap_or((line, ""));
        let requirement = requirement.trim();
        let name_end = requirement.find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
        let (name, rest) = requirement.split_at(name_end.unwrap_or(requirement.len()));
        let (extras, rest) =
            rest.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("", rest));
        let extra = markers.split_once("extra").and_then(|(_, rest)| rest.split(['"', '\'']).nth(1));
        let is_for_linux = markers
            .split_once("==")
            .is_some_and(|(_, value)| value.trim_matches([' ', '"', '\'']).eq_ignore_ascii_case("linux"));
        Some(Self {
            name: Some(normalised(name)).filter(|name| !name.is_empty())?,
            extras: extras.split(',').map(normalised).filter(|extra| !extra.is_empty()).collect(),
            // A direct address may hold a password.
            specifier: if rest.contains('@') { String::new() } else { rest.replace([' ', '(', ')'], "") },
            always_applies: markers.is_empty() || is_for_linux,
            only_with: extra.map(normalised),
        })
    }

    /// A version or a specifier that can't be parsed counts as allowed.
    pub fn allows(&self, version: &str) -> bool {
        let both = self.specifier.parse::<VersionSpecifiers>().ok().zip(version.parse().ok());
        both.is_none_or(|(specifiers, version)| specifiers.contains(&version))
    }

    /// The lowest version that it allows.
    pub fn least(&self) -> Option<Version> {
        use Operator::*;
        let specifiers = self.specifier.parse::<VersionSpecifiers>().ok()?;
        let lower =
            specifiers.iter().filter(|one| matches!(one.operator(), Equal | EqualStar | TildeEqual | GreaterThanEqual));
        lower.filter_map(|one| Version::leading(&one.version().to_string())).max()
    }
}

/// As pip takes it, without extras and markers.
impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, self.specifier)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_forms_that_real_wheels_use() {
        let toolkit = Dependency::parse(" cuda-toolkit[cublas,cudart]==13.0.2; platform_system == \"Linux\"").unwrap();
        assert_eq!((toolkit.name.as_str(), toolkit.extras.len(), toolkit.only_with), ("cuda-toolkit", 2, None));
        let cudnn = Dependency::parse("NVIDIA_cudnn.cu12 (<10.0, >=9.8) ; os == 'x' and extra == 'with_cuda'").unwrap();
        assert_eq!((cudnn.name.as_str(), cudnn.only_with.as_deref()), ("nvidia-cudnn-cu12", Some("with-cuda")));
        assert_eq!(
            (cudnn.least().unwrap().as_str(), cudnn.allows("9.10.2.21"), cudnn.allows("9.1")),
            ("9.8", true, false)
        );
        assert!(Dependency::parse("torch==2.11.0").unwrap().allows("2.11.0+cu128"));
        assert_eq!(Dependency::parse("tool @ https://kim:sesame@example.org/tool.whl").unwrap().specifier, "");
    }
}
