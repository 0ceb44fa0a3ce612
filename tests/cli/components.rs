//! Components are data: a site can define one in an overlay, and cuDNN needs no code of its own.

use std::fs;

use serde_json::json;

use crate::support::tree::{H100, Tree, V100, compile};
use crate::support::{Ran, Sandbox};

const DEFINITION: &str = r#"format = 1
[[component]]
name = "acme"
title = "Acme Solver"
libraries = ["libacme.so.1"]
home = ["ACME_HOME"]
"#;

const RULES: &str = r#"
[[releases]]
component = "acme"
versions = ["1.2.0", "1.3.0"]
cite = "The site's wiki"

[[rule]]
name = "acme-1.3-needs-cuda-12.4"
finding = "acme.cuda"
strength = "required"
when = { acme = "1.3" }
need = { cuda = ">=12.4" }
summary = "Acme Solver 1.3 needs CUDA 12.4"
cite = "The site's wiki"
"#;

/// A site that defines Acme Solver, with a recipe whose archives hold a real shared library.
fn site() -> Sandbox {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.write("site/matrix/acme.toml", format!("{DEFINITION}{RULES}"));
    let library = compile("int acme(void) { return 0; }", &["-shared", "-Wl,-soname,libacme.so.1"]);
    let mut recipe = "format = 1\n[recipe]\ncomponent = 'acme'\nneeds = ['cuda']\nprovides = ['lib/libacme.so.1']\n\
         [[recipe.build]]\nname = 'archive'\nfrom = 'vendor'\nspaces = true\nversions = ['1.2.0', '1.3.0']\n\
         [[recipe.build.download]]\nurl = 'http://127.0.0.1:9/acme-{version}.tar'\n"
        .to_owned();
    for version in ["1.2.0", "1.3.0"] {
        let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
        header.set_size(library.len() as u64);
        header.set_mode(0o755);
        archive.append_data(&mut header, format!("top/lib/libacme.so.{version}"), library.as_slice()).unwrap();
        let archive = archive.into_inner().unwrap();
        recipe += &format!("sha256.'{version}' = '{}'\n", crate::support::site::sha256(&archive));
        sandbox.write(&format!("mirror/acme-{version}.tar"), archive);
    }
    sandbox.write("site/recipes/acme.toml", recipe);
    sandbox
}

#[test]
fn a_sites_component_is_checked_locked_installed_and_found() {
    let site = site();
    let check = |version| site.run(&["check", "--acme", version, "--cuda", "12.2", "--json"]);
    assert_eq!(check("1.3").exits(1).ids("fail"), ["acme.cuda"]);
    assert_eq!(check("1.2").exits(0).json()["stack"]["acme"], "1.2.0");

    site.write("gpuenv.toml", "name = 'lab'\nacme = '1'\ncuda = '12.2'\n");
    let locked = Ran::of(&mut site.offline("lock", &[])).exits(0).json();
    assert_eq!(locked["stack"], json!({ "cuda": "12.2.2", "acme": "1.2.0" }));
    site.install(&["--locked"]).exits(0);

    let home = site.run(&["run", "--", "printenv", "ACME_HOME"]).exits(0).stdout;
    assert!(fs::exists(format!("{}/lib/libacme.so.1", home.trim())).unwrap(), "{home}");
    let doctor = |args: &[&str]| site.run(&[&["run", "--", crate::support::GPUENV, "doctor"], args].concat());
    assert_eq!(doctor(&["--json"]).json()["stack"]["acme"], "1.2.0");
    doctor(&[]).stdout_has("Acme Solver");
    let requires = |demand| doctor(&["--json", "--require", demand]).ids("fail").contains(&"software.required".into());
    assert_eq!(["acme>=1.2", "acme>=1.3"].map(requires), [false, true]);
}

