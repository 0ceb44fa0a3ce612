//! With any pip from version 9 on, gpuenv fetches the wheel that suits the target.

use std::fs;
use std::io::Write;

use serde_json::Value;
use zip::write::SimpleFileOptions;

use super::clients::{WHEEL_BUILD, wheel};
use super::real;
use crate::support::{Ran, Sandbox};

/// A script that imitates pip 9 and 20.0. It has no `index`, keeps only the last `--platform`, logs skipped links, and
/// saves a wheel before rejecting its Requires-Python. It finds such a wheel only if the link omits that requirement.
const OLD_PIP: &str = r#"
[ "$1" = download ] || { echo "ERROR: unknown command \"$1\"" >&2; exit 1; }
while [ $# -gt 0 ]; do
    case $1 in
    --progress-bar*|--ignore-requires-python) echo "no such option: ${1%=*}" >&2; exit 2;;
    --platform=*) platform=${1#*=};;
    --platform) platform=$2;;
    --find-links) page=$2;;
    --dest) dest=$2;;
    --log) log=$2;;
    tool-kit*) wanted=$1;;
    esac
    shift
done
for file in index/*.whl; do
    echo "  Skipping link file://$PWD/$file (from index) (requires-python:>=3.12); it is not compatible" >> "$log"
    case $wanted:$file in tool-kit==12.4.1:*-12.4.1-*[-.]$platform.*) grep -q "${file#*/}" "$page" && found=$file;; esac
done
[ "$found" ] || { echo "No matching distribution found for $wanted" >&2; exit 1; }
cp "$found" "$dest" && echo "  Saved $dest/${found#*/}" >> "$log"
echo "tool-kit requires Python '>=3.12' but the running Python is 3.6.15" >&2; exit 1
"#;

/// The oldest glibc for which each wheel is the best choice, and its platform tag. `CPU` stands for the architecture.
const TAGS: [(&str, &str); 7] = [
    ("2.12", "manylinux1_CPU"),
    ("2.17", "manylinux2014_CPU.manylinux_2_17_CPU"),
    ("2.18", "manylinux_2_18_CPU"),
    ("2.26", "manylinux_2_25_CPU"),
    ("2.27", "manylinux_2_27_CPU.manylinux_2_28_CPU"),
    ("2.31", "manylinux_2_31_CPU"),
    ("2.4", "any"),
];

fn file(tag: &str, cpu: &str) -> String {
    format!("tool_kit-12.4.1-py3-none-{}.whl", tag.replace("CPU", cpu))
}

/// An index in the directory `index`, whose wheels want a Python that the old pips do not run on.
fn with_index() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.recipe("cuda", "bin/nvcc", WHEEL_BUILD);
    let wheel = wheel(|wheel| {
        let metadata = "Metadata-Version: 2.4\nName: tool-kit\nVersion: 12.4.1\nRequires-Python: >=3.12\n";
        for (name, text) in [("METADATA", metadata), ("WHEEL", "Wheel-Version: 1.0\n")] {
            wheel.start_file(format!("tool_kit-12.4.1.dist-info/{name}"), SimpleFileOptions::default()).unwrap();
            wheel.write_all(text.as_bytes()).unwrap();
        }
    });
    let mut page = String::new();
    let files = TAGS.iter().flat_map(|(_, tag)| ["x86_64", "aarch64"].map(|cpu| file(tag, cpu)));
    for file in files.chain(["tool_kit-12.5.0-py3-none-any.whl".to_owned()]) {
        sandbox.write(&format!("index/{file}"), &wheel);
        page += &format!("<a href=\"../{file}\" data-requires-python=\"&gt;=3.12\">{file}</a>\n");
    }
    sandbox.write("index/tool-kit/index.html", page);
    sandbox.write("node.json", sandbox.run(&["snapshot"]).exits(0).stdout);
    sandbox
}

fn lock(sandbox: &Sandbox, cpu: &str, glibc: &str, more: &str) -> Ran {
    let mut node: Value = serde_json::from_slice(&fs::read(sandbox.path("node.json")).unwrap()).unwrap();
    (node["node"]["os"]["arch"], node["software"]["glibc"]) = (cpu.into(), glibc.into());
    sandbox.write("node.json", node.to_string());
    let _ = fs::remove_file(sandbox.path("gpuenv.lock"));
    let mut lock = sandbox.isolated("lock", &format!("--cuda 12.4.1 --from pip --snapshot node.json {more}"));
    lock.env("PIP_CONFIG_FILE", "/dev/null");
    Ran::of(lock.env("PIP_INDEX_URL", format!("file://{}", sandbox.path("index").display())))
}

