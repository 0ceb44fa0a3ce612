//! The package that holds a kernel's headers, whose name depends on the kernel's variant.

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::recipe::{Placeholders, template};
use crate::stack::Result;
use crate::stack::document::Document;

/// Kernels whose headers are not in the usual package.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Headers {
    /// The start of the usual package's name, as in `{headers}`.
    instead_of: String,
    /// A regular expression for the whole of `uname -r`.
    kernel: String,
    /// What to ask the package manager for. The placeholders are `kernel` and the expression's named groups.
    install: Vec<String>,
    #[serde(rename = "cite")]
    _cite: Option<String>,
}

impl Headers {
    fn pattern(&self) -> Option<Regex> {
        Regex::new(&format!("^(?:{})$", self.kernel)).ok()
    }

    pub(super) fn check(&self, document: &Document) -> Result<()> {
        let error = |cause| document.error_about(&self.kernel, &format!("`{}` {cause}", self.kernel));
        let pattern = self.pattern().ok_or_else(|| error("is not a regular expression"))?;
        if self.install.is_empty() {
            return Err(error("has no package in `install`"));
        }
        let is_known = |name: &str| name == "kernel" || pattern.capture_names().any(|group| group == Some(name));
        template::check(document, &self.install, is_known)
    }

    fn arguments(&self, kernel: &str) -> Option<Vec<String>> {
        let pattern = self.pattern()?;
        let groups = pattern.captures(kernel)?;
        let mut values = Placeholders::default();
        values.set("kernel", kernel);
        for name in pattern.capture_names().flatten() {
            values.set(name, groups.name(name).map_or("", |group| group.as_str()));
        }
        Some(values.fill_all(&self.install))
    }
}

/// The kernel variants, in the order in which they are tried.
#[derive(Default)]
pub struct HeaderNames(pub(super) Vec<Headers>);

impl HeaderNames {
    /// The arguments that install a kernel's headers, where the usual package's name starts with `usual`.
    pub fn arguments(&self, usual: &str, kernel: &str) -> Vec<String> {
        let mut variants = self.0.iter().filter(|headers| headers.instead_of == usual);
        variants.find_map(|headers| headers.arguments(kernel)).unwrap_or_else(|| vec![format!("{usual}{kernel}")])
    }
}
