//! Splits a `--system` request into a request for the system and a request for the store.

use strum::VariantArray;

use crate::plan::Request;
use crate::recipe::system::SystemPart::{self, *};
use crate::recipe::system::SystemRecipes;
use crate::stack::{Component, ErrorCode, Requirement, Result};

impl Request {
    /// Moves out what a system recipe can install from a source that `--from` allows. The rest is for the store.
    pub fn split_off_system(&mut self, recipes: &SystemRecipes) -> Result<Self> {
        let mut system = Self { from: self.from.clone(), system: std::mem::take(&mut self.system), ..Self::default() };
        let has_method = |part: SystemPart| {
            let sources = part.component().and_then(|component| self.from.named(component));
            sources.is_none_or(|sources| recipes.methods(part).any(|method| sources.contains(&method.from)))
        };
        let is_for_system = |part: &&SystemPart| match part {
            RdmaCore | Cuda => has_method(**part),
            Nccl => has_method(Cuda) && has_method(Nccl),
            _ => true,
        };
        for component in SystemPart::VARIANTS.iter().filter(is_for_system).filter_map(|part| part.component()) {
            system.versions.extend(self.versions.remove_entry(&component));
        }
        if system.versions.contains_key(&Component::NCCL) {
            system.versions.entry(Component::CUDA).or_default();
        }
        for part in SystemPart::OPTIONAL {
            // NVSHMEM's recipe also has an option named ibgda.
            let is_shared = part == Ibgda && self.versions.contains_key(&Component::NVSHMEM);
            for (from, to) in [(&mut self.with, &mut system.with), (&mut self.without, &mut system.without)] {
                to.extend(if is_shared { from.get(part.into_str()).cloned() } else { from.take(part.into_str()) });
            }
        }
        // GDRCopy's library goes into the store, and its kernel module into the system.
        if let Some(wanted) = self.versions.get(&Component::GDRCOPY) {
            system.versions.insert(Component::GDRCOPY, wanted.clone());
        }
        if let Some(unknown) = self.with.iter().chain(&self.without).next().filter(|_| self.versions.is_empty()) {
            let hint = format!("the options are {}", SystemPart::OPTIONAL.map(<&str>::from).join(", "));
            let message = format!("no step of this plan has the option `{unknown}`");
            return Err(ErrorCode::UnknownOption.error(message).hint(hint));
        }
        if system.wants(RdmaCore) == Some(true) && system.parts().any(SystemPart::is_ofed) {
            let hint = "leave out --rdma-core or --install-ofed";
            return Err(ErrorCode::Usage.error("OFED brings its own rdma-core").hint(hint));
        }
        if system.parts().next().is_none() {
            return Err(ErrorCode::Usage.error("nothing is asked of the system")
                .hint("add --install-driver, --install-ofed, --cuda, --nccl, --rdma-core or --with; --driver and --ofed only describe a machine"));
        }
        tracing::debug!(system = ?Vec::from_iter(system.parts()), store = ?self.versions.keys(), "split the request");
        Ok(system)
    }

    /// The parts that this request asks for, in the order of their steps.
    pub(super) fn parts(&self) -> impl Iterator<Item = SystemPart> {
        SystemPart::VARIANTS.iter().copied().filter(|part| self.wants(*part) == Some(true))
    }

    /// `Some(false)` if `--without` names the part, and `None` if the request does not mention it.
    pub(super) fn wants(&self, part: SystemPart) -> Option<bool> {
        let has_version = part.released_with().is_some_and(|component| self.versions.contains_key(&component));
        let is_refused = self.without.contains(part.into_str());
        (is_refused || has_version || self.with.contains(part.into_str())).then_some(!is_refused)
    }

    pub(super) fn requirement(&self, part: SystemPart) -> Requirement {
        part.released_with().and_then(|component| self.versions.get(&component)).cloned().unwrap_or_default()
    }
}
