//! What happens before, during and after a recipe's steps.

use std::fs;

use regex::Regex;

use crate::download::rig::{build, toolkit};
use crate::download::server::{Reply, Server};
use crate::support::{Ran, Sandbox};

/// CUDA 12.4.1, and source builds of NCCL and Open MPI with these keys, all from one archive.
fn with_builds(nccl: &str, openmpi: &str) -> (Sandbox, Server) {
    let (server, archive) = (Server::start(|_| Reply::File(toolkit("served"))), toolkit("served"));
    let url = format!("{}/all.tar.gz", server.url);
    let sandbox = Sandbox::with_cuda_at(&url, Some(&archive));
    for (component, version, keys) in [("nccl", "2.22.3", nccl), ("openmpi", "4.1.6", openmpi)] {
        sandbox.recipe(
            component,
            "made",
            &build("site", version, &format!("from = 'source'\n{keys}"), &url, Some(&archive)),
        );
    }
    (sandbox, server)
}

const BOTH: &str = "--cuda 12.4.1 --nccl 2.22.3 --openmpi 4.1.6 --from vendor,source";
const MAKES: &str = "steps = [['cp', 'noise', '{prefix}/made']]";

#[test]
fn all_missing_tools_and_space_are_reported_together_before_any_download() {
    let (sandbox, server) =
        with_builds("tools = ['make', 'c++', 'sh']", "tools = ['make', 'perl']\ndisk-mb = 999999999");
    let free_space = (r"\b\d{1,8} MB", "[SIZE] MB");
    sandbox.fetch(BOTH).exits(2).matches_snapshot_with("install-missing-tools-and-space", &[free_space]);
    assert_eq!(server.downloads(), [0; 0]);
}

/// perftest 26 comes without its `configure`, and perftest 25 with it.
#[test]
fn a_release_that_can_be_built_here_is_picked_over_a_newer_one_that_cannot() {
    let sandbox = Sandbox::new();
    sandbox.write("store/mirror/none", "");
    let picked = |request: &str| {
        let plan = Ran::of(&mut sandbox.fenced("plan", &format!("--perftest {request} --fresh --json"))).exits(0);
        plan.json()["stack"]["perftest"].as_str().unwrap()[..2].to_owned()
    };
    ["make", "pkg-config"].iter().for_each(|tool| sandbox.tool(tool, ""));
    assert_eq!([picked(""), picked("latest")], ["25", "26"]);
    ["autoconf", "automake", "libtoolize"].iter().for_each(|tool| sandbox.tool(tool, ""));
    assert_eq!(picked(""), "26");
}

#[test]
fn an_option_adds_to_the_space_that_is_needed() {
    let (sandbox, server) = with_builds(MAKES, MAKES);
    sandbox.cuda_at(&format!("{}/a.tgz", server.url), Some(&toolkit("served")), "options = ['math']\ndisk-mb = 1");
    let option = "format = 1\n[recipe]\ncomponent = 'cuda'\noptions.math = { summary = 'maths', disk-mb = 999999998 }";
    sandbox.write("config/gpuenv/recipes/cuda.toml", option);
    sandbox.fetch_cuda("--with math").exits(3).stderr_has("999999999 MB are needed");
    sandbox.fetch_cuda("").exits(0);
}

#[test]
fn a_failed_step_shows_its_error_names_its_log_and_leaves_the_store_as_it_was() {
    let noisy = "echo a.c:1: error: no such type; i=0; while [ $i != 50 ]; do echo compiling $((i += 1)); done; exit 2";
    let failing = format!(
        "steps = [['sh', '-c', 'echo harmless error: x'], ['cp', 'noise', '{{prefix}}'], ['sh', '-c', '{noisy}']]"
    );
    let (sandbox, _server) = with_builds(&failing, MAKES);
    sandbox.fetch_cuda("").exits(0);
    let state = || ["pkgs", "generations", "tmp"].map(|area| sandbox.names(&format!("store/{area}")));
    let before = state();
    let failed = sandbox.fetch("--cuda 12.4.1 --nccl 2.22.3 --from vendor,source").exits(3);
    let log = sandbox.path("store/logs").join(&sandbox.names("store/logs")[0]);
    let failed = failed
        .stderr_has("building NCCL 2.22.3 failed")
        .stderr_has("| a.c:1: error")
        .stderr_has(&log.display().to_string());
    assert!(!failed.stderr.contains("harmless"), "{}", failed.stderr);
    assert!(fs::read_to_string(log).unwrap().contains("compiling 50"));
    assert_eq!((state(), sandbox.nvcc("default").as_str()), (before, "served"));
}

