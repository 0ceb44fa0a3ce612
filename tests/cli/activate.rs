//! `gpuenv env` in real shells and module systems, with a store whose path is full of special characters.

use std::fs;

use crate::support::{GPUENV, Ran, Sandbox};

const STORE: &str = "st o're \"$HOME\" `id` [x] {y} \\ é日";

const INSTALL: &str = "gpuenv install --offline --mirror mirror --from vendor --no-verify --driver 580 --gcc 11";

struct OddStore(Sandbox);

impl OddStore {
    fn new() -> Self {
        let sandbox = Sandbox::with_stand_ins();
        for (name, version) in [("a", "12.2"), ("b", "12.4")] {
            Ran::of(
                sandbox
                    .offline("install", &["--cuda", version, "--name", name])
                    .env("GPUENV_HOME", sandbox.path(STORE)),
            )
            .exits(0);
        }
        fs::create_dir(sandbox.path("bin")).unwrap();
        std::os::unix::fs::symlink(GPUENV, sandbox.path("bin/gpuenv")).unwrap();
        Self(sandbox)
    }

    /// The lines that a script prints, from a shell with few variables.
    fn lines(&self, shell: &str, script: &str) -> Vec<String> {
        let mut command = self.0.program(shell);
        command
            .env_clear()
            .env("HOME", self.0.path(""))
            .env("LANG", "C.UTF-8")
            .env("GPUENV_SITE", self.0.path("site"))
            .env("GPUENV_HOME", self.0.path(STORE));
        command
            .env("PATH", format!("{}:/usr/bin:/bin", self.0.path("bin").display()))
            .env("CUDA_HOME", "/old")
            .args(["-c", script]);
        Ran::of(&mut command).exits(0).stdout.lines().map(str::to_owned).collect()
    }

    fn cuda_home(&self, name: &str) -> String {
        self.0.path(STORE).join("envs").join(name).canonicalize().unwrap().join("cuda").display().to_string()
    }

    /// `apply` returns the shell's line that evaluates the output of `gpuenv env ARGS`.
    fn check_shell(&self, shell: &str, apply: fn(&str) -> String) {
        let (state, show) = ("env | grep -v '^_=' | sort | cksum", "printenv CUDA_HOME; nvcc");
        let (a, b, off) = (apply("a"), apply("b"), apply("--deactivate"));
        let script = format!(
            "{state}; {a}; {show}; {state}; {a}; {state}; {b}; {show}; printenv PATH LD_LIBRARY_PATH CPATH; {off}; {state}"
        );
        let lines = self.lines(shell, &script);
        assert_eq!(lines[1..3], [self.cuda_home("a"), "12.2.2".to_owned()]);
        assert_eq!(lines[3], lines[4], "activating twice adds nothing");
        assert_eq!(lines[5..7], [self.cuda_home("b"), "12.4.1".to_owned()]);
        for entry in lines[7..10].iter().flat_map(|list| list.split(':')) {
            assert!(!entry.is_empty(), "a search path has an empty entry: {lines:?}");
            assert!(!entry.starts_with(&self.cuda_home("a")), "{entry} is left from the first environment");
        }
        assert_eq!(lines[0], lines[10], "deactivating restores every variable");
        self.check_saved_script(shell);
    }

    fn check_modules(&self, init: &str, shell: &str, end: &str) {
        let write = format!("mkdir modules; for e in a b; do gpuenv env $e --shell {shell} > modules/$e{end}; done");
        let script = format!(
            "{write}; . {init}; module use $PWD/modules; module load a; printenv CUDA_HOME; nvcc; module unload a; module load b; nvcc; module unload b; echo $PATH"
        );
        let lines = self.lines("bash", &script);
        assert_eq!(lines[..3], [self.cuda_home("a"), "12.2.2".to_owned(), "12.4.1".to_owned()]);
        assert!(!lines[3].contains("generations"), "{}", lines[3]);

        // Lmod replaces one module of a family by itself, and Environment Modules refuses the second.
        let script =
            format!(". {init}; module use $PWD/modules; module load a; module load b; module purge; echo $PATH");
        assert!(!self.lines("bash", &script)[0].contains("generations"));

        // The saved file follows an upgrade, while the shell that has loaded it keeps its stack and can still unload it.
        let (start, state) =
            (format!(". {init}; module use $PWD/modules"), "env | grep -c 'generations\\|GPUENV_[EM]'");
        let upgrade = format!("{INSTALL} --name a --cuda 12.4 --nccl 2.27 >/dev/null");
        let script = format!(
            "{start}; module load a; {upgrade}; nvcc; module unload a; {state}; module load a; nvcc; ls \"$NCCL_HOME/include\"
             gpuenv remove a >/dev/null; gpuenv gc --older-than 0s >/dev/null; module unload a; {state}; true"
        );
        assert_eq!(self.lines("bash", &script), ["12.2.2", "0", "12.4.1", "a.h", "0"]);

        // Loading fails for a truncated file. On a node without gpuenv, the module detects only an empty file.
        let nvcc = "\"$GPUENV_HOME/envs/b/cuda/bin/nvcc\"";
        let try_both = format!("for e in a b; do module load $e || echo refused; {state}; done; module purge");
        let script = format!("{start}; truncate -s 5 {nvcc}; {try_both}; sed -i 's|{GPUENV}|/absent|' modules/*");
        assert_eq!(self.lines("bash", &script), ["refused", "0", "refused", "0"]);
        let script = format!("{start}; module load b && echo loaded; module purge; : >{nvcc}; {try_both}");
        assert_eq!(self.lines("bash", &script), ["loaded", "refused", "0", "refused", "0"]);
    }

