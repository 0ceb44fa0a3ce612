//! What `plan --system` picks, and the commands that it gives.

use super::{assert_in_order, bare, commands, order, plan, step, steps};
use crate::support::tree::{H100, KERNEL, Model, RTX_4090, Tree, V100, gpu_slot};

const RTX_5090: Model = ("0x2b85", "NVIDIA GeForce RTX 5090");
const B200: Model = ("0x2901", "NVIDIA B200");
const WHOLE: &str = "--install-ofed 24.10 --install-driver 535 --cuda 12.2 --nccl";

fn with_nvswitch(tree: Tree) -> Tree {
    tree.pci("0000:05:00.0", "0x10de", "0x22a3", "0x068000");
    tree
}

#[test]
fn a_bare_node_gets_its_parts_in_order() {
    let ran = plan(&with_nvswitch(bare(H100)), WHOLE).exits(0);
    let parts = "ofed=vendor driver=distro fabric-manager=distro peermem=distro cuda=distro nccl=distro memlock=distro";
    assert_eq!(order(&ran), parts);
    assert_eq!(step(&ran, "driver")["needs"], serde_json::json!(["ofed"]));
    assert!(steps(&ran).iter().all(|step| step["never_run_on_hardware"] == true));
    assert_eq!(ran.json()["reboot_required"], true);
    let headers = format!("linux-headers-{KERNEL}");
    assert_in_order(&commands(&ran, "driver"), &[&headers, "nvidia-kernel-open-535=535.*", "apt-mark hold"]);
    assert!(step(&ran, "driver")["files"].to_string().contains("blacklist nouveau"));
    assert!(commands(&ran, "fabric-manager").contains("apt-mark hold nvidia-fabricmanager-535"));
    assert!(commands(&ran, "cuda").ends_with(" cuda-toolkit-12-2=12.2.2-*\n"));
    assert!(commands(&ran, "nccl").contains("libnccl2=2.27.3-1+cuda12.2"));
}

#[test]
fn a_snapshot_gives_the_plan_of_its_node() {
    let tree = with_nvswitch(bare(H100));
    tree.os("rocky", "9.4");
    let snapshot = tree.sandbox.write("node.json", tree.run(&["snapshot"]).exits(0).stdout);
    let flags = format!("plan --system --json --snapshot {} {WHOLE}", snapshot.display());
    let ran = tree.sandbox.run(&flags.split(' ').collect::<Vec<_>>()).exits(0);
    assert_eq!(ran.stdout, plan(&tree, WHOLE).stdout);
    assert_in_order(
        &commands(&ran, "driver"),
        &["kernel-devel-", "nvidia-driver:535-open", "kmod-nvidia-open-dkms-535.*"],
    );
    assert!(!ran.stdout.contains("apt-"));
}

#[test]
fn the_flavour_and_the_branch_suit_the_gpu() {
    for (model, flags, version, modules) in [
        (V100, "--install-driver", "580", "proprietary"),
        (V100, "--install-driver latest --cuda", "580", "proprietary"),
        (RTX_4090, "--install-driver 535", "535", "proprietary"),
        (RTX_4090, "--install-driver 570", "570", "open"),
        (H100, "--install-driver r535 --modules Proprietary", "535", "proprietary"),
        (H100, "--install-driver latest", "620", "open"),
        (RTX_5090, "--install-driver <=570", "570", "open"),
    ] {
        let driver = step(&plan(&bare(model), flags).exits(0), "driver");
        assert_eq!((&driver["version"], &driver["modules"]), (&version.into(), &modules.into()), "{model:?} {flags}");
    }
}

#[test]
fn the_stack_that_will_exist_is_judged() {
    for (model, flags, id, way_out) in [
        (H100, "--install-driver 535 --cuda 13.0", "cuda.driver-too-old", "--cuda 12.2"),
        (V100, "--install-driver 590", "driver.gpu", "--install-driver 580"),
        (RTX_5090, "--install-driver 535", "driver.gpu", "--install-driver 595"),
        (V100, "--install-driver 535 --from driver=source", "driver.flavour", "leave out --modules"),
        (RTX_5090, "--install-driver 580 --modules proprietary", "driver.flavour", "leave out --modules"),
    ] {
        let ran = plan(&bare(model), flags).exits(1).stdout_has(way_out);
        assert_eq!((ran.ids("fail"), steps(&ran).len()), (vec![id.to_owned()], 0), "{flags}");
    }
    let old = Tree::with_gpus(H100, 1, "535.104.05");
    plan(&old, "--cuda 13.0").exits(1).stdout_has("--install-driver");
    plan(&old, "--cuda 13.0 --install-driver 580").exits(0);
}

