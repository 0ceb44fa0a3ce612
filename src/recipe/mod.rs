//! Recipes say where each component comes from and how it is built. They are read from `recipes/` and its overlays.
//!
//! The planner chooses among a recipe's builds, and the installer carries them out. [`system`] holds the recipes of
//! `install --system`; both kinds share one template language.

mod build;
mod load;
mod model;
#[cfg(test)]
mod page;
pub mod system;
pub(crate) mod template;

pub use build::{Build, Download, Edit, Expose, ProgressLines, Source, TestLevel};
pub use load::RecipeFile;
pub use model::{Recipe, Recipes, Role};
pub use template::{Placeholders, StringOrList};
