//! Compares gpuenv's model of the dynamic loader with this machine's ld.so, on random directory layouts.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use fastrand::Rng;

use crate::support::tree::{Tree, compile};
use crate::support::{Ran, Sandbox};

const LEAF: &str = "libleaf.so.1";
const PATHS: [&[&str]; 3] = [&[], &["-Wl,--disable-new-dtags"], &["-Wl,--enable-new-dtags"]];
const DIRS: [&str; 13] = [
    "a",
    "b",
    "b/glibc-hwcaps/x86-64-v2",
    "c/lib64",
    "c/lib/x86_64-linux-gnu",
    "c/lib/aarch64-linux-gnu",
    "d/haswell",
    "d/x86_64",
    "e",
    "e/glibc-hwcaps/x86-64-v2",
    "e/glibc-hwcaps/x86-64-v3",
    "e/tls",
    "f",
];

/// The program needs `libmid.so`, which needs the leaf; each comes with no path, an RPATH or a RUNPATH.
struct Files {
    leaf: Vec<u8>,
    mids: Vec<Vec<u8>>,
    programs: Vec<Vec<u8>>,
}

impl Files {
    fn build() -> Self {
        let sandbox = Sandbox::new();
        let library = |name: &str, flags: &[&str]| {
            compile(
                "",
                &[&["-shared", "-nostdlib", "-Wl,--no-as-needed", &format!("-Wl,-soname,{name}")], flags].concat(),
            )
        };
        let with_path =
            |kind: &[&'static str], path: &'static str| kind.iter().flat_map(|tags| [*tags, path]).collect::<Vec<_>>();
        let leaf = library(LEAF, &[]);
        let leaf_file = sandbox.write(LEAF, &leaf).display().to_string();
        let path = "-Wl,-rpath,$ORIGIN/../b:${ORIGIN}/../c/$LIB:$ORIGIN/../d/${PLATFORM}";
        let mids =
            PATHS.map(|kind| library("libmid.so", &[&with_path(kind, path)[..], &[&leaf_file]].concat())).to_vec();
        let mid_file = sandbox.write("libmid.so", &mids[0]).display().to_string();
        let beside = format!("-Wl,-rpath-link,{}", sandbox.path("").display());
        let program = |kind: &[&'static str], needs: &[&str]| {
            let flags =
                [&["-nostdlib", "-Wl,--no-as-needed", &beside], &with_path(kind, "-Wl,-rpath,$ORIGIN/../a")[..], needs];
            compile("void _start(void) {}", &flags.concat())
        };
        let programs =
            PATHS.iter().flat_map(|kind| [program(kind, &[&mid_file]), program(kind, &[&mid_file, &leaf_file])]);
        Self { programs: programs.collect(), leaf, mids }
    }

    /// Writes a layout into `/t` of the tree, and gives the variables to run it with when `/t` is at `top`.
    fn lay_out(&self, tree: &Tree, top: &str, random: &mut Rng) -> [(&'static str, String); 2] {
        tree.remove("/t").write("/t/bin/program", &self.programs[random.usize(..self.programs.len())]);
        tree.mode("/t/bin/program", 0o755).write("/t/mid/libmid.so", &self.mids[random.usize(..self.mids.len())]);
        for dir in DIRS {
            let mut leaf = self.leaf.clone();
            match random.u8(..24) {
                0..5 => {}
                5..7 => leaf[4] = 1,  // 32 bits
                7..9 => leaf[18] = 8, // MIPS
                9 => leaf.clear(),
                _ => continue,
            }
            tree.write(&format!("/t/{dir}/{LEAF}"), leaf);
        }
        tree.write("/t/first/libother.so", &self.leaf);
        let path = ["", "TOP/e:", "TOP/none:TOP/f;TOP/e/:", "$ORIGIN/../f:"][random.usize(..4)].to_owned() + "TOP/mid";
        let preload = ["TOP/none.so TOP/first/libother.so", "TOP/none.so"].get(random.usize(..8)).unwrap_or(&"");
        [("LD_LIBRARY_PATH", path.replace("TOP", top)), ("LD_PRELOAD", preload.replace("TOP", top))]
    }
}

/// A file that this test itself has loaded.
fn own_file(name: &str) -> PathBuf {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mut files = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    files.find(|file| file.file_name().unwrap().to_str().unwrap().starts_with(name)).unwrap().to_owned()
}

/// The leaf in the output of `ld.so --list`. A preloaded file is listed by its path alone.
fn listed(ran: &Ran) -> Option<PathBuf> {
    let file = |word: &&str| word.starts_with('/') && (word.ends_with(LEAF) || word.ends_with("libother.so"));
    ran.stdout.split_whitespace().find(file).map(PathBuf::from)
}

/// Asserts that ld.so and gpuenv agree, and returns the search rule that found the library.
#[track_caller]
fn compare(real: &Ran, model: &Ran, round: usize) -> String {
    let report = model.json();
    assert_eq!(report["loads"].as_str().map(PathBuf::from), listed(real), "round {round}\n{real:#?}\n{report:#}");
    let winner = report["copies"].as_array().unwrap().iter().find(|copy| copy["outcome"] == "loads");
    winner.map_or("none", |copy| copy["rule"].as_str().unwrap()).to_owned()
}

#[test]
fn the_model_agrees_with_the_real_loader() {
    let (files, tree, mut random) = (Files::build(), Tree::new(), Rng::with_seed(7));
    let top = tree.path("/t").display().to_string();
    let program = format!("{top}/bin/program");
    let round = |round| {
        let variables = files.lay_out(&tree, &top, &mut random);
        let real = Ran::of(Command::new(own_file("ld-")).args(["--list", &program]).envs(variables.clone()));
        let model = Ran::of(tree.sandbox.command(&["why", LEAF, "--json", "--for", &program]).envs(variables));
        compare(&real, &model, round)
    };
    let rules: BTreeSet<String> = (0..150).map(round).collect();
    assert_eq!(Vec::from_iter(rules), ["library-path", "none", "preload", "rpath", "runpath"]);
}

#[test]
#[ignore = "needs root, for chroot"]
fn the_model_agrees_with_the_real_loader_on_caches_and_default_directories() {
    let (files, tree, mut random) = (Files::build(), Tree::new(), Rng::with_seed(8));
    let (loader, libc, root) = (own_file("ld-"), own_file("libc."), tree.path("/"));
    for file in [&loader, &libc].map(|file| file.to_str().unwrap()) {
        tree.write(file, fs::read(file).unwrap()).mode(file, 0o755);
    }
    tree.write("/proc/cpuinfo", fs::read("/proc/cpuinfo").unwrap()).write("/etc/ld.so.conf", "/t/one\n/t/two\n");
    let default = libc.with_file_name(LEAF).display().to_string();
    let round = |round| {
        let variables = files.lay_out(&tree, "/t", &mut random);
        let cached = ["one", "two", "two/glibc-hwcaps/x86-64-v2", "two/glibc-hwcaps/x86-64-v3"];
        let cached = cached.map(|dir| format!("/t/{dir}/{LEAF}"));
        tree.remove(&default)
            .write("/etc/ld.so.preload", if random.u8(..10) == 0 { "# x\n/t/first/libother.so\n" } else { "" });
        for file in cached.iter().filter(|_| random.u8(..3) == 0) {
            tree.write(file, &files.leaf);
        }
        Ran::of(
            Command::new("/sbin/ldconfig").args(["-X", "-c", ["new", "compat"][random.usize(..2)], "-r"]).arg(&root),
        )
        .exits(0);
        // The cache may list files that are gone, or lack files that exist.
        tree.remove(&cached[random.usize(..4)]);
        if random.bool() {
            tree.write(&default, &files.leaf);
        }
        variables.iter().for_each(|(name, value)| _ = tree.env(name, value));
        let real =
            Ran::of(Command::new("chroot").arg(&root).arg(&loader).args(["--list", "/t/bin/program"]).envs(variables));
        compare(&real, &tree.run(&["why", LEAF, "--json", "--for", "/t/bin/program"]), round)
    };
    let rules: BTreeSet<String> = (0..150).map(round).collect();
    assert!(["cache", "default", "preload-file"].iter().all(|rule| rules.contains(*rule)), "{rules:?}");
}