#[test]
fn runfiles_get_the_flags_of_their_release_and_cuda_never_the_driver() {
    let old = plan(&bare(H100), "--install-driver 535.104.05 --cuda 12.2.0 --from vendor").exits(0);
    assert!(commands(&old, "driver").contains("535.104.05.run --silent --dkms --no-opengl-files -m=kernel-open\n"));
    assert!(commands(&old, "cuda").contains(".run --silent --toolkit --toolkitpath=/usr/local/cuda-12.2 "));
    assert!(!commands(&old, "cuda").contains("driver"));
    assert_eq!(step(&old, "cuda")["downloads"][0]["sha256"].as_str().unwrap()[..8], *"ecf3d2af");
    let new =
        plan(&bare(RTX_4090), "--install-driver 580.95.05 --from vendor").exits(0).stdout_has("/XFree86/Linux-x86_64/");
    assert!(commands(&new, "driver").contains("--kernel-module-type=open"));
}

#[test]
fn a_branchs_newest_runfile_has_a_checksum() {
    for branch in [525, 535, 550, 560, 565, 570, 575, 580, 590, 595, 610, 620] {
        let ran = plan(&bare(H100), &format!("--install-driver {branch} --from vendor")).exits(0);
        assert!(step(&ran, "driver")["downloads"][0]["sha256"].is_string(), "{branch}");
        ran.stdout_has(&format!("/tesla/{branch}."));
    }
}

#[test]
fn nvidias_repository_serves_each_distribution_the_branches_that_it_has() {
    for (id, release, served, lacking) in [
        ("ubuntu", "20.04", &[535, 550, 570, 575][..], &[580][..]),
        ("ubuntu", "22.04", &[535, 550, 570, 580, 595, 610], &[]),
        ("ubuntu", "24.04", &[550, 570, 580, 595, 610], &[535]),
        ("ubuntu", "26.04", &[595, 610], &[580, 590]),
        ("rhel", "8.10", &[535, 580, 595, 610], &[]),
        ("rocky", "9.6", &[535, 580, 595, 610], &[]),
        ("rocky", "10.0", &[580, 595, 610], &[535, 570]),
    ] {
        let tree = with_nvswitch(bare(H100));
        tree.os(id, release);
        let ask = |branch| plan(&tree, &format!("--install-driver {branch} --repository nvidia"));
        for branch in served {
            let driver = step(&ask(branch).exits(0), "driver");
            assert_eq!((&driver["build"], &driver["version"]), (&"nvidia".into(), &branch.to_string().into()));
        }
        for branch in lacking {
            ask(branch).exits(2).stdout_has("no-recipe");
        }
    }
}

#[test]
fn ubuntu_26_04_gets_595_from_nvidia_under_names_without_the_branch() {
    let tree = with_nvswitch(bare(H100));
    tree.os("ubuntu", "26.04");
    for (modules, package) in [("open", "nvidia-dkms-open"), ("proprietary", "nvidia-dkms")] {
        let ran = plan(&tree, &format!("--install-driver 595.91.07 --repository nvidia --modules {modules}")).exits(0);
        let driver = step(&ran, "driver");
        assert!(driver["downloads"][0]["url"].as_str().unwrap().contains("/repos/ubuntu2604/x86_64/cuda-keyring_"));
        assert!(driver["files"].to_string().contains("Pin: version 595.91.07-*"));
        let packages = format!("libnvidia-compute=595.91.07-* {package}=595.91.07-*\n");
        assert_in_order(&commands(&ran, "driver"), &[" dkms kmod xz-utils zstd\n", &packages]);
        assert!(commands(&ran, "fabric-manager").contains(" nvidia-fabricmanager=595.91.07-*\n"));
    }
}

