//! The steps that fill a package's directory (its prefix), whatever the package's source.

pub mod archive;
pub mod conda;
pub mod edits;
pub mod host;
pub mod layout;
pub mod wheel;
