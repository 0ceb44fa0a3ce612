//! A setting from one of NCCL's or Open MPI's configuration files.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ConfLine {
    /// The value as the library reads it, including any quotes, spaces and carriage return.
    pub value: String,
    pub file: PathBuf,
}