#[test]
fn ubuntu_24_04_gets_550_from_nvidia_and_not_ubuntus_transitional_packages() {
    let tree = with_nvswitch(bare(H100));
    let ran = plan(tree.os("ubuntu", "24.04"), "--install-driver 550").exits(0);
    assert!(commands(&ran, "driver").contains(" nvidia-driver-550-open=550.* cuda-drivers-550=550.*\n"));
    assert!(step(&ran, "driver")["files"].to_string().contains("*nvidia*-550-open\\nPin: release o=Ubuntu"));
    assert!(commands(&ran, "fabric-manager").contains(" nvidia-fabricmanager-550=550.*\n"));
}

#[test]
fn ubuntus_transitional_packages_are_shut_out() {
    let ran = plan(&bare(H100), "--install-driver 570").exits(0);
    assert!(commands(&ran, "driver").contains("nvidia-open-570=570.*"));
    assert!(step(&ran, "driver")["files"].to_string().contains("o=Ubuntu"));
    plan(&bare(H100), "--install-driver 570 --repository distribution").exits(2).stdout_has("no-recipe");
}

#[test]
fn the_open_modules_are_built_before_the_user_space_is_touched() {
    let tree = bare(H100);
    let patch = tree.sandbox.write("my {p2p} fix.patch", "");
    let ran =
        tree.run(&["plan", "--system", "--json", "--install-driver", "570.148.08", "--patch", patch.to_str().unwrap()]);
    let parts = [
        "source-570.148.08.tar.xz",
        "my {p2p} fix.patch",
        " modules ",
        "570.148.08.run --silent --no-kernel-modules",
        "modules_install",
    ];
    assert_in_order(&commands(&ran.exits(0), "driver"), &parts);
}

#[test]
fn what_the_node_has_is_left_alone() {
    let tree = Tree::with_gpus(H100, 2, "550.90.07");
    let ran = plan(&tree, "--install-driver 550").exits(0);
    assert_eq!((order(&ran), commands(&ran, "driver")), ("driver=host".to_owned(), String::new()));
    assert_eq!(ran.json()["reboot_required"], false);
    tree.write("/var/lib/gpuenv/unfinished/driver", "");
    assert_eq!(order(&plan(&tree, "--install-driver 550").exits(0)), "driver=distro");
}

#[test]
fn fabric_manager_takes_the_release_of_the_present_driver() {
    let tree = with_nvswitch(Tree::with_gpus(H100, 2, "550.90.07"));
    tree.package("nvidia-driver-550", "550.90.07-0ubuntu1").package("nvidia-fabricmanager-535", "535.104.05-1");
    let ran = plan(&tree, "--with fabric-manager").exits(0);
    let parts =
        ["nvidia-fabricmanager-550=550.90.07-* nvidia-fabricmanager-535-", "hold nvidia-driver-550", "systemctl start"];
    assert_in_order(&commands(&ran, "fabric-manager"), &parts);
    assert_eq!(ran.json()["reboot_required"], false);
    assert!(commands(&plan(&bare(B200), "--install-driver 580").exits(0), "fabric-manager").contains(" nvlsm "));
}

#[test]
fn new_ofed_builds_peermem_again_and_a_newer_kernel_is_built_for_too() {
    let tree = Tree::with_gpus(H100, 2, "550.90.07");
    tree.kernel("5.15.0-130-generic", None);
    assert_eq!(plan(&tree, "--install-ofed 24.10").exits(0).ids("warn"), ["rdma.gpudirect"]);
    tree.dir("/var/lib/dkms/nvidia/550.90.07");
    let ran = plan(&tree, "--install-ofed 24.10").exits(0);
    assert!(commands(&ran, "peermem").contains("dkms build --force nvidia/550.90.07 -k 5.15.0-130-generic"));
}

#[test]
fn ibgda_keeps_the_drivers_other_registry_entries() {
    let tree = Tree::with_gpus(H100, 1, "550.90.07");
    tree.write("/proc/driver/nvidia/params", "RegistryDwords: \"RMForceX=1;PeerMappingOverride=0\"");
    let file = step(&plan(&tree, "--with ibgda").exits(0), "ibgda")["files"][0].clone();
    assert!(file["content"].as_str().unwrap().ends_with("=\"RMForceX=1;PeerMappingOverride=1;\"\n"), "{file}");
    tree.write(file["path"].as_str().unwrap(), file["content"].as_str().unwrap());
    assert_eq!(order(&plan(&tree, "--with ibgda").exits(0)), "ibgda=host");
}

