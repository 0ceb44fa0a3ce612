//! The flags that name components and their versions.

use std::collections::BTreeMap;

use clap::{Arg, ArgMatches, Command};

use crate::stack::{Component, Requirement, Version};

const HEADING: &str = "Versions (a series such as 2.9, a range such as '>=2.19,<2.22', latest, or nothing for any)";

#[derive(Default)]
pub struct VersionArgs(pub BTreeMap<Component, Requirement>);

/// Reads a flag's value with that component's habits of spelling.
pub fn parser(component: Component) -> impl Fn(&str) -> Result<Requirement, String> + Clone {
    move |text| Requirement::typed(component, text)
}

impl clap::Args for VersionArgs {
    fn augment_args(command: Command) -> Command {
        command.args(Component::installable().map(|component| {
            Arg::new(component.name())
                .long(component.name())
                .value_name("VERSION")
                .num_args(0..=1)
                .default_missing_value("*")
                .value_parser(parser(component))
                .help(component.title())
                .help_heading(HEADING)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for VersionArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let typed = |component: Component| Some((component, matches.get_one::<Requirement>(component.name())?.clone()));
        Ok(Self(Component::installable().filter_map(typed).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

pub fn gcc(text: &str) -> Result<Version, String> {
    let lower = text.trim().to_ascii_lowercase();
    let number = lower.trim_start_matches("gcc").trim_start_matches("g++").trim_start_matches(['-', ' ', 'v']);
    Version::leading(number).ok_or_else(|| format!("`{text}` is not a GCC version such as 13 or 11.4.0"))
}

// The machine's own versions, for `check` and for planning.
#[derive(Default, clap::Args)]
pub struct MachineArgs {
    /// The GPU driver: 535.54.03, or a branch such as 535
    #[arg(long, value_name = "VERSION", value_parser = parser(Component::DRIVER))]
    pub driver: Option<Requirement>,
    /// MLNX_OFED (24.10-1.1.4.0) or DOCA-OFED (3.2.1)
    #[arg(long, value_name = "VERSION")]
    pub ofed: Option<String>,
    /// A product (H100) or a compute capability (sm_90); repeat it for mixed GPUs
    #[arg(long, value_delimiter = ',')]
    pub gpu: Vec<String>,
    /// The GCC that nvcc uses
    #[arg(long, value_name = "VERSION", value_parser = gcc)]
    pub gcc: Option<Version>,
}