/// The build waits until gpuenv has shown each line of progress, so the test does not depend on timing.
#[test]
fn a_build_shows_its_percentage_and_the_time_left() {
    let line = Regex::new(r"(?m)^NCCL 2.22.3: building, step 1 of 1: sh: (\d+)%, about \d+ (s|min) left$").unwrap();
    for (keys, first, second) in [
        ("", "[ 25%] Building a.o", "[3/4] Linking"),
        ("progress-lines = { with = 'CC ', count = 4 }", "CC a.o", "CC b.o\\nCC c.o"),
    ] {
        let script = format!(
            "cd {{prefix}}; : >made; shown() {{{{ n=0; until grep -q $1 ../../../shown; do [ $((n += 1)) = 600 ] && exit 1; \
             sleep .1; done; }}}}; echo \"{first}\"; shown 25%; printf \"{second}\\n\"; shown 75%"
        );
        let (sandbox, _server) = with_builds(&format!("{keys}\nsteps = [['sh', '-c', '{script}']]"), MAKES);
        let shown = sandbox.write("shown", "");
        let mut install = sandbox.fenced("install", "--cuda 12.4.1 --nccl 2.22.3 --from vendor,source");
        Ran::of(install.stderr(fs::File::create(&shown).unwrap())).exits(0);
        let shown = fs::read_to_string(shown).unwrap();
        assert_eq!(
            Vec::from_iter(line.captures_iter(&shown).map(|found| found[1].to_owned())),
            ["25", "75"],
            "{shown}"
        );
    }
}

#[test]
fn a_failed_build_is_reported_at_once_and_a_parallel_build_is_kept() {
    let (sandbox, _server) = with_builds("steps = [['sh', '-c', 'exit 2']]", MAKES);
    sandbox.fetch(&format!("{BOTH} --jobs 2")).exits(3).stderr_has("The other builds go on");
    assert!(sandbox.names("store/pkgs").iter().any(|name| name.starts_with("openmpi")));
}

#[test]
fn a_build_that_lacks_a_promised_file_or_whose_edit_does_not_apply_is_not_installed() {
    for (keys, cause) in [
        ("steps = [['sh', '-c', ':']]", "NCCL 2.22.3 came without made"),
        ("edits = [{ file = 'bin/nvcc', replace = 'absent', with = '' }]", "no file bin/nvcc holds `absent`"),
    ] {
        let (sandbox, _server) = with_builds(keys, MAKES);
        sandbox.fetch(BOTH).exits(3).stderr_has(cause);
        assert_eq!(sandbox.names("store/envs"), [""; 0]);
        assert!(sandbox.names("store/pkgs").iter().all(|name| !name.starts_with("nccl")));
    }
}

/// Returns the job count that each of two builds was given. A build continues once the shell condition `wait` is
/// true in a directory that both builds can see.
fn job_counts(jobs: usize, wait: &str) -> [String; 2] {
    let script = format!(
        "cd {{prefix}}/../..; : > running-$0; n=0; until {wait}; do [ $((n += 1)) = 600 ] && exit 1; sleep .1; done; \
         echo {{jobs}} running-* > {{prefix}}/made; [ {jobs} != 1 ] || rm running-$0"
    );
    let steps = |name| format!("steps = [['sh', '-c', '{script}', '{name}']]");
    let (sandbox, _server) = with_builds(&steps("a"), &steps("b"));
    sandbox.fetch(&format!("{BOTH} --jobs {jobs}")).exits(0);
    ["nccl", "mpi"].map(|role| fs::read_to_string(sandbox.path(&format!("store/current/{role}/made"))).unwrap())
}

#[test]
fn builds_run_in_parallel_and_share_the_job_limit() {
    assert_eq!(job_counts(6, "[ -e running-a -a -e running-b ]"), ["3 running-a running-b\n"; 2]);
    assert_eq!(job_counts(1, "sleep .3"), ["1 running-a\n", "1 running-b\n"]);
}

#[test]
fn a_package_is_rebuilt_for_another_toolkit_but_not_for_another_environment() {
    let (sandbox, server) = with_builds("steps = [['sh', '-c', 'nvcc > {prefix}/made']]", MAKES);
    let made = |name: &str| {
        sandbox.fetch(&format!("--cuda 12.4.1 --nccl 2.22.3 --from vendor,source --name {name}")).exits(0);
        fs::read_to_string(sandbox.path(&format!("store/envs/{name}/nccl/made"))).unwrap()
    };
    assert_eq!([made("one"), made("two")], ["served\n"; 2]);
    assert_eq!(sandbox.names("store/logs").len(), 1);
    sandbox.write("store/mirror/fixed.tgz", toolkit("fixed"));
    sandbox.cuda_at(&format!("{}/fixed.tgz", server.url), Some(&toolkit("fixed")), "");
    assert_eq!(made("three"), "fixed\n");
}

#[test]
fn a_build_without_cuda_is_given_no_gpu_architectures() {
    let (sandbox, _server) =
        with_builds(MAKES, "steps = [['sh', '-c', 'echo \"$@\" > {prefix}/made', 'sh', 'a', 'b={gencode}']]");
    let made = |request| {
        sandbox.fetch(&format!("--openmpi 4.1.6 --from vendor,source {request}")).exits(0);
        fs::read_to_string(sandbox.path("store/current/mpi/made")).unwrap()
    };
    assert_eq!([made(""), made("--cuda 12.4.1")], ["a\n", "a b=-gencode=arch=compute_80,code=sm_80\n"]);
}