#[test]
fn a_store_and_a_snapshot_open_whole_without_the_overlay() {
    let site = site();
    site.install(&["--acme", "1.2", "--cuda", "12.2", "--name", "lab"]).exits(0);
    for (file, flags) in [("whole.json", &[][..]), ("redacted.json", &["--redact"])] {
        let snapshot = site.run(&[&["run", "--env", "lab", "--", crate::support::GPUENV, "snapshot"], flags].concat());
        site.write(file, snapshot.exits(0).stdout);
        assert_eq!(site.run(&["doctor", "--snapshot", file, "--json"]).json()["stack"]["acme"], "1.2.0", "{file}");
    }
    fs::remove_dir_all(site.path("site")).unwrap();

    let packages = site.names("store/pkgs");
    site.run(&["gc", "--older-than", "0s"]).exits(0);
    assert_eq!(site.names("store/pkgs"), packages);
    assert_eq!(site.run(&["list", "--json"]).exits(0).json()["environments"][0]["stack"]["acme"], "1.2.0");
    site.run(&["run", "--env", "lab", "--", "printenv", "ACME_HOME"]).exits(0);
    assert_eq!(site.run(&["doctor", "--snapshot", "whole.json", "--json"]).json()["kind"], "doctor");

    site.run(&["remove", "lab"]).exits(0);
    site.run(&["gc", "--older-than", "0s"]).exits(0);
    assert_eq!(site.names("store/pkgs"), [""; 0]);
}

#[test]
fn a_wrong_definition_is_named_with_its_line_and_does_not_stop_run() {
    let site = Sandbox::with_stand_ins();
    site.install(&["--cuda", "12.2"]).exits(0);
    for (entry, cause) in [
        ("name = 'json'", "`json` is already the name of a flag or a key"),
        ("name = 'glibc'", "`glibc` is already the name of a flag or a key"),
        ("name = 'bin'", "`bin` is already the name of a flag or a key"),
        ("name = '../up'", "`../up` can't name a component"),
        ("name = 'acme'\nrole = 'mpi'", "an overlay can't set a component's `role` or `installable`"),
        ("name = 'acme'\nhome = ['A; rm']", "`A; rm` is not the name of a variable"),
        ("name = 'acme'\nlibraries = ['/opt/libacme.so.1']", "`/opt/libacme.so.1` must be a relative name"),
    ] {
        site.write("site/matrix/acme.toml", format!("format = 1\n[[component]]\n{entry}\n"));
        site.run(&["check", "--cuda", "12.2"]).exits(2).stderr_has(&format!("acme.toml:2: {cause}"));
        site.run(&["check", "--acme", "1"]).exits(2).stderr_has(cause);
        assert_eq!(site.nvcc("default"), "12.2.2");
    }
}

#[test]
fn a_definition_as_people_save_it_reads_like_a_clean_one() {
    let site = Sandbox::new();
    let typed =
        format!("\u{feff}{DEFINITION}{RULES}").replace("name = \"acme\"", "Name = \" ACME \"").replace('\n', "\r\n");
    site.write("config/gpuenv/matrix/Acme.TOML", typed);
    assert_eq!(site.run(&["check", "--acme", "1.3", "--cuda", "12.2", "--json"]).exits(1).ids("fail"), ["acme.cuda"]);
}

#[test]
fn an_overlay_adds_to_a_built_in_component() {
    let site = Sandbox::new();
    site.write("site/matrix/a.toml", "format = 1\n[[component]]\nname = 'cudnn'\nother-homes = ['EBROOTCUDNN']\n");
    let tree = Tree::with_gpus(H100, 1, "580.95.05");
    tree.library("/apps/x/lib/libcudnn.so.9.8.0", "libcudnn.so.9", "")
        .link("/apps/x/lib/libcudnn.so.9", "libcudnn.so.9.8.0");
    tree.env("EBROOTCUDNN", "/apps/x");
    let report = site.run(&["doctor", "--json", "--root", tree.path("/").to_str().unwrap()]).json();
    assert_eq!(report["stack"]["cudnn"], "9.8.0");
    assert_eq!(tree.doctor().json()["stack"]["cudnn"], json!(null));
}

