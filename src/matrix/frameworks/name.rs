//! Reads the name of a framework's build as people type it: `2.10`, `2.10.0+cu128`, `jax[cuda12]==0.8.0`.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::stack::{Component, Requirement, Version};

/// The labels of builds that have no CUDA start with one of these.
const WITHOUT_CUDA: [&str; 4] = ["cpu", "rocm", "xpu", "tpu"];
/// What can follow the release in the version of a build that is not that release, by PEP 440.
const UNRELEASED: [&str; 5] = ["dev", "a", "b", "rc", "post"];

/// The part of a version after the `+`, such as `cu128`, `cuda12` or `cpu`.
#[derive(Clone, Debug, Default, PartialEq, Eq, SerializeDisplay, DeserializeFromStr, JsonSchema)]
#[schemars(with = "String")]
pub struct Label {
    text: String,
    cuda: Option<Version>,
}

impl Label {
    pub fn cuda(&self) -> Option<&Version> {
        self.cuda.as_ref()
    }

    /// Whether it says that the build has no CUDA. A label such as a commit's hash says nothing either way.
    pub fn denies_cuda(&self) -> bool {
        WITHOUT_CUDA.iter().any(|start| self.text.starts_with(start))
    }

    /// Whether both can name one build, as `cu128` and `cuda12` can.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.cuda().zip(other.cuda()).map_or(self == other, |(own, others)| own.agrees_with(others))
    }
}

impl FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        if text.is_empty() || !text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            return Err(format!("`{text}` is not a build's label, such as cu128, cuda12 or cpu"));
        }
        let number = text.strip_prefix("cuda").or_else(|| text.strip_prefix("cu")).and_then(Version::leading);
        let series = number.and_then(|number| Requirement::typed(Component::CUDA, &format!("cu{number}")).ok());
        Ok(Self { cuda: series.as_ref().and_then(Requirement::as_series).cloned(), text })
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

/// The value of `--torch` or `--jax`.
#[derive(Clone, Debug, PartialEq)]
pub struct BuildName {
    pub component: Component,
    pub release: Requirement,
    /// What marks a nightly or another build that is not the release itself, such as `.dev20260301`.
    pub unreleased: String,
    pub label: Option<Label>,
}

impl BuildName {
    pub fn typed(component: Component, typed: &str) -> Result<Self, String> {
        let text = typed.trim().to_ascii_lowercase();
        let names = [component.title().to_ascii_lowercase(), component.name().to_owned()];
        let text = names.iter().find_map(|name| text.strip_prefix(name)).unwrap_or(&text);
        let text = text.trim_start_matches([' ', '-']);
        let extra = text.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        let is_label = |text: &str| text.parse().is_ok_and(|one: Label| one.cuda.is_some() || one.denies_cuda());
        let (version, label) = match (extra, text.split_once('+')) {
            // JAX's extra `cuda` names no major release.
            (Some((extra, version)), _) => (version, Some(extra).filter(|extra| *extra != "cuda")),
            (None, Some((version, label))) => (version, Some(label)),
            (None, None) if is_label(text) => ("", Some(text)),
            (None, None) => (text, None),
        };
        let version = if version.trim().is_empty() && !typed.trim().is_empty() { "*" } else { version };
        let (release, unreleased) = split_version(version)
            .ok_or_else(|| format!("`{typed}` is not a version such as 2.10, 2.10.0+cu128 or 0.8.0+cuda12"))?;
        Ok(Self { component, release, unreleased, label: label.map(str::parse).transpose()? })
    }
}

fn split_version(text: &str) -> Option<(Requirement, String)> {
    if let Ok(release) = text.parse() {
        return Some((release, String::new()));
    }
    let text = text.trim().trim_start_matches(['=', ' ', 'v']);
    let release = Version::leading(text)?;
    let rest = text.strip_prefix(release.as_str())?;
    let is_mark = |mark: &&str| rest.trim_start_matches('.').starts_with(mark);
    let is_plain = rest.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
    (UNRELEASED.iter().any(is_mark) && is_plain).then(|| (Requirement::series(release), rest.to_owned()))
}
