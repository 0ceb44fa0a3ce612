//! The inputs of a plan for the store. The other files of this module add the planner's methods.

use super::model::Pick;
use super::request::Request;
use super::target::Target;
use crate::matrix::Matrix;
use crate::recipe::{Recipes, Source};

/// What earlier runs and this machine's tools add to a request.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// The environment's or the lock's earlier picks, which are kept while they fit.
    pub kept: Vec<Pick>,
    /// Only the kept picks may be chosen.
    pub frozen: bool,
    /// What the store has, which costs nothing to use.
    pub stored: Vec<Pick>,
    /// Sources whose client is missing or can't reach its index.
    pub closed: Vec<Source>,
    /// Picks whose files can't be had.
    pub unavailable: Vec<Pick>,
    /// The programs among the builds' `tools` that this machine lacks.
    pub missing_tools: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub matrix: &'a Matrix,
    pub recipes: &'a Recipes,
    pub target: &'a Target,
    pub request: &'a Request,
    pub history: &'a History,
}
