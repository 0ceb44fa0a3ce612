//! The id of a finding. `build.rs` generates one variant for each page in `matrix/findings/`. `Other` holds any
//! other id, such as one from a site's rule or from a newer gpuenv's report.

use std::collections::HashMap;
use std::sync::LazyLock;

use strum::IntoEnumIterator;

use super::intern;

include!(concat!(env!("OUT_DIR"), "/finding_id.rs"));

impl FindingId {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// The part before the dot, such as `driver` in `driver.missing`.
    pub fn area(self) -> &'static str {
        self.as_str().split('.').next().unwrap_or_default()
    }
}

/// Letter case and surrounding spaces make no difference.
impl<T: AsRef<str>> From<T> for FindingId {
    fn from(text: T) -> Self {
        static BY_NAME: LazyLock<HashMap<&str, FindingId>> =
            LazyLock::new(|| FindingId::iter().map(|id| (id.as_str(), id)).collect());
        let text = text.as_ref().trim().to_ascii_lowercase();
        BY_NAME.get(text.as_str()).copied().unwrap_or_else(|| Self::Other(intern(&text)))
    }
}
