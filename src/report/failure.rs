//! The JSON that a command prints under `--json` when it fails with an error (exit code 2 or 3).

use schemars::JsonSchema;
use serde::Serialize;

use crate::stack::Error;
use crate::stack::document::Format;

#[derive(Serialize, JsonSchema)]
pub struct Failure {
    pub format: Format,
    pub error: Error,
}
