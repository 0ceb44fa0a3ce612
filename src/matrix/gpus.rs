//! Identifies the kind of a GPU from its PCI id, its product name, or an architecture such as `sm_90`.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::DeserializeFromStr;

use super::Matrix;
use crate::stack::{ErrorCode, GpuClass, GpuId, GpuKind, Result, Version, keyword_from_str, nearest};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GpuModel {
    pub names: Vec<String>,
    pub capability: Version,
    pub class: GpuClass,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nvlink: Option<Nvlink>,
    #[serde(default)]
    pub pci: Vec<String>,
    pub cite: String,
}

/// A use of NVLink that changes what a healthy node looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, DeserializeFromStr, JsonSchema, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Nvlink {
    /// The GPU reaches its CPU over NVLink, and shows a PCIe link of one lane that carries no data.
    ToCpu,
    /// Its board's switches are managed through an adapter, and show no PCI function.
    Bridged,
}
keyword_from_str!(Nvlink, "use of NVLink");

impl GpuModel {
    /// The first of its names, by which an overlay replaces it.
    pub fn name(&self) -> &str {
        self.names.first().map_or("", String::as_str)
    }
}

impl Matrix {
    /// The distinct kinds that a host's stack must serve. A GPU that the matrix does not know has no capability.
    pub fn gpu_kinds(&self, ids: &[GpuId]) -> Vec<GpuKind> {
        let served = ids.iter().filter(|id| !self.is_display_card(id, ids));
        served.map(|id| self.gpu_kind(id)).sorted().dedup().collect()
    }

    /// Whether this desktop card only drives a screen: the driver does not run it, and it is older than the GPUs in use.
    pub fn is_display_card(&self, id: &GpuId, among: &[GpuId]) -> bool {
        if id.in_driver {
            return false;
        }
        let Some(model) = self.gpu_model(id) else { return false };
        let oldest = among.iter().filter(|gpu| gpu.in_driver).map(|gpu| self.gpu_kind(gpu).capability).min().flatten();
        model.class != GpuClass::Datacenter && oldest.is_some_and(|oldest| model.capability < oldest)
    }

    /// One kind for each compute capability that a data-centre GPU has.
    pub fn data_centre_gpus(&self) -> Vec<GpuKind> {
        let models = self.gpus.iter().filter(|model| model.class == GpuClass::Datacenter);
        let kind = |model: &GpuModel| GpuKind {
            name: String::new(),
            capability: Some(model.capability.clone()),
            class: Some(model.class),
        };
        models.map(kind).sorted().dedup().collect()
    }

    /// Whether it is a Jetson's. A GPU that was typed as a capability is one if only Jetsons have that capability.
    pub(super) fn is_embedded(&self, gpu: &GpuKind) -> bool {
        let alike = self.gpus.iter().filter(|model| Some(&model.capability) == gpu.capability.as_ref());
        gpu.class.or_else(|| alike.map(|model| model.class).all_equal_value().ok()) == Some(GpuClass::Embedded)
    }

    pub fn nvlink_of(&self, id: &GpuId) -> Option<Nvlink> {
        self.gpu_model(id)?.nvlink
    }

    /// Whether several of these GPUs are on a board whose switches are managed through an adapter.
    pub fn are_bridged(&self, gpus: impl Iterator<Item = GpuId>) -> bool {
        gpus.filter(|gpu| self.nvlink_of(gpu) == Some(Nvlink::Bridged)).count() > 1
    }

    fn gpu_model(&self, id: &GpuId) -> Option<&GpuModel> {
        let has_id = |model: &GpuModel, pci| model.pci.iter().any(|one| one.eq_ignore_ascii_case(pci));
        let by_pci = id.pci.as_deref().and_then(|pci| self.gpus.iter().rfind(|model| has_id(model, pci)));
        by_pci.or_else(|| self.gpu_named(id.name.as_deref()?))
    }

    pub fn gpu_kind(&self, id: &GpuId) -> GpuKind {
        let model = self.gpu_model(id);
        let name = id.name.clone().or_else(|| model?.names.first().cloned());
        GpuKind {
            name: name.unwrap_or_else(|| format!("device {}", id.pci.as_deref().unwrap_or("unknown"))),
            capability: id.capability.clone().or_else(|| Some(model?.capability.clone())),
            class: model.map(|model| model.class),
        }
    }

    /// Each entry is one GPU, or several with commas between them.
    pub fn typed_gpus(&self, lists: &[String]) -> Result<Vec<GpuKind>> {
        lists.iter().flat_map(|list| list.split(',')).map(|text| self.typed_gpu(text)).collect()
    }

    /// Reads `--gpu`: `sm_90`, `SM90`, `90`, `9.0` or a product name.
    pub fn typed_gpu(&self, text: &str) -> Result<GpuKind> {
        if let Some(capability) = typed_capability(text) {
            let name = format!("sm_{}{}", capability.major(), capability.minor());
            return Ok(GpuKind { name, capability: Some(capability), class: None });
        }
        let kind = self.gpu_kind(&GpuId { name: Some(text.trim().to_uppercase()), ..GpuId::default() });
        let mut by_word = text.split([' ', '/', '+', ';']).filter_map(|word| Some(&self.gpu_named(word)?.capability));
        let unknown = |cause| ErrorCode::UnknownGpu.error(format!("`{text}` {cause}"));
        if !by_word.all_equal() {
            return Err(unknown("names more than one GPU").hint("put a comma between them"));
        }
        if kind.capability.is_some() {
            return Ok(kind);
        }
        let near = nearest(text, self.gpus.iter().flat_map(|model| &model.names).map(String::as_str));
        let guess = near.map(|name| format!("did you mean {name}? Otherwise ")).unwrap_or_default();
        Err(unknown("is not a known GPU").hint(format!("{guess}give its compute capability, such as sm_90")))
    }

    fn gpu_named(&self, product: &str) -> Option<&GpuModel> {
        let product = name_parts(product);
        let names = self.gpus.iter().flat_map(|model| model.names.iter().map(move |name| (name_parts(name), model)));
        let found = names.filter(|(name, _)| !name.is_empty() && product.windows(name.len()).any(|run| run == name));
        found.max_by_key(|(name, _)| name.concat().len()).map(|(_, model)| model)
    }
}

/// The words of a name, with letters split from numbers so that `rtx4090` is `RTX 4090`.
fn name_parts(name: &str) -> Vec<String> {
    let spaced = name.to_ascii_lowercase().replace("rtx", " rtx ").replace("gtx", " gtx ");
    spaced.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

fn typed_capability(text: &str) -> Option<Version> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_start_matches("sm").trim_start_matches("compute").trim_start_matches(['_', '-', ' ']);
    // A version may start with `v`, but V100 is a product.
    let number = Some(number).filter(|number| !number.starts_with('v'))?;
    let version: Version = number.trim_end_matches(['a', 'f']).parse().ok()?;
    match *version.fields() {
        [sm @ 20..=999] => Some(Version::from_fields(&[sm / 10, sm % 10])),
        [2..=99, 0..=9] => Some(version),
        _ => None,
    }
}
