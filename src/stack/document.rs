//! Reads the TOML and JSON files that people write and that gpuenv stores, and reports mistakes with file and line.

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use include_dir::Dir;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Error, ErrorCode, Result, lookup, nearest};

const SIZE_LIMIT: u64 = 16 << 20;
const FORMAT: u64 = 1;

/// Tables whose keys are the user's own, and keep their letter case.
const FREE_TABLES: [&str; 4] = ["env", "build-env", "links", "vars"];

/// Keys that take numbers. Anywhere else a bare number is a version, and is read as it was typed.
const NUMBER_KEYS: [&str; 5] = ["format", "revision", "disk-mb", "size", "count"];

/// The `format` field of every file. Reading it refuses a newer format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(schema_with = "format_schema", description = "")]
pub struct Format;

impl Serialize for Format {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(FORMAT)
    }
}

impl<'de> Deserialize<'de> for Format {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match u64::deserialize(from)? {
            FORMAT => Ok(Self),
            other => Err(D::Error::custom(format!("format {other} is not known; this gpuenv reads format {FORMAT}"))),
        }
    }
}

fn format_schema(_: &mut SchemaGenerator) -> Schema {
    schemars::json_schema!({ "type": "integer", "const": FORMAT })
}

/// Read before the rest, since a newer file may differ anywhere.
#[derive(Deserialize)]
struct Header {
    format: Option<u64>,
}

pub struct Document {
    pub name: String,
    text: Cow<'static, str>,
}

impl Document {
    pub fn new(name: impl Into<String>, text: impl Into<Cow<'static, str>>) -> Self {
        Self { name: name.into(), text: text.into() }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        tracing::debug!("reading {name}");
        let mut bytes = Vec::new();
        fs_err::File::open(path)
            .and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes))
            .map_err(unreadable)?;
        if bytes.len() as u64 > SIZE_LIMIT {
            let message = format!("{name} is larger than the limit of {} MiB", SIZE_LIMIT >> 20);
            return Err(ErrorCode::FileTooLarge.error(message).hint("check that this is the file you meant"));
        }
        let text = String::from_utf8(bytes)
            .map_err(|_| ErrorCode::NotUtf8.error(format!("{name} is not UTF-8 text")).hint("save it as UTF-8"))?;
        Ok(Self::new(name, text))
    }

    /// The `*.toml` files compiled in from `built_in`, then those of each overlay directory by name.
    pub fn layers(built_in: &'static Dir, overlays: &[PathBuf]) -> Result<Vec<Self>> {
        let compiled = built_in.files().filter(|file| is_toml(file.path()));
        let compiled = compiled.map(|file| {
            Self::new(format!("built-in {}", file.path().display()), String::from_utf8_lossy(file.contents()))
        });
        Ok(compiled.chain(Self::overlays(overlays)?).collect())
    }

    /// The `*.toml` files of each directory, by name.
    pub fn overlays(dirs: &[PathBuf]) -> Result<Vec<Self>> {
        let mut documents = Vec::new();
        for dir in dirs {
            for path in toml_files(dir).map_err(unreadable)? {
                documents.push(Self::read(&path)?);
            }
        }
        Ok(documents)
    }

    /// Keys may be in any letter case, and an unquoted `2.20` stays 2.20.
    pub fn toml<T: DeserializeOwned>(&self) -> Result<T> {
        let mut table = DeTable::parse(self.body()).map_err(|cause| {
            self.error_at(cause.span(), cause.message())
                .hint("fix that line; versions and other text go in quotes, as in cuda = \"12.2.2\"")
        })?;
        self.normalise(table.get_mut())?;
        let format = table.get_ref().get("format").and_then(|format| format.get_ref().as_integer());
        self.refuse_newer(format.and_then(|format| format.as_str().parse().ok()))?;
        T::deserialize(toml::de::Deserializer::from(table))
            .map_err(|cause| self.error_at(cause.span(), &with_nearest_key(cause.message())))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        self.refuse_newer(serde_json::from_str::<Header>(self.body()).ok().and_then(|header| header.format))?;
        let hint = "check that gpuenv wrote this file, and that it is whole";
        let bad = |cause| ErrorCode::BadFile.error(format!("{}: {cause}", self.name)).hint(hint);
        serde_json::from_str(self.body()).map_err(bad)
    }

    /// An error about the text at `span`, with its line.
    pub fn error_at(&self, span: Option<Range<usize>>, cause: &str) -> Error {
        let before = span.and_then(|span| self.body().get(..span.start));
        let line = before.map(|text| format!(":{}", text.matches('\n').count() + 1)).unwrap_or_default();
        let message = format!("{}{line}: {cause}", self.name);
        ErrorCode::BadFile.error(message).hint("fix that line and run the command again")
    }

    /// An error about the first place where `text` appears.
    pub fn error_about(&self, text: &str, cause: &str) -> Error {
        self.error_at(self.body().find(text).map(|at| at..at), cause)
    }

    fn body(&self) -> &str {
        self.text.trim_start_matches('\u{feff}')
    }

    fn refuse_newer(&self, format: Option<u64>) -> Result<()> {
        let Some(newer) = format.filter(|format| *format > FORMAT) else { return Ok(()) };
        let message = format!("{} has format {newer}; this gpuenv reads format {FORMAT}", self.name);
        Err(ErrorCode::NewerFormat.error(message).hint("use a newer gpuenv; the file was left as it is"))
    }

    fn normalise(&self, table: &mut DeTable<'_>) -> Result<()> {
        if table.keys().any(|key| key.get_ref().contains(|c: char| c.is_ascii_uppercase() || c == ' ')) {
            self.lower_keys(table)?;
        }
        let is_plain = |name: &str| !FREE_TABLES.contains(&name) && !NUMBER_KEYS.contains(&name);
        let mut plain = table.iter_mut().filter(|(key, _)| is_plain(key.get_ref()));
        plain.try_for_each(|(_, value)| self.normalise_value(value.get_mut()))
    }

    fn lower_keys(&self, table: &mut DeTable<'_>) -> Result<()> {
        for (key, value) in std::mem::take(table) {
            let name = key.get_ref().trim().to_ascii_lowercase();
            if table.insert(Spanned::new(key.span(), name.into()), value).is_some() {
                let cause = format!("`{}` is set twice, in different letter case", key.get_ref());
                return Err(self.error_at(Some(key.span()), &cause));
            }
        }
        Ok(())
    }

    fn normalise_value(&self, value: &mut DeValue<'_>) -> Result<()> {
        match value {
            DeValue::Float(number) => *value = DeValue::String(number.as_str().to_owned().into()),
            DeValue::Integer(number) => *value = DeValue::String(number.to_string().into()),
            DeValue::Array(items) => items.iter_mut().try_for_each(|item| self.normalise_value(item.get_mut()))?,
            DeValue::Table(table) => self.normalise(table)?,
            _ => {}
        }
        Ok(())
    }
}

