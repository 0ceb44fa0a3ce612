//! Reads the signature files in order, each over those before it.

use std::path::PathBuf;

use include_dir::{Dir, include_dir};
use schemars::JsonSchema;
use serde::Deserialize;

use super::sieve::{self, Sieve};
use super::signature::{Role, Signature};
use crate::stack::document::{Document, Format};
use crate::stack::{Error, ErrorCode, Result};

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
    pub(super) sieve: Sieve,
}

impl Signatures {
    pub fn load(overlays: &[PathBuf]) -> Result<Self> {
        let mut all: Vec<Signature> = Vec::new();
        let mut overlaid = Vec::new();
        for (layer, document) in Document::layers(&BUILT_IN, overlays)?.iter().enumerate() {
            for signature in document.toml::<SignatureFile>()?.signature {
                // The built-in ones are checked by a test, so that their patterns compile only when needed.
                if layer >= BUILT_IN.files().count() {
                    overlaid.push((document.name.clone(), signature.name.clone()));
                }
                all.retain(|earlier| !earlier.name.eq_ignore_ascii_case(&signature.name));
                all.push(signature);
            }
        }
        for (file, name) in overlaid {
            if let Some(flaw) = all.iter().find(|one| one.name == name).and_then(|one| flaw(one, &all)) {
                return Err(Error::new(ErrorCode::BadFile, format!("{file}: signature `{name}` {flaw}"))
                    .hint("mend it; docs/explain.md gives the format"));
            }
        }
        let sieve = Sieve::new(all.iter().map(|signature| signature.anchors.as_slice()))?;
        Ok(Self { all, sieve })
    }
}

pub(super) fn flaw(signature: &Signature, all: &[Signature]) -> Option<String> {
    let raises = matches!(signature.role, Role::Cause | Role::Symptom | Role::Warning);
    if raises && signature.finding.is_none() {
        return Some("needs a `finding`".to_owned());
    }
    if signature.role != Role::Context && signature.summary.is_empty() {
        return Some("needs a `summary`".to_owned());
    }
    if signature.anchors.is_empty() || signature.anchors.iter().any(|one| sieve::key(one).len() < sieve::SHORTEST) {
        return Some(format!("needs `anchors` of at least {} ASCII letters and digits each", sieve::SHORTEST));
    }
    if let Some(name) = signature.references().find(|name| !all.iter().any(|other| other.is_called(name))) {
        return Some(format!("refers to `{name}`, which is no signature or mark"));
    }
    signature.pattern_error().map(|error| format!("has a bad pattern: {error}"))
}
