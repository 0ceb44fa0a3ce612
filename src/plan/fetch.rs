//! A recipe's download with its placeholders filled in.

use schemars::JsonSchema;
use serde::Serialize;

use crate::recipe::{Download, Placeholders};
use crate::stack::{Result, SafeUrl, Version};

/// A file to get by HTTP.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Fetch {
    /// With `***` in place of its credentials and its query.
    pub url: SafeUrl,
    pub file: String,
    pub sha256: Option<String>,
    /// Where a person can get it.
    pub page: Option<SafeUrl>,
    #[serde(skip)]
    pub unpack: bool,
}

impl Fetch {
    pub fn of(download: &Download, version: Option<&Version>, values: &Placeholders) -> Result<Self> {
        let fill = |template: &str| values.require(template);
        let url = SafeUrl::new(fill(&download.url)?);
        let file = match &download.file {
            Some(file) => SafeUrl::new(format!("/{}", fill(file)?)).file_name().to_owned(),
            None => url.file_name().to_owned(),
        };
        Ok(Self {
            url,
            file,
            sha256: version.and_then(|version| download.sha256.get(version)).map(|hash| hash.to_ascii_lowercase()),
            page: download.page.as_deref().map(fill).transpose()?.map(SafeUrl::new),
            unpack: download.unpack,
        })
    }
}