/// Installs a cuDNN wheel into an active virtual environment. As in the real one, only the header has the version.
fn with_cudnn_wheel(tree: &Tree, cuda: u32, [major, minor, patch]: [u32; 3]) {
    let site = "/venv/lib/python3.12/site-packages";
    let header =
        format!("#define CUDNN_MAJOR {major}\n#define CUDNN_MINOR {minor}\n#define CUDNN_PATCHLEVEL {patch}\n");
    tree.env("VIRTUAL_ENV", "/venv").write("/venv/pyvenv.cfg", "");
    tree.dir(&format!("{site}/nvidia_cudnn_cu{cuda}-{major}.{minor}.{patch}.1.dist-info"));
    tree.write(&format!("{site}/nvidia/cudnn/include/cudnn_version.h"), header);
    tree.library(&format!("{site}/nvidia/cudnn/lib/libcudnn.so.{major}"), &format!("libcudnn.so.{major}"), "");
}

#[test]
fn doctor_judges_a_cudnn_wheel_against_the_driver_and_the_gpu() {
    for (gpu, cuda, release, raised) in [
        (H100, 12, [9, 1, 0], &[][..]),
        (H100, 13, [9, 14, 0], &["cudnn.cuda=fail"]),
        (V100, 12, [9, 10, 2], &[]),
        (V100, 12, [9, 11, 0], &["cudnn.arch=warn"]),
    ] {
        let tree = Tree::with_gpus(gpu, 1, "570.172.08");
        tree.proprietary("570.172.08");
        with_cudnn_wheel(&tree, cuda, release);
        assert_eq!(tree.raised(), raised, "{release:?}");
        assert_eq!(tree.doctor().json()["stack"]["cudnn"], release.map(|field| field.to_string()).join("."));
    }
}

#[test]
fn plan_picks_the_cudnn_that_fits_and_adds_the_libraries_that_it_loads() {
    // `plan` looks for the clients on PATH, and never starts them.
    let clients = Tree::new();
    clients.executable("/bin/pip").executable("/bin/micromamba");
    let plan = |args: &str| {
        let mut command =
            clients.sandbox.command(&["plan", "--json", "--from=pip,conda", "--gcc=11", "--cudnn=latest"]);
        let plan = Ran::of(command.args(args.split(' ')).env("PATH", clients.path("/bin"))).exits(0).json();
        json!([plan["steps"][0]["options"], plan["steps"][1]["packages"][0]])
    };
    assert_eq!(plan("--driver 570 --cuda 12.8 --gpu V100"), json!([["math"], "nvidia-cudnn-cu12==9.10.2.21"]));
    assert_eq!(plan("--driver 580 --cuda 13.0 --gpu H100"), json!([["math"], "nvidia-cudnn-cu13==9.29.0.40"]));
    assert_eq!(plan("--driver 580 --cuda 13.0 --gpu H100 --without math"), json!([[], "nvidia-cudnn-cu13==9.29.0.40"]));
}

#[test]
fn an_option_that_another_recipe_turns_on_still_matches_an_edited_manifest() {
    let site = Sandbox::with_stand_ins();
    site.stand_in("cuda", "bin/nvcc", &["12.2.2"], "spaces = true\noptions = ['math']");
    site.stand_in("cudnn", "lib/libcudnn.so.9", &["9.1.0"], "spaces = true");
    site.write("gpuenv.toml", "cudnn = '9.1'\n");
    assert_eq!(site.install(&[]).exits(0).json()["steps"][0]["options"], json!(["math"]));
    site.write("gpuenv.toml", "cudnn = '9.1'\ncuda = '12.2'\n");
    site.run(&["run", "--", "true"]).exits(0);
}

#[test]
fn a_recipe_that_turns_on_an_unknown_option_is_refused() {
    let site = Sandbox::new();
    site.write("site/recipes/nccl.toml", "format = 1\n[recipe]\ncomponent = 'nccl'\nwith = { cuda = 'maths' }\n");
    site.run(&["plan", "--nccl"]).exits(2).stderr_has("nccl.toml:4: ").stderr_has("cuda has none named `maths`");
}
