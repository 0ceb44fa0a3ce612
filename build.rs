//! Turns two lists in `matrix/` into Rust names, so that code which names a finding without a page, or a component
//! without a definition, does not compile.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result {
    // These directories are compiled in, and cargo does not notice a new file in them by itself.
    println!("cargo::rerun-if-changed=matrix");
    println!("cargo::rerun-if-changed=recipes");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("finding_id.rs"), finding_ids()?)?;
    fs::write(out.join("components.rs"), constants("Component", |index| format!("Self({index})"))?)?;
    fs::write(out.join("keys.rs"), constants("Key", |index| format!("Self::Component(Component({index}))"))?)?;
    Ok(())
}

/// The enum `FindingId`, in which `gpu.hang` is `GpuHang`. The variants are in alphabetical order.
fn finding_ids() -> Result<String> {
    let mut ids = Vec::new();
    for entry in fs::read_dir("matrix/findings")? {
        ids.extend(values("id", &entry?.path())?);
    }
    ids.sort();
    let mut variants = String::new();
    for id in ids {
        let variant: String = id.split(['.', '-']).map(|word| word[..1].to_uppercase() + &word[1..]).collect();
        writeln!(variants, "#[strum(serialize = {id:?})] {variant},")?;
    }
    Ok(format!(
        "#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde_with::SerializeDisplay, serde::Deserialize)]
         #[derive(strum::Display, strum::IntoStaticStr, strum::EnumIter, schemars::JsonSchema)]
         #[serde(from = \"String\")]
         #[schemars(with = \"String\", inline, !from)]
         pub enum FindingId {{ {variants} #[strum(transparent)] Other(#[serde(skip)] &'static str) }}"
    ))
}

/// A constant for each built-in component, such as `NCCL_TESTS`. `value` gets its position in the file.
fn constants(type_name: &str, value: fn(usize) -> String) -> Result<String> {
    let mut code = String::new();
    for (index, name) in values("name", Path::new("matrix/components.toml"))?.iter().enumerate() {
        writeln!(code, "pub const {}: Self = {};", name.to_uppercase().replace('-', "_"), value(index))?;
    }
    Ok(format!("#[allow(dead_code)] impl {type_name} {{ {code} }}"))
}

/// The value of each `key = "value"` line of a built-in file.
fn values(key: &str, file: &Path) -> Result<Vec<String>> {
    let value = |line: &str| Some(line.strip_prefix(key)?.strip_prefix(" = \"")?.split('"').next()?.to_owned());
    Ok(fs::read_to_string(file)?.lines().filter_map(value).collect())
}
