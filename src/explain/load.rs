//! Loads and validates the log signatures. A signature in an overlay replaces an earlier one of the same name.

use std::path::PathBuf;

use include_dir::{Dir, include_dir};
use schemars::JsonSchema;
use serde::Deserialize;

use super::prefilter::{self, Prefilter};
use super::signature::{Signature, SignatureRole};
use crate::stack::document::{Document, Format};
use crate::stack::{ErrorCode, Result};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/matrix/signatures");

/// One file of log signatures.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignatureFile {
    #[serde(rename = "format")]
    _format: Format,
    #[serde(default)]
    signature: Vec<Signature>,
}

pub struct Signatures {
    pub(super) all: Vec<Signature>,
    pub(super) prefilter: Prefilter,
}

impl Signatures {
    pub fn load(overlays: &[PathBuf]) -> Result<Self> {
        let mut all: Vec<Signature> = Vec::new();
        let mut overlaid = Vec::new();
        for (layer, document) in Document::layers(&BUILT_IN, overlays)?.iter().enumerate() {
            for signature in document.toml::<SignatureFile>()?.signature {
                // Only overlays are validated here. A test validates the built-in ones, which can then compile lazily.
                if layer >= BUILT_IN.files().count() {
                    overlaid.push((document.name.clone(), signature.name.clone()));
                }
                all.retain(|earlier| !earlier.name.eq_ignore_ascii_case(&signature.name));
                all.push(signature);
            }
        }
        for (file, name) in overlaid {
            if let Some(validation_error) =
                all.iter().find(|one| one.name == name).and_then(|one| validation_error(one, &all))
            {
                return Err(ErrorCode::BadFile
                    .error(format!("{file}: signature `{name}` {validation_error}"))
                    .hint("fix the signature; docs/signature-format.md describes the format"));
            }
        }
        let prefilter = Prefilter::new(all.iter().map(|signature| signature.anchors.as_slice()))?;
        Ok(Self { all, prefilter })
    }
}

pub(super) fn validation_error(signature: &Signature, all: &[Signature]) -> Option<String> {
    let raises = matches!(signature.role, SignatureRole::Cause | SignatureRole::Symptom | SignatureRole::Warning);
    if raises && signature.finding.is_none() {
        return Some("needs a `finding`".to_owned());
    }
    if signature.role != SignatureRole::Context && signature.summary.is_empty() {
        return Some("needs a `summary`".to_owned());
    }
    if signature.anchors.is_empty()
        || signature.anchors.iter().any(|one| prefilter::key(one).len() < prefilter::MIN_ANCHOR)
    {
        return Some(format!("needs `anchors` of at least {} ASCII letters and digits each", prefilter::MIN_ANCHOR));
    }
    if let Some(name) = signature.references().find(|name| !all.iter().any(|other| other.is_called(name))) {
        return Some(format!("refers to `{name}`, which is neither a signature nor a mark"));
    }
    signature.pattern_error().map(|error| format!("has a bad pattern: {error}"))
}