fn unreadable(cause: std::io::Error) -> Error {
    ErrorCode::UnreadableFile.error(cause.to_string()).hint("check the path and its permissions")
}

/// Sorted by name. A missing directory has no files, and an unreadable one is an error.
fn toml_files(dir: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in lookup::unless_absent(fs_err::read_dir(dir))?.into_iter().flatten() {
        let path = entry?.path();
        if is_toml(&path) && lookup::is_file(&path)? {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

pub fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"))
}

/// Turns serde's "unknown field `x`, expected one of `a`, `b`" into a suggestion.
fn with_nearest_key(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let typed = quoted.next().filter(|_| message.starts_with("unknown field"));
    match typed.and_then(|typed| Some((typed, nearest(typed, quoted)?))) {
        Some((typed, near)) => format!("unknown key `{typed}`; did you mean `{near}`?"),
        None => message.replacen("unknown field", "unknown key", 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Sample {
        nccl: String,
    }

    fn read(text: &'static str) -> Result<String> {
        Document::new("a.toml", text).toml::<Sample>().map(|sample| sample.nccl)
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        assert_eq!(read("\u{feff}\r\n  NCCL = 2.20 \r\n").unwrap(), "2.20");
        assert_eq!(read("nccl = 2").unwrap(), "2");
    }

    #[test]
    fn errors_name_file_line_and_cause() {
        assert_eq!(read("\nncl = '2'").unwrap_err().message, "a.toml:2: unknown key `ncl`; did you mean `nccl`?");
        assert!(read("nccl = '1'\nNccl = '2'").unwrap_err().message.contains("set twice"));
        assert_eq!(read("aaa = 1\nformat = 2").unwrap_err().code, ErrorCode::NewerFormat);
    }
}
