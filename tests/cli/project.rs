//! `run` and `env` in a directory with a manifest.

use std::fs;

use crate::support::{Ran, Sandbox};

const MACHINE: &str = "driver = '580'\ngpu = 'sm_80'\ngcc = '11'\n";

struct Project<'a> {
    sandbox: &'a Sandbox,
    directory: &'a str,
}

impl Project<'_> {
    fn with_manifest(&self, keys: &str) -> &Self {
        let from = if keys.contains("from") { "" } else { "from = 'vendor'" };
        self.sandbox.write(&format!("{}/gpuenv.toml", self.directory), format!("{MACHINE}{from}\n{keys}"));
        self
    }

    fn run(&self, words: &str) -> Ran {
        let mut command = self.sandbox.command(&words.split(' ').collect::<Vec<_>>());
        if words.starts_with("install") || words.starts_with("lock") {
            command.args(["--offline", "--mirror"]).arg(self.sandbox.path("mirror"));
        }
        command.args(words.starts_with("install").then_some("--no-verify"));
        Ran::of(command.current_dir(self.sandbox.path(self.directory)))
    }

    fn nvcc(&self) -> String {
        self.run("run nvcc").exits(0).stdout.trim().to_owned()
    }

    /// Asserts that `run` and `env` refuse for this reason, and work again after the commands that they suggest.
    #[track_caller]
    fn assert_refused_until_fixed(&self, reason: &str) {
        self.run("env").exits(2).stderr_has(reason);
        let refusal = self.run("run true").exits(125).stderr_has(reason).stderr;
        let fixes: Vec<&str> = refusal.split('`').filter_map(|part| part.strip_prefix("gpuenv ")).collect();
        assert!(!fixes.is_empty(), "{refusal}");
        fixes.into_iter().for_each(|fix| drop(self.run(fix).exits(0)));
        self.run("run true").exits(0);
    }
}

#[test]
fn unnamed_projects_get_separate_environments_even_if_their_directories_share_a_name() {
    let sandbox = Sandbox::with_stand_ins();
    let [a, b] = ["a/my app", "b/my app"].map(|directory| Project { sandbox: &sandbox, directory });
    a.with_manifest("cuda = '12.2'").run("install").exits(0).stdout_has("The environment my-app-");
    b.with_manifest("cuda = '12.4'").assert_refused_until_fixed("is not installed");
    assert_eq!([a.nvcc(), b.nvcc()], ["12.2.2", "12.4.1"]);
    assert_eq!(b.run("run --env default nvcc").exits(0).stdout, "12.4.1\n");

    // The first project's environment has become the current one.
    let home = b.run("env --json").exits(0).json()["variables"]["CUDA_HOME"].as_str().unwrap().to_owned();
    assert_eq!(Ran::of(&mut sandbox.program(format!("{home}/bin/nvcc"))).stdout, "12.4.1\n");
    b.run("env --ignore-manifest").exits(0).stdout_has("/current/cuda");
    b.run("env --rc").exits(0).stdout_has("/current/cuda");

    fs::create_dir(sandbox.path("b/my app/src")).unwrap();
    std::os::unix::fs::symlink("b/my app", sandbox.path("link")).unwrap();
    assert_eq!(Project { sandbox: &sandbox, directory: "link/src" }.nvcc(), "12.4.1");
    let outside = Project { sandbox: &sandbox, directory: "" };
    outside.run("install --manifest link/gpuenv.toml").exits(0).stdout_has("is up to date");
}

#[test]
fn an_unnamed_project_uses_the_default_environment_only_while_it_matches() {
    let sandbox = Sandbox::with_stand_ins();
    sandbox.install(&["--cuda", "12.2"]).exits(0);
    let project = Project { sandbox: &sandbox, directory: "app" };
    assert_eq!(project.with_manifest("cuda = '12.2'").nvcc(), "12.2.2");
    project.with_manifest("cuda = '12.4'").assert_refused_until_fixed("it asks for CUDA 12.4, and 12.2.2 is installed");
    project.run("run --env default true").exits(125).stderr_has("which commands use if no name is given");
    assert_eq!([project.nvcc(), sandbox.nvcc("default")], ["12.4.1", "12.2.2"]);
}

