//! The commands that doctor offers come from the planner, so `plan --system` must agree with each of them.

use serde_json::Value;

use super::{DRIVER, healthy};
use crate::support::tree::{H100, KERNEL, Model, Tree, V100};

const B200: Model = ("0x2901", "NVIDIA B200");

fn without_driver(os: (&str, &str), model: Model) -> Tree {
    let tree = Tree::new();
    tree.os(os.0, os.1).gpus(model, 1).kernel(KERNEL, None);
    tree
}

fn with_switches(os: (&str, &str), driver: &str) -> Tree {
    let tree = Tree::with_gpus(H100, 8, driver);
    tree.os(os.0, os.1).pci("0000:05:00.0", "0x10de", "0x22a3", "0x068000");
    tree
}

fn fixes(finding: &Value) -> Vec<String> {
    serde_json::from_value(finding["fix"].clone()).unwrap()
}

/// The packages that a finding names. `plan --system` with the offered flags must install exactly these.
#[track_caller]
fn agreed_packages(tree: &Tree, finding: &Value) -> Vec<String> {
    let fixes = fixes(finding);
    let after = |marker| fixes.iter().find_map(|fix| Some(fix.split_once(marker)?.1)).expect(marker);
    let named = shlex::split(after("by hand: install ").split(" (").next().unwrap()).unwrap();
    let flags = shlex::split(after("sudo gpuenv install --system ")).unwrap();
    let args: Vec<&str> = ["plan", "--system", "--json"].into_iter().chain(flags.iter().map(String::as_str)).collect();
    let plan = tree.run(&args).exits(0).json();
    let commands: Vec<Vec<String>> = serde_json::from_value(plan["steps"][0]["commands"].clone()).unwrap();
    // A step holds the packages that it has installed at their release.
    let is_hold = |command: &&Vec<String>| {
        command[1] == "hold" || command[1..].starts_with(&["versionlock", "add"].map(String::from))
    };
    let held = commands.iter().rfind(is_hold).unwrap();
    assert_eq!(held[if held[0] == "dnf" { 3 } else { 2 }..], named, "{fixes:#?}");
    named
}

#[test]
fn a_missing_driver_names_the_packages_that_the_offered_command_installs() {
    for (os, model, package) in [
        (("debian", "12"), H100, "nvidia-kernel-dkms"),
        (("debian", "12"), B200, "nvidia-kernel-open-dkms"),
        (("ubuntu", "22.04"), H100, "nvidia-dkms-595-server-open"),
        (("ubuntu", "24.04"), V100, "nvidia-dkms-580-server"),
        (("rhel", "9.4"), H100, "kmod-nvidia-open-dkms"),
        (("rocky", "9.4"), V100, "kmod-nvidia-latest-dkms"),
    ] {
        let tree = without_driver(os, model);
        let packages = agreed_packages(&tree, &tree.finding("driver.missing"));
        assert!(packages.contains(&package.to_owned()), "{os:?} {model:?}: {packages:?}");
    }
}

#[test]
fn the_wrong_flavour_and_a_required_release_get_their_own_plans() {
    let tree = Tree::with_gpus(B200, 1, "580.95.05");
    let packages = agreed_packages(&tree, &tree.proprietary("580.95.05").finding("driver.flavour"));
    assert!(packages.contains(&"nvidia-dkms-580-server-open".to_owned()), "{packages:?}");
    let tree = healthy(1);
    let report = tree.run(&["doctor", "--json", "--require", "driver>=580,<590"]).exits(1).json();
    let packages = agreed_packages(&tree, &report["findings"][0]);
    assert!(packages.contains(&"nvidia-utils-580-server".to_owned()), "{packages:?}");
}

#[test]
fn fabric_manager_comes_from_the_repository_of_the_driver() {
    let package = |tree: &Tree| agreed_packages(tree, &tree.finding("fabric.missing")).join(" ");
    assert_eq!(package(&with_switches(("ubuntu", "22.04"), DRIVER)), "nvidia-fabricmanager-550");
    assert_eq!(package(&with_switches(("rhel", "9.4"), DRIVER)), "nvidia-fabric-manager");
    let tree = with_switches(("ubuntu", "22.04"), "580.95.05");
    assert_eq!(package(&tree), "nvidia-fabricmanager");
    let ubuntus = tree.package("nvidia-utils-580-server", "580.95.05-0ubuntu0.22.04.2");
    assert!(fixes(&ubuntus.finding("fabric.missing")).join("\n").contains("install nvidia-fabricmanager-580 ("));
}

#[test]
fn a_distribution_without_recipes_gets_nvidias_packages_and_no_offer() {
    for (os, model, command) in [
        (("sles", "15.6"), H100, "sudo zypper install nvidia-open"),
        (("amzn", "2"), V100, "sudo yum install cuda-drivers"),
        (
            ("amzn", "2023"),
            H100,
            "sudo dnf module switch-to nvidia-driver:open-dkms --allowerasing && sudo dnf install nvidia-open",
        ),
    ] {
        let fixes = fixes(&without_driver(os, model).finding("driver.missing"));
        assert_eq!(fixes[1..], [format!("from NVIDIA's repository: {command}")]);
    }
    let fixes_of_manager = fixes(&with_switches(("sles", "15.6"), DRIVER).finding("fabric.missing"));
    assert_eq!(
        fixes_of_manager[2..],
        ["from NVIDIA's repository: sudo zypper install nvidia-fabric-manager-550.90.07"]
    );
    let on_arch = without_driver(("arch", ""), H100).finding("driver.missing");
    assert_eq!(fixes(&on_arch), ["install NVIDIA's driver, then reboot"]);
}

#[test]
fn a_command_that_would_be_refused_is_not_offered() {
    let tree = healthy(1);
    tree.run(&["plan", "--system", "--install-driver", ">=900"]).exits(2);
    let report = tree.run(&["doctor", "--json", "--require", "driver>=900"]).exits(1).json();
    assert_eq!(fixes(&report["findings"][0]), ["install NVIDIA's driver >=900"]);
}

#[test]
fn a_sites_recipes_change_the_advice_and_a_broken_recipe_does_not_stop_doctor() {
    let tree = without_driver(("rhel", "9.4"), H100);
    let overlay = |text| tree.sandbox.write("site/recipes/system/site.toml", text);
    overlay("format = 1\n[[values]]\nname = 'site'\nset.nvidia-packages = ['site-driver']\n");
    assert_eq!(agreed_packages(&tree, &tree.finding("driver.missing")), ["site-driver"]);
    overlay("format = ");
    let report = tree.doctor().exits(1).stderr_has("site.toml").json();
    assert_eq!(fixes(&report["findings"][0]), ["install NVIDIA's driver, then reboot"]);
}

#[test]
fn explain_gives_the_same_advice_as_doctor() {
    let tree = without_driver(("debian", "12"), H100);
    tree.sandbox
        .write("job.log", "ImportError: libcuda.so.1: cannot open shared object file: No such file or directory\n");
    let explained = tree.run(&["explain", "job.log", "--json"]).exits(1).json();
    assert_eq!(fixes(&explained["findings"][0]), fixes(&tree.finding("driver.missing")));
}
