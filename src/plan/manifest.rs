//! `gpuenv.toml`: a request, kept in a file.

use std::collections::BTreeSet;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Request, Sources};
use crate::stack::document::{Document, Format};
use crate::stack::{Component, Requirement, Result};
use crate::store::EnvName;

pub const MANIFEST_FILE: &str = "gpuenv.toml";

/// Each key is the flag of `gpuenv install` of that name.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Manifest {
    #[serde(rename = "format")]
    _format: Format,
    /// The environment that it describes. With none, the project has one of its own, named after its directory.
    pub name: Option<EnvName>,
    cuda: Option<String>,
    nccl: Option<String>,
    nvshmem: Option<String>,
    openmpi: Option<String>,
    mpich: Option<String>,
    ucx: Option<String>,
    gdrcopy: Option<String>,
    #[serde(alias = "rdma_core")]
    rdma_core: Option<String>,
    perftest: Option<String>,
    #[serde(alias = "nccl_tests")]
    nccl_tests: Option<String>,
    from: Words,
    with: Words,
    without: Words,
    /// The machine to plan for, where that is not this one.
    pub driver: Option<String>,
    pub ofed: Option<String>,
    pub gcc: Option<String>,
    pub gpu: Words,
    #[serde(skip)]
    pub request: Request,
}

/// One text or a list of them.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a quoted text or a list of them")]
pub enum Words {
    #[default]
    #[serde(skip)]
    None,
    One(String),
    More(Vec<String>),
}

impl Words {
    pub fn list(&self) -> Vec<String> {
        match self {
            Self::None => Vec::new(),
            Self::One(word) => vec![word.clone()],
            Self::More(words) => words.clone(),
        }
    }
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self> {
        let document = Document::read(path)?;
        let manifest: Self = document.toml()?;
        Ok(Self { request: manifest.checked_request(&document)?, ..manifest })
    }

    fn checked_request(&self, document: &Document) -> Result<Request> {
        let typed = [
            (Component::Cuda, &self.cuda),
            (Component::Nccl, &self.nccl),
            (Component::Nvshmem, &self.nvshmem),
            (Component::Openmpi, &self.openmpi),
            (Component::Mpich, &self.mpich),
            (Component::Ucx, &self.ucx),
            (Component::Gdrcopy, &self.gdrcopy),
            (Component::RdmaCore, &self.rdma_core),
            (Component::Perftest, &self.perftest),
            (Component::NcclTests, &self.nccl_tests),
        ];
        let read = |(component, text): (Component, &String)| {
            let requirement = Requirement::typed(component, text);
            Ok((
                component,
                requirement
                    .map_err(|cause| document.error_about(component.name(), &format!("{component}: {cause}")))?,
            ))
        };
        Ok(Request {
            versions: typed
                .into_iter()
                .filter_map(|(component, text)| Some((component, text.as_ref()?)))
                .map(read)
                .collect::<Result<_>>()?,
            from: Sources::try_from(self.from.list()).map_err(|cause| document.error_about("from", &cause))?,
            with: Request::option_names(&self.with.list()),
            without: Request::option_names(&self.without.list()),
        })
    }
}

impl Request {
    /// Reads lists such as `IBGDA, gdrcopy`.
    pub fn option_names(lists: &[String]) -> BTreeSet<String> {
        let names = lists.iter().flat_map(|list| list.split(',')).map(|name| name.trim().to_ascii_lowercase());
        names.filter(|name| !name.is_empty()).collect()
    }
}