#[test]
fn each_kind_of_change_to_the_manifest_is_refused_until_it_is_installed() {
    let sandbox = Sandbox::with_stand_ins();
    let recipe = fs::read_to_string(sandbox.path("site/recipes/cuda.toml")).unwrap();
    let with_option = "[recipe.options.extra]\nsummary = 'More'\n[[recipe.build]]\noptions = ['extra']";
    sandbox.write("site/recipes/cuda.toml", recipe.replace("[[recipe.build]]", with_option));
    let project = Project { sandbox: &sandbox, directory: "app" };
    project.with_manifest("cuda = '12.2'").run("install").exits(0);
    for (keys, reason) in [
        ("cuda = '12.4'", "it asks for CUDA 12.4, and 12.2.2 is installed"),
        ("cuda = '12.4'\nnccl = '2.20'", "it asks for NCCL 2.20, and none is installed"),
        ("cuda = '12.4'", "it has no NCCL, and 2.20.5 is installed"),
        ("cuda = '12.4'\nwith = 'extra'", "installed without it"),
        ("cuda = '12.4'", "installed with it"),
    ] {
        project.with_manifest(keys).assert_refused_until_fixed(reason);
    }
    project
        .with_manifest("cuda = '12.4'\nfrom = 'pip'")
        .run("run true")
        .exits(125)
        .stderr_has("does not allow CUDA 12.4.1 from vendor");
    // What is installed still meets these, and a flag that was given on top of the manifest still holds.
    assert_eq!(project.with_manifest("# a comment\ncuda = '>=12'\nfrom = 'pip,vendor'").nvcc(), "12.4.1");
    project.run("install --with extra").exits(0);
    assert_eq!(project.nvcc(), "12.4.1");
}

#[test]
fn a_lock_that_pins_something_else_is_refused_until_it_is_installed() {
    let sandbox = Sandbox::with_stand_ins();
    let project = Project { sandbox: &sandbox, directory: "app" };
    project.with_manifest("cuda = '12.2'").run("install").exits(0);
    project.run("lock").exits(0);
    assert_eq!(project.nvcc(), "12.2.2");
    project
        .with_manifest("cuda = '12.4'")
        .assert_refused_until_fixed("`gpuenv lock` and then `gpuenv install --locked`");

    // A colleague has renewed the lock, and the manifest allows both.
    let colleague = Project { sandbox: &sandbox, directory: "other" };
    colleague.with_manifest("cuda = '12.2'").run("lock").exits(0);
    colleague.with_manifest("cuda = '12'").run("lock").exits(0);
    fs::copy(sandbox.path("other/gpuenv.lock"), sandbox.path("app/gpuenv.lock")).unwrap();
    project.with_manifest("cuda = '12'").assert_refused_until_fixed("it pins CUDA 12.2.2, and 12.4.1 is installed");
    assert_eq!(project.nvcc(), "12.2.2");

    let lock = fs::read_to_string(sandbox.path("app/gpuenv.lock")).unwrap();
    let hash = lock.split('"').find(|word| word.len() == 64).unwrap();
    sandbox.write("app/gpuenv.lock", lock.replace(hash, &"0".repeat(64)));
    project.run("run true").exits(125).stderr_has("from other files");
}

#[test]
fn a_named_environment_is_compared_with_the_manifest_only_if_it_belongs_to_the_project() {
    let sandbox = Sandbox::with_stand_ins();
    let project = Project { sandbox: &sandbox, directory: "app" };
    project.with_manifest("name = 'dev'\ncuda = '12.2'").run("install").exits(0);
    project.run("install --name other").exits(0);
    project.with_manifest("name = 'dev'\ncuda = '12.4'").run("install").exits(0);
    project.run("rollback --force").exits(0).stderr_has("does not match");
    project.run("run --env dev true").exits(125).stderr_has("does not match");
    project.run("env dev").exits(2).stderr_has("does not match");
    for flags in ["--env other", "--env dev --ignore-manifest"] {
        assert_eq!(project.run(&format!("run {flags} nvcc")).exits(0).stdout, "12.2.2\n");
    }
    project.with_manifest("cuda = ").run("run --env other true").exits(0).stderr_has("the manifest was not checked");
}