#[test]
fn the_rest_goes_into_the_store_on_top_of_the_new_parts() {
    let ran = plan(&bare(H100), "--install-driver 580 --cuda 13.0 --nccl --nvshmem 3.4 --from nccl=pip").exits(0);
    assert!(order(&ran).starts_with("driver=distro cuda=distro nccl=pip "), "{}", order(&ran));
    assert_eq!((&step(&ran, "cuda")["system"], &step(&ran, "nvshmem")["system"]), (&true.into(), &false.into()));
}

#[test]
fn every_way_can_be_planned_on_every_system() {
    for (id, release) in
        [("ubuntu", "22.04"), ("ubuntu", "24.04"), ("debian", "12"), ("rocky", "9.4"), ("rhel", "8.10")]
    {
        let tree = with_nvswitch(bare(H100));
        tree.os(id, release);
        for flags in [
            "--install-ofed --install-driver --cuda --with gdrdrv --with ibgda",
            "--install-ofed 24.10 --install-driver 580 --cuda 12.8 --from vendor",
            "--rdma-core --install-driver 570 --from driver=source --cuda 12.8 --repository local",
        ] {
            let ran = plan(&tree, flags).exits(0);
            assert!(!ran.stdout.contains("\"reboot\","), "{id} {flags}");
            assert!(steps(&ran).len() >= 5, "{id} {flags}");
        }
    }
}

#[test]
fn doctor_offers_the_commands_that_mend_and_they_can_be_planned() {
    let nouveau = bare(H100);
    nouveau.bind(&gpu_slot(0), "nouveau").bind(&gpu_slot(1), "nouveau");
    let mismatched = Tree::with_gpus(H100, 1, "535.104.05");
    mismatched.driver_libraries("535.183.01");
    for (tree, id, part) in [
        (bare(V100), "driver.missing", "driver"),
        (nouveau, "driver.nouveau", "driver"),
        (mismatched, "driver.library-mismatch", "driver"),
        (Tree::with_gpus(V100, 1, "550.90.07"), "driver.flavour", "driver"),
        (with_nvswitch(Tree::with_gpus(H100, 2, "550.90.07")), "fabric.missing", "fabric-manager"),
    ] {
        let fixes = tree.finding(id)["fix"].to_string();
        let flags = fixes.split_once("sudo gpuenv install --system").unwrap_or_else(|| panic!("{id}: {fixes}")).1;
        assert_ne!(commands(&plan(&tree, flags.split('"').next().unwrap()).exits(0), part), "", "{id}");
        tree.os("sles", "15.5");
        assert!(!tree.doctor().stdout.contains("--system"), "{id}");
    }
}

#[test]
fn a_site_changes_values_and_is_told_of_its_mistakes() {
    let tree = bare(H100);
    let site = |text: &str| tree.sandbox.write("site/recipes/system/site.toml", text);
    site(
        "\u{feff}format = 1\r\n[[values]]\r\nname = 'sites'\r\nSET.nvidia-repositories = 'https://mirror.example/cuda'\r\n",
    );
    plan(&tree, "--cuda 12.4").exits(0).stdout_has("https://mirror.example/cuda/ubuntu2204/x86_64/cuda-keyring");
    site(include_str!("../../samples/system-recipe-format-1.toml"));
    assert!(commands(&plan(&tree, "--install-driver 550").exits(0), "driver").contains("site-driver-550=550.*"));
    for (piece, error) in [
        ("{ use = \"blaklist\" }", "site.toml:4: there is no piece `blaklist`"),
        ("{ use = \"blacklist\" }", "uses itself"),
        ("{ run = [\"rm\", \"{kernl}\"] }", "site.toml:4: `{kernl}` is no placeholder"),
        ("{ run = [\"rm\", \"{built-for}\"] }", "`{built-for}`, with a placeholder that is not set here"),
        ("{ run = [] }", "site.toml:4: a command needs"),
        ("{ write = \"etc/a\", text = \"\" }", "write it in full"),
    ] {
        site(&format!("format = 1\n[[piece]]\nname = 'blacklist'\ndo = [{piece}]\n"));
        plan(&tree, "--install-driver 535").exits(2).stdout_has(error);
    }
    site("format = 2");
    plan(&tree, "--install-driver 535").exits(2).stdout_has("newer-format");
}

