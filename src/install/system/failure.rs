//! Describes the state in which a failed step has left the driver or OFED, by comparing the node before and after.

use crate::host::node::Flavour;
use crate::plan::system::SystemPlanner;
use crate::recipe::system::SystemPart;
use crate::stack::{Error, Version};

type Driver<'a> = Option<(&'a Version, Option<Flavour>)>;

/// Adds the node's state to the error of a step that builds kernel modules.
pub fn describe(mut error: Error, part: SystemPart, before: &SystemPlanner, now: &SystemPlanner) -> Error {
    let state = match part {
        SystemPart::Driver | SystemPart::Peermem | SystemPart::Gdrdrv => {
            let loaded = now.facts.node.driver.as_ref();
            of_driver(before.driver_on_disk(), now.driver_on_disk(), loaded, &before.driver_flags())
        }
        _ if part.is_ofed() => of_ofed(part, before.installed(part).first(), now.installed(part).first()),
        _ => return error,
    };
    error.message += &format!("\n{state}");
    error
}

fn of_driver(before: Driver, now: Driver, loaded: Option<&Version>, flags: &str) -> String {
    let loaded = loaded.map_or("no driver is loaded".to_owned(), |loaded| format!("driver {loaded} is loaded"));
    match (before, now) {
        (_, Some((kept, _))) if before == now => format!("The node still has driver {kept}, and {loaded}."),
        (_, Some((new, _))) => format!("Driver {new} is on the disk, but the step is not finished, and {loaded}."),
        (Some((lost, _)), None) => format!(
            "Driver {lost} is no longer whole on the disk, nor is any other, and {loaded}. Do not reboot. \
             `gpuenv install --system --install-driver {lost}{flags}` puts it back, if it is still on offer."
        ),
        (None, None) => format!("The node had no whole driver and has none now, and {loaded}."),
    }
}

fn of_ofed(part: SystemPart, before: Option<&Version>, now: Option<&Version>) -> String {
    let title = part.title();
    match (before, now) {
        (_, Some(kept)) if before == now => format!("The node still has {title} {kept}."),
        (_, Some(new)) => format!("{title} {new} is installed only in part. Do not reboot."),
        (Some(lost), None) => format!("{title} {lost} was removed, and none is in its place. Do not reboot."),
        (None, None) => format!("The node has no {title}; `gpuenv doctor` says whether RDMA still works."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_counts_as_kept_only_in_its_own_release_and_flavour() {
        let (old, new) = (Version::from_fields(&[550, 90]), Version::from_fields(&[580, 82]));
        let before = Some((&old, Some(Flavour::Open)));
        let kept = of_driver(before, before, Some(&old), "");
        assert_eq!(kept, "The node still has driver 550.90, and driver 550.90 is loaded.");
        assert!(of_driver(before, Some((&old, Some(Flavour::Proprietary))), None, "").contains("not finished"));
        let replaced = of_driver(before, Some((&new, Some(Flavour::Open))), None, "");
        assert!(replaced.starts_with("Driver 580.82 is on the disk"));
        let lost = of_driver(before, None, None, " --modules open");
        assert!(lost.contains("--install-driver 550.90 --modules open` puts it back"));
    }
}