#[track_caller]
fn assert_locks_wheel(sandbox: &Sandbox, cpu: &str, (glibc, tag): (&str, &str), more: &str) {
    lock(sandbox, cpu, glibc, more).exits(0);
    let lock = fs::read_to_string(sandbox.path("gpuenv.lock")).unwrap();
    assert!(lock.contains(&file(tag, cpu)), "{cpu}, glibc {glibc}: {lock}");
}

#[track_caller]
fn assert_missing_wheel_is_reported(sandbox: &Sandbox) {
    fs::remove_file(sandbox.path(&format!("index/{}", file("any", "")))).unwrap();
    let page = fs::read_to_string(sandbox.path("index/tool-kit/index.html")).unwrap();
    sandbox.write("index/tool-kit/index.html", page.replace(&file("any", ""), "gone"));
    lock(sandbox, "ppc64le", "2.28", "").exits(3).stderr_has("tool-kit==12.4.1: pip's index lacks it for this machine");
}

#[test]
fn a_pip_that_takes_one_platform_fetches_the_best_wheel_for_the_target() {
    let sandbox = with_index();
    sandbox.tool("pip", OLD_PIP);
    for (wheel, cpu) in TAGS.into_iter().zip(["x86_64", "aarch64"].into_iter().cycle()) {
        assert_locks_wheel(&sandbox, cpu, wheel, "");
    }
    sandbox.fetch("--cuda 12.4.1 --from pip --upgrade").exits(0);
    assert_eq!(sandbox.nvcc("default"), "wheel");
    assert_missing_wheel_is_reported(&sandbox);
}

#[test]
fn a_directory_of_wheels_gives_the_same_choice() {
    let sandbox = with_index();
    for wheel in TAGS {
        assert_locks_wheel(&sandbox, "x86_64", wheel, "--mirror index");
    }
}

#[test]
fn an_old_pip_that_cannot_reach_its_index_or_fetch_says_why() {
    let sandbox = with_index();
    let failing = |line: &str, text: &str| {
        sandbox.tool("pip", &OLD_PIP.replace(line, &format!("echo '{text}' >&2; exit 1; {line}")));
        sandbox.fetch("--cuda 12.4.1 --from pip").exits(3)
    };
    failing("for file in", "Retrying (Retry(total=0)) after connection broken")
        .stderr_has("pip cannot reach its index");
    failing("for file in", "Retrying: [SSL: CERTIFICATE_VERIFY_FAILED]").stderr_has("certificate is not trusted");
    failing("cp ", "HTTP error 403 while getting it").stderr_has("HTTP error 403").stderr_has("its log is");
    sandbox.assert_nothing_installed();
}

#[test]
fn a_current_pip_starts_once_to_list_and_once_to_fetch_whatever_its_python() {
    let sandbox = with_index();
    let fetch = format!("while [ \"$1\" != --dest ]; do shift; done; cp index/{} \"$2\"", file("any", ""));
    let check = "case $* in *--ignore-requires-python*) ;; *) exit 1;; esac";
    sandbox.tool("pip", &format!("echo $1 >> asked; {check}; [ $1 = index ] && exit; {fetch}"));
    sandbox.fetch("--cuda 12.4.1 --from pip").exits(0);
    assert_eq!(fs::read_to_string(sandbox.path("asked")).unwrap(), "index\ndownload\n");
}

#[test]
#[ignore = "needs pip and micromamba with their indexes"]
fn real_old_pips_fetch_the_best_wheel_for_the_target() {
    for version in ["9.0.3", "20.0.2", "20.3.4", "21.3.1"] {
        let sandbox = with_index();
        sandbox.tool("pip", &real::pip(version));
        assert_locks_wheel(&sandbox, "x86_64", TAGS[3], "");
        assert_locks_wheel(&sandbox, "aarch64", TAGS[1], "");
        assert_missing_wheel_is_reported(&sandbox);
    }
}
