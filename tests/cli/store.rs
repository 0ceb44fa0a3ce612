//! `gpuenv remove` and `gpuenv gc`, and the integrity of the store.

mod concurrent;
mod damage;
mod permissions;

use std::fs;
use std::os::unix::fs::symlink;
use std::time::{Duration, SystemTime};

use walkdir::WalkDir;

use crate::download::rig::{build, toolkit};
use crate::download::server::{Reply, Server};
use crate::support::{Ran, Sandbox};

/// Runs `gc` and returns whether it found anything to remove.
fn gc(sandbox: &Sandbox, args: &[&str]) -> bool {
    sandbox.run(&[&["gc", "--json"], args].concat()).exits(0).json()["changed"].as_bool().unwrap()
}

/// The `component-version` of each package.
fn packages(sandbox: &Sandbox) -> Vec<String> {
    let links =
        sandbox.names("store/pkgs").into_iter().filter(|name| sandbox.path("store/pkgs").join(name).is_symlink());
    links.map(|key| key.rsplit_once('-').unwrap().0.to_owned()).collect()
}

pub fn let_two_months_pass(sandbox: &Sandbox) {
    for entry in
        WalkDir::new(sandbox.path("store")).into_iter().map(Result::unwrap).filter(|one| !one.path_is_symlink())
    {
        fs::File::open(entry.path())
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(60 * 86400))
            .unwrap();
    }
}

#[test]
fn remove_keeps_the_files_and_gc_deletes_them_only_after_the_grace_period() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.install(&["--cuda", "12.2", "--name", "dev"]).exits(0);
    let nvcc = fs::canonicalize(sandbox.path("store/envs/dev")).unwrap().join("cuda/bin/nvcc");
    let_two_months_pass(&sandbox);
    sandbox.run(&["remove", "other"]).exits(2).stderr_has("there is no environment `other`");
    sandbox.run(&["remove", "../envs/dev"]).exits(2).stderr_has("cannot name an environment");
    sandbox.run(&["remove", "dev", "--dry-run"]).exits(0);
    assert_eq!(sandbox.nvcc("dev"), "12.2.2");
    assert_eq!(sandbox.run(&["remove", "dev", "--json"]).exits(0).json()["changed"], true);
    assert!(!sandbox.path("store/current").is_symlink());
    assert!(sandbox.names("store/envs").is_empty());
    assert!(!gc(&sandbox, &[]), "gc freed a package that is too young");
    assert!(nvcc.exists());
    let_two_months_pass(&sandbox);
    assert!(gc(&sandbox, &["--dry-run"]));
    assert!(nvcc.exists(), "a dry run deleted a package");
    assert!(gc(&sandbox, &[]));
    assert!(!gc(&sandbox, &[]), "a second gc found more to free");
    sandbox.assert_nothing_installed();
    assert_eq!(sandbox.names("store/retired"), [""; 0]);
}

#[test]
fn gc_keeps_the_last_two_generations_so_that_rollback_works() {
    let sandbox = Sandbox::with_stand_ins();
    for version in ["11.8", "12.2", "12.4"] {
        sandbox.install(&["--cuda", version]).exits(0);
    }
    assert!(!gc(&sandbox, &[]), "gc freed a generation that is too young");
    assert!(gc(&sandbox, &["--older-than", "0s"]));
    assert_eq!(packages(&sandbox), ["cuda-12.2.2", "cuda-12.4.1"]);
    sandbox.run(&["rollback", "default"]).exits(0);
    assert_eq!(sandbox.nvcc("default"), "12.2.2");
}

#[test]
fn gc_keeps_the_tool_that_a_kept_package_was_built_with() {
    let (sandbox, archive) = (Sandbox::new(), toolkit("a"));
    sandbox.write("store/mirror/a.tgz", &archive);
    let url = "http://127.0.0.1:9/a.tgz";
    sandbox.recipe("cmake", "bin/nvcc", &build("wheel", "3.31.6", "from = 'vendor'", url, Some(&archive)));
    let keys =
        "from = 'source'\nbuild-with.cmake = '*'\nsteps = [['ln', '-s', '{cmake.prefix}/noise', '{prefix}/made']]";
    sandbox.recipe("gdrcopy", "made", &build("source", "2.5", keys, url, Some(&archive)));
    sandbox.fetch("--gdrcopy 2.5 --from source").exits(0);
    gc(&sandbox, &["--older-than", "0s"]);
    assert_eq!(packages(&sandbox), ["cmake-3.31.6", "gdrcopy-2.5"]);
    assert!(sandbox.path("store/current/gdrcopy/made").exists());
}

