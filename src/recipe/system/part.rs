//! The parts of a node that need root: components such as the driver, and settings such as the locked-memory limit.

use schemars::JsonSchema;
use serde_with::DeserializeFromStr;
use strum::{Display, IntoStaticStr, VariantArray};

use crate::stack::{Component, keyword_from_str};

/// What a step installs or sets, in the order of the steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(DeserializeFromStr, JsonSchema, Display, IntoStaticStr, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum SystemPart {
    Ofed,
    DocaOfed,
    RdmaCore,
    Nouveau,
    Driver,
    FabricManager,
    Peermem,
    Ibgda,
    Gdrdrv,
    Cuda,
    Nccl,
    Memlock,
}

keyword_from_str!(SystemPart, "part");

impl SystemPart {
    /// The parts that `--with` and `--without` name.
    pub const OPTIONAL: [Self; 5] = [Self::FabricManager, Self::Peermem, Self::Ibgda, Self::Gdrdrv, Self::Memlock];

    /// The built-in component of the same name, if there is one.
    pub fn component(self) -> Option<Component> {
        let is_component = self != Self::Nouveau && !Self::OPTIONAL.contains(&self);
        Component::all().find(|component| is_component && component.name() == self.into_str())
    }

    /// The component whose release numbers this part uses.
    pub fn released_with(self) -> Option<Component> {
        self.component().or((self == Self::Gdrdrv).then_some(Component::GDRCOPY))
    }

    pub fn is_ofed(self) -> bool {
        matches!(self, Self::Ofed | Self::DocaOfed)
    }

    /// The parts that this part builds on, if they are in the plan.
    pub fn needs(self) -> &'static [Self] {
        match self {
            Self::Driver => &[Self::Ofed, Self::DocaOfed, Self::RdmaCore, Self::Nouveau],
            Self::Peermem => &[Self::Ofed, Self::DocaOfed, Self::Driver],
            Self::FabricManager | Self::Ibgda | Self::Gdrdrv | Self::Cuda => &[Self::Driver],
            Self::Nccl => &[Self::Cuda],
            Self::Ofed | Self::DocaOfed | Self::RdmaCore | Self::Nouveau | Self::Memlock => &[],
        }
    }

    /// The flag that asks `install --system` for this part.
    pub fn flag(self) -> String {
        match self {
            Self::Driver | Self::Nouveau => "--install-driver".to_owned(),
            Self::Ofed | Self::DocaOfed => "--install-ofed".to_owned(),
            Self::RdmaCore | Self::Cuda | Self::Nccl => format!("--{self}"),
            _ => format!("--with {self}"),
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Nouveau => "nouveau blacklist",
            Self::FabricManager => "Fabric Manager",
            Self::Peermem => "nvidia-peermem",
            Self::Ibgda => "IBGDA module options",
            Self::Memlock => "locked-memory limit",
            _ => self.component().map_or(self.into_str(), Component::title),
        }
    }
}
