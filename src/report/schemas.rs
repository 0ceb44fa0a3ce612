//! Generates the JSON Schemas in `docs/schemas`: one for each file that gpuenv reads, and one for each command's output.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};

use super::store;
use crate::{explain, fleet, host, matrix, recipe, stack, switch, verify};

pub fn all() -> Vec<(&'static str, Schema)> {
    vec![
        ("manifest", read::<crate::plan::Manifest>()),
        ("lock", read::<crate::plan::Lock>()),
        ("rules", read::<matrix::MatrixFile>()),
        ("signatures", read::<explain::SignatureFile>()),
        ("pages", read::<explain::PageFile>()),
        ("limits", read::<verify::LimitsFile>()),
        ("recipe", read::<recipe::RecipeFile>()),
        ("system-recipe", read::<recipe::system::SystemRecipeFile>()),
        ("system-record", read::<crate::install::system::Record>()),
        ("system-plan", printed::<crate::plan::system::SystemPlan>()),
        ("system-install", printed::<crate::ops::SystemInstalled>()),
        ("snapshot", read::<host::Facts>()),
        ("generation", read::<crate::store::Contents>()),
        ("receipt", read::<crate::store::Receipt>()),
        ("file-list", read::<crate::store::FileList>()),
        ("report", printed::<stack::Report>()),
        ("plan", printed::<crate::plan::Plan>()),
        ("install", printed::<crate::ops::Installed>()),
        ("lock-result", printed::<store::LockResult>()),
        ("switch", printed::<switch::SwitchResult>()),
        ("list", printed::<switch::Listing>()),
        ("gc", printed::<crate::ops::GcResult>()),
        ("matrix", printed::<matrix::Chart>()),
        ("why", printed::<host::software::Explanation>()),
        ("rdma", printed::<verify::rdma::map::Map>()),
        ("rdma-bench", printed::<verify::rdma::bench::Bench>()),
        ("fleet", printed::<fleet::Fleet>()),
        ("env", printed::<super::activation::Activation>()),
        ("page-list", printed::<super::explain::PageList>()),
        ("error", printed::<super::failure::Failure>()),
    ]
}

fn read<T: JsonSchema>() -> Schema {
    SchemaSettings::default().for_deserialize().into_generator().into_root_schema_for::<T>()
}

fn printed<T: JsonSchema>() -> Schema {
    SchemaSettings::default().for_serialize().into_generator().into_root_schema_for::<T>()
}