#[test]
fn gc_never_touches_what_gpuenv_did_not_make() {
    let sandbox = Sandbox::with_stand_ins();
    let theirs = [
        "store/notes.txt",
        "store/mirror/by-hand.tar.gz",
        "store/cache/models/weights.bin",
        "store/cache/files/thesis.pdf",
        "store/cache/conda/environment.yml",
        "store/logs/training-20240101.log",
        "store/tmp/work-20240101/data",
        "store/pkgs/cuda-patched/bin/nvcc",
        "store/generations/run-20240101/result",
        "store/retired/staff-20240101",
        "store/envs/venv/bin/python",
        "elsewhere/file",
    ]
    .map(|path| sandbox.write(path, "mine"));
    assert!(!gc(&sandbox, &["--older-than", "0s"]));
    sandbox.install(&["--cuda", "12.2"]).exits(0);
    symlink(sandbox.path("elsewhere"), sandbox.path("store/current/cuda/door")).unwrap();
    symlink(sandbox.path("elsewhere"), sandbox.path("store/tmp/gpuenv-12345678")).unwrap();
    sandbox.run(&["remove", "venv"]).exits(2);
    sandbox.run(&["remove", "default"]).exits(0);
    assert!(gc(&sandbox, &["--older-than", "0s"]));
    assert_eq!(packages(&sandbox), [""; 0]);
    assert_eq!(theirs.iter().find(|path| !path.exists()), None);
}

#[test]
fn gc_clears_old_downloads_and_logs() {
    let archive = toolkit("a");
    let server = Server::start(|_| Reply::File(toolkit("a")));
    let sandbox = Sandbox::new();
    sandbox.cuda_at(&format!("{}/a.tgz", server.url), Some(&archive), "steps = [['sh', '-c', ':']]");
    sandbox.fetch_cuda("").exits(0);
    let counts = || ["cache/files", "logs"].map(|area| sandbox.names(&format!("store/{area}")).len());
    assert_eq!((gc(&sandbox, &[]), counts()), (false, [1, 1]));
    let_two_months_pass(&sandbox);
    assert_eq!((gc(&sandbox, &[]), counts()), (true, [0, 0]));
    assert_eq!(sandbox.nvcc("default"), "a");
    sandbox.run(&["gc", "--older-than", "soon"]).exits(2).stderr_has("--older-than");
}

#[test]
fn a_store_of_a_newer_format_is_left_alone() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.install(&["--cuda", "12.2"]).exits(0);
    sandbox.write("store/store.json", "{\"format\": 2}");
    sandbox.run(&["remove", "default"]).exits(2).stderr_has("format 2");
    sandbox.run(&["gc", "--older-than", "0s"]).exits(2).stderr_has("format 2");
    sandbox.install(&["--cuda", "12.4"]).exits(2).stdout_has("format 2");
    assert_eq!((packages(&sandbox), sandbox.names("store/envs")), (vec!["cuda-12.2.2".into()], vec!["default".into()]));
}

#[test]
fn gc_clears_the_leftovers_of_killed_commands() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.install(&["--cuda", "12.2"]).exits(0);
    let listing = || ["", "envs", "generations", "pkgs", "tmp"].map(|area| sandbox.names(&format!("store/{area}")));
    let before = listing();
    for (link, target) in [
        ("envs/.tmpAb12Cd", "../generations/default-12345678"),
        (".tmpAb12Cd", "envs/default"),
        ("pkgs/.tmpAb12Cd", "cuda-12.4.1-0123456789abcdef-12345678"),
        ("pkgs/cuda-12.4.1-0123456789abcdef", "cuda-12.4.1-0123456789abcdef-12345678"),
    ] {
        symlink(target, sandbox.path("store").join(link)).unwrap();
    }
    sandbox.write("store/pkgs/cuda-12.4.1-0123456789abcdef-12345678.deleted/bin/nvcc", "");
    sandbox.write("store/generations/default-12345678.deleted/launch", "");
    fs::create_dir(sandbox.path("store/generations/default-87654321")).unwrap();
    let_two_months_pass(&sandbox);
    assert!(gc(&sandbox, &[]));
    assert_eq!((listing(), sandbox.nvcc("default")), (before, "12.2.2".to_owned()));
}

#[test]
fn gc_says_what_a_shorter_age_would_free() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.install(&["--cuda", "12.2"]).exits(0);
    assert_eq!(sandbox.run(&["gc", "--json"]).exits(0).json()["young_bytes"], 0);
    sandbox.run(&["remove", "default"]).exits(0);
    sandbox.run(&["gc"]).exits(0).stdout_has("`gpuenv gc --older-than 0s` frees it");
    let promised = sandbox.run(&["gc", "--json"]).json()["young_bytes"].clone();
    assert_eq!(sandbox.run(&["gc", "--json", "--older-than", "0s"]).json()["bytes"], promised);
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn remove_and_gc_free_a_disk_that_has_no_block_or_inode_left() {
    let sandbox = Sandbox::with_stand_ins();
    let script = r#"mkdir store; mount -t tmpfs -o size=2m,nr_inodes=200 disk store
        "$@" >/dev/null; find store -exec touch -h -d '60 days ago' {} +
        cat /dev/zero >store/fill || for i in $(seq 200); do touch store/$i || break; done
        "$@" >/dev/null
        "$1" remove default; "$1" gc; test -n "$(ls store/pkgs)"
        "$1" gc --older-than 0s; test -z "$(ls store/pkgs)""#;
    let install = sandbox.offline("install", &["--cuda", "12.2"]);
    let mut command = sandbox.program("unshare");
    command.args(["--mount", "sh", "-ec", script, "sh"]).arg(install.get_program()).args(install.get_args());
    Ran::of(&mut command).exits(0);
}
