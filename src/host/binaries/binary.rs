//! One shared library or extension module of a Python distribution, and what its name says about it.

use std::path::PathBuf;

use crate::host::software::file_name;

/// A shared library or an extension module.
pub struct Binary {
    pub path: PathBuf,
    /// Its path below the root that it is in.
    pub relative: String,
    /// The size that `RECORD` states.
    pub size: Option<u64>,
}

impl Binary {
    pub fn name(&self) -> &str {
        file_name(&self.path)
    }

    pub fn top_level(&self) -> &str {
        self.relative.split(['/', '.']).next().unwrap_or_default()
    }

    /// Whether Python code may load it. Libraries with a version in their names, and those that auditwheel has copied
    /// in, load only because another file needs them.
    pub fn is_entry(&self) -> bool {
        self.relative.ends_with(".so") && !self.relative.starts_with("..") && !self.is_vendored()
    }

    pub fn is_vendored(&self) -> bool {
        self.relative.contains(".libs/")
    }

    pub fn has_python_tag(&self) -> bool {
        has_python_tag(self.name())
    }

    /// Whether the two paths differ only in their numbers.
    pub fn is_alternative_of(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|binary| binary.relative.bytes().filter(|byte| !byte.is_ascii_digit()));
        own.eq(others)
    }

    pub fn is_extension_module(&self) -> bool {
        self.is_entry() && (!self.name().starts_with("lib") || self.has_python_tag())
    }

    /// The name by which it is imported, such as `torch._C`.
    pub fn module(&self) -> String {
        self.relative.split('.').next().unwrap_or_default().replace('/', ".")
    }
}

pub fn has_python_tag(name: &str) -> bool {
    name.contains(".cpython-") || name.contains(".abi3.")
}

pub fn is_identifier(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

pub fn is_binary(path: &str) -> bool {
    path.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit()).ends_with(".so")
}
