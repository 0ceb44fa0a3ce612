//! The page of each finding id: what the finding means, how to fix it, and which other findings can cause it.
//!
//! `explain` shows the pages, and `doctor` reads their causes. An overlay's page replaces the page with the same id.

use std::collections::BTreeMap;
use std::path::PathBuf;

use include_dir::{Dir, include_dir};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::stack::document::{Document, Format};
use crate::stack::{FindingId, Result};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/matrix/findings");

/// One file of findings' pages.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageFile {
    #[serde(rename = "format")]
    _format: Format,
    #[serde(default)]
    finding: Vec<Page>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Page {
    pub id: String,
    pub title: String,
    pub meaning: String,
    pub detected: String,
    pub fix: String,
    /// Only a log shows it, so `doctor` can't confirm it.
    #[serde(default, rename(deserialize = "log-only"))]
    pub log_only: bool,
    /// The findings whose failure makes this one a mere consequence in `doctor`, the likeliest first. A page that leaves
    /// this out keeps the list of the page that it replaces.
    #[serde(default, rename = "follows-from", skip_serializing)]
    follows_from: Option<Vec<FindingId>>,
}

#[derive(Default)]
pub struct Pages(BTreeMap<String, Page>);

impl Pages {
    pub fn load(overlays: &[PathBuf]) -> Result<Self> {
        let mut pages = BTreeMap::<String, Page>::new();
        for document in Document::layers(&BUILT_IN, overlays)? {
            for mut page in document.toml::<PageFile>()?.finding {
                page.follows_from = page.follows_from.or_else(|| pages.remove(&key(&page.id))?.follows_from);
                pages.insert(key(&page.id), page);
            }
        }
        Ok(Self(pages))
    }

    /// The ids that a finding can follow from.
    pub fn causes_of(&self, id: FindingId) -> &[FindingId] {
        self.0.get(id.as_str()).and_then(|page| page.follows_from.as_deref()).unwrap_or_default()
    }

    pub fn get(&self, id: &str) -> Option<&Page> {
        self.0.get(&key(id))
    }

    /// In the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &Page> {
        self.0.values()
    }

    /// Every finding id that has a page.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

fn key(id: &str) -> String {
    id.trim().to_ascii_lowercase()
}
