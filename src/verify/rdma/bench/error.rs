//! The two ways in which a benchmark can end without a result.

use crate::stack::{Error, Finding};

pub enum BenchError {
    /// The options are wrong, so the command exits with an error.
    Error(Error),
    /// A host is faulty, so the report holds this finding.
    Failed(Box<Finding>),
}

pub type BenchResult<T> = Result<T, BenchError>;

impl From<Error> for BenchError {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<Finding> for BenchError {
    fn from(finding: Finding) -> Self {
        Self::Failed(Box::new(finding))
    }
}
