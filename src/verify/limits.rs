//! Loads the probes' thresholds from `matrix/probes/` and its overlays.

use std::path::PathBuf;

use include_dir::{Dir, include_dir};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::stack::Result;
use crate::stack::document::{Document, Format};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/matrix/probes");

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct LimitsFile {
    #[serde(rename = "format")]
    _format: Format,
    least_percent_of_link: Option<Number>,
    sm_without_gpu: Option<Number>,
}

/// `Document` passes bare numbers on as text, so they are parsed here.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "u32")]
struct Number(u32);

impl TryFrom<String> for Number {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.trim().parse().map(Self).map_err(|_| format!("`{text}` is not a whole number"))
    }
}

#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub least_percent_of_link: u32,
    pub sm_without_gpu: u32,
}

impl Limits {
    pub fn load(overlays: &[PathBuf]) -> Result<Self> {
        Document::layers(&BUILT_IN, overlays)?.iter().try_fold(Self::default(), |before, document| {
            let file: LimitsFile = document.toml()?;
            let or = |number: Option<Number>, before| number.map_or(before, |number| number.0);
            Ok(Self {
                least_percent_of_link: or(file.least_percent_of_link, before.least_percent_of_link),
                sm_without_gpu: or(file.sm_without_gpu, before.sm_without_gpu),
            })
        })
    }
}