#[test]
fn an_unknown_placeholder_is_refused_even_where_no_step_uses_it() {
    let tree = bare(H100);
    let site = |name: &str, text: &str| tree.sandbox.write(&format!("site/recipes/system/{name}"), text);
    site("a.toml", "format = 1\n[[values]]\nname = 'unused'\nset.url = '{mirror}/cuda'\n");
    plan(&tree, "--with memlock").exits(2).stdout_has("a.toml:4: `{mirror}` is no placeholder");
    site("b.toml", "format = 1\n[[values]]\nname = 'sites'\nset.mirror = 'https://mirror.example'\n");
    plan(&tree, "--with memlock").exits(0);
}

#[test]
fn a_sites_way_can_depend_on_the_pick_for_an_earlier_part() {
    let tree = bare(H100);
    let way =
        "name = 'site'\npart = 'cuda'\nfrom = 'distro'\nwhen = [{ driver = '570' }]\nversions = ['12.7.0']\ndo = []";
    tree.sandbox.write("site/recipes/system/site.toml", format!("format = 1\n[[way]]\n{way}\n"));
    let ran = plan(&tree, "--install-driver --cuda 12.7").exits(0);
    assert_eq!(ran.json()["stack"], serde_json::json!({ "driver": "570", "cuda": "12.7.0" }));
    plan(&tree, "--install-driver 580 --cuda 12.7").exits(2).stdout_has("no system recipe for CUDA 12.7");
}

#[test]
fn an_installed_toolkit_is_kept_despite_a_warning_and_replaced_after_a_failure() {
    let tree = Tree::with_gpus(H100, 1, "535.104.05");
    for (installed, source, picked) in [("12.8.1", "host", "12.8.1"), ("13.0.2", "distro", "12.2.2")] {
        let mut facts = tree.run(&["snapshot"]).exits(0).json();
        facts["software"]["installs"] = serde_json::json!([{
            "component": "cuda", "version": installed, "prefix": "/usr/local/cuda", "shared": false, "bin": [],
            "include": [], "lib": [], "complete": true, "active": true, "in_store": false,
        }]);
        tree.sandbox.write("node.json", facts.to_string());
        let flags = ["plan", "--system", "--json", "--snapshot", "node.json", "--install-driver", "--cuda"];
        let ran = tree.sandbox.run(&flags).exits(0);
        assert_eq!(order(&ran), format!("driver=host cuda={source}"));
        assert_eq!(step(&ran, "cuda")["version"], picked);
        assert_eq!(ran.ids("warn").is_empty(), source == "distro");
    }
}

#[test]
fn the_text_has_shell_lines_and_the_docs_list_every_way() {
    let ran = bare(H100)
        .run(&["plan", "--system", "--install-driver", "580"])
        .exits(0)
        .stdout_has("# Never run on real hardware");
    assert!(ran.stdout.contains(" 'nvidia-utils-580-server=580.*'\n"), "{}", ran.stdout);
    assert!(ran.stdout.contains("blacklist nouveau\n"), "{}", ran.stdout);
    let docs = std::fs::read_to_string(crate::support::repository("docs/system.md")).unwrap();
    for file in std::fs::read_dir(crate::support::repository("recipes/system")).unwrap() {
        let file: toml::Table = std::fs::read_to_string(file.unwrap().path()).unwrap().parse().unwrap();
        for way in file.get("way").and_then(toml::Value::as_array).into_iter().flatten() {
            let word = |key| way.get(key).map_or("never", |value| value.as_str().unwrap());
            let row = docs.lines().find(|row| row.starts_with(&format!("| `{}` | `{}` |", word("part"), word("name"))));
            assert!(row.is_some_and(|row| row.ends_with(&format!("| {} | never |", word("ran")))), "{way}");
        }
    }
}
