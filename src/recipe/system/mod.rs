//! The recipes of `install --system`, from `recipes/system/` and its overlays. `docs/system-format.md` explains each key.
//!
//! A [`SystemPart`] is installed by one of its [`Method`]s (`[[way]]` in the files). A method is a list of actions, and
//! methods share actions through snippets (`[[piece]]`).

mod action;
mod headers;
mod load;
mod method;
mod part;

pub use action::{Action, ActionKind};
pub use headers::HeaderNames;
pub use load::{SystemRecipeFile, SystemRecipes};
pub use method::{Method, Repository, Signing};
pub use part::SystemPart;