    fn check_saved_script(&self, shell: &str) {
        let collect = "gpuenv remove a >/dev/null; gpuenv gc --older-than 0s >/dev/null";
        let script = format!("gpuenv env a --shell {shell} >saved; {collect}; source ./saved 2>&1 || echo $CUDA_HOME");
        let lines = self.lines(shell, &script);
        assert!(lines[0].contains("are gone"), "{lines:?}");
        assert_eq!(lines[1], "/old", "{lines:?}");
    }
}

#[test]
fn bash_activates_switches_and_deactivates() {
    OddStore::new().check_shell("bash", |args| format!("eval \"$(gpuenv env {args} --shell bash)\""));
}

#[test]
#[ignore = "needs zsh"]
fn zsh_activates_switches_and_deactivates() {
    OddStore::new().check_shell("zsh", |args| format!("eval \"$(gpuenv env {args} --shell zsh)\""));
}

#[test]
#[ignore = "needs fish"]
fn fish_activates_switches_and_deactivates() {
    OddStore::new().check_shell("fish", |args| format!("gpuenv env {args} --shell fish | source"));
}

#[test]
#[ignore = "needs Lmod"]
fn lmod_loads_and_unloads_the_modulefile() {
    OddStore::new().check_modules("/usr/share/lmod/lmod/init/bash", "lmod", ".lua");
}

#[test]
#[ignore = "needs apt-get and tclsh"]
fn environment_modules_loads_and_unloads_the_modulefile() {
    // Debian's package conflicts with Lmod's, so it is unpacked instead of installed.
    let store = OddStore::new();
    Ran::of(
        store
            .0
            .program("sh")
            .args(["-ec", "apt-get download environment-modules; dpkg -x environment-modules*.deb deb"]),
    )
    .exits(0);
    store.0.write("init", "module() { eval \"$(tclsh \"$(find deb -name modulecmd.tcl -type f)\" bash \"$@\")\"; }");
    store.check_modules("./init", "tcl", "");
}

#[test]
fn a_dotenv_file_keeps_paths_as_text() {
    let store = OddStore::new();
    let lines = store.lines("sh", "gpuenv env a --shell dotenv > .env; set -a; . ./.env; printenv CUDA_HOME; nvcc");
    assert_eq!(lines, [store.cuda_home("a"), "12.2.2".to_owned()]);
}

#[test]
fn gc_keeps_the_stack_of_a_saved_dotenv_file_until_it_is_unpinned_or_removed() {
    for release in ["gpuenv gc --unpin", "gpuenv remove a"] {
        let (collect, try_it) =
            ("gpuenv gc --older-than 0s >/dev/null", "(set -a; . ./.env; \"$CUDA_HOME/bin/nvcc\" || echo gone)");
        let upgrades = format!("for v in 12.4 13.0; do {INSTALL} --name a --cuda $v >/dev/null; done");
        let script = format!(
            "gpuenv env a --shell dotenv >.env; {upgrades}; {collect}; {try_it}; {release} >/dev/null; {try_it}; {collect}; {try_it}"
        );
        assert_eq!(OddStore::new().lines("sh", &script), ["12.2.2", "12.2.2", "gone"]);
    }
}

#[test]
fn the_rc_line_is_added_once_and_makes_open_shells_follow_use() {
    let store = OddStore::new();
    store.0.write("rc", "# mine");
    let add = "gpuenv env --add-to rc >/dev/null";
    let lines = store.lines(
        "bash",
        &format!("{add}; {add}; wc -l < rc; . ./rc; nvcc; gpuenv use b --force >/dev/null; nvcc; head -1 rc"),
    );
    assert_eq!(lines, ["2", "12.2.2", "12.4.1", "# mine"]);
}

#[test]
fn the_rc_line_leaves_a_job_its_own_stack_and_works_before_the_first_install() {
    let script = "gpuenv env --add-to rc >/dev/null; gpuenv run --env b -- bash -c '. ./rc; nvcc'
        gpuenv remove a >/dev/null; . ./rc 2>&1; gpuenv use b --force >/dev/null; nvcc";
    assert_eq!(OddStore::new().lines("bash", script), ["12.4.1", "12.4.1"]);
}

#[test]
fn adding_to_a_csh_rc_file_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run(&["env", "--add-to", ".tcshrc"]).exits(2).stderr_has("a file of csh");
    assert!(!sandbox.path(".tcshrc").exists());
}
