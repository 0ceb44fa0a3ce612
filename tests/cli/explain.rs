//! `gpuenv explain` on job logs and finding ids.

mod formats;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;

use flate2::write::GzEncoder;
use regex::Regex;
use serde_json::{Value, json};

use crate::support::tree::{H100, Tree};
use crate::support::{Ran, Sandbox, repository};

const MEMLOCK: &str = "NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory";
const TIMEOUT: &str = "NCCL WARN NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129";

fn explain(log: impl AsRef<[u8]>, flags: &[&str]) -> Ran {
    let sandbox = Sandbox::new();
    sandbox.write("job.log", log);
    sandbox.run(&[&["explain", "job.log"], flags].concat())
}

fn first(ran: &Ran) -> Value {
    ran.json()["findings"][0].clone()
}

fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(content.as_ref()).unwrap();
    packer.finish().unwrap()
}

#[test]
fn the_cause_comes_with_its_line_ranks_hosts_and_fix() {
    let log = format!(
        "0: gpu1:5:6 [0] NCCL INFO NET/Plugin: Could not find: libnccl-net.so\n\
         0: gpu1:5:6 [0] {TIMEOUT}\n\n\
         8: gpu2:5:6 [0] {MEMLOCK}\n9: gpu2:7:8 [1] {MEMLOCK}\n17: gpu3:7:8 [1] {MEMLOCK}\n\
         8: RuntimeError: CUDA error: unknown error\n"
    );
    explain(&log, &[]).exits(1).matches_snapshot("explain-memlock");
    explain(&log, &["--json"]).exits(1).matches_snapshot("explain-memlock-json");
}

#[test]
fn with_two_causes_only_the_earlier_is_a_failure() {
    let shm = "NCCL WARN Call to posix_fallocate failed : No space left on device";
    assert_eq!(explain(format!("{shm}\n{MEMLOCK}\n"), &["--json"]).ids("fail"), ["os.shm"]);
    assert_eq!(explain(format!("{MEMLOCK}\n{shm}\n"), &["--json"]).ids("fail"), ["rdma.memlock"]);
}

#[test]
fn a_silent_fault_warns_and_fails_only_under_strict() {
    let log = "Hello from rank 0 of 1\nHello from rank 0 of 1\n";
    assert_eq!(explain(log, &["--json"]).exits(0).ids("warn"), ["mpi.mixed"]);
    explain(log, &["--strict"]).exits(1);
}

#[test]
fn an_unknown_log_is_never_ok_and_shows_its_first_error() {
    let log = "gpu1:5:6 [0] NCCL INFO NET/Plugin: Failed to find ncclNetPlugin_v9 symbol.\n0 errors so far\nKeyError: 'loss'\nAborted\n";
    let ran = explain(log, &["--json"]).exits(0);
    assert_eq!((&ran.json()["status"], &first(&ran)["id"]), (&json!("skip"), &json!("log.unknown")));
    explain(log, &[]).exits(0).matches_snapshot("explain-unknown-log");
    explain("", &[]).exits(0).stdout_has("the log is empty");
}

#[test]
fn damaged_text_and_huge_lines_hide_nothing() {
    let mut log = b"\xef\xbb\xbf\xff\xfe\0junk\r\n 10%\r 20%\r".to_vec();
    log.extend(format!("{}{MEMLOCK} \x1b]0;title\x07{}", "x".repeat(300_000), "y".repeat(9000)).bytes());
    let ran = explain(&log, &["--json"]).exits(1);
    assert_eq!((&first(&ran)["id"], &first(&ran)["details"]["line"]), (&json!("rdma.memlock"), &json!(2)));
    let text = explain(&log, &[]).stdout_has(MEMLOCK).stdout;
    assert!(text.len() < 2000, "{text}");
    assert!(!text.contains(['\x1b', '\x07']), "{text}");
}

#[test]
fn compressed_logs_are_read_and_a_truncated_one_is_reported() {
    let two_members = [gzip("starting\n"), gzip(MEMLOCK)].concat();
    assert_eq!(explain(two_members, &["--json"]).ids("fail"), ["rdma.memlock"]);
    assert_eq!(explain(zstd::encode_all(MEMLOCK.as_bytes(), 1).unwrap(), &["--json"]).ids("fail"), ["rdma.memlock"]);
    let whole = gzip(format!("{MEMLOCK}\n{}", (0..30_000).map(|step| format!("{step}\n")).collect::<String>()));
    let cut = explain(&whole[..whole.len() - 100], &["--json"]);
    assert_eq!((cut.ids("fail"), cut.ids("skip")), (vec!["rdma.memlock".into()], vec!["log.unreadable".into()]));
}

#[test]
fn several_files_and_standard_input_are_one_job() {
    let sandbox = Sandbox::new();
    sandbox.write("0.log", format!("NCCL version 2.21.5+cuda12.4\n{TIMEOUT}\n"));
    let second = sandbox.write("1.log", format!("NCCL version 2.22.3+cuda12.4\n{MEMLOCK}\n"));
    let piped = |args| Ran::of(sandbox.command(args).stdin(File::open(&second).unwrap()));
    let ran = piped(&["explain", "0.log", "-", "--json"]);
    assert_eq!((ran.ids("fail"), ran.ids("warn")), (vec!["rdma.memlock".into()], vec!["nccl.mixed".into()]));
    piped(&["explain"]).exits(1).stdout_has("stdin:2:");
}

#[test]
fn a_wrong_argument_names_the_next_step() {
    let sandbox = Sandbox::new();
    sandbox.write("logs/a.log", "");
    sandbox.run(&["explain", "driver.stubb"]).exits(2).stderr_has("did you mean `driver.stub`");
    sandbox.run(&["explain", "logs"]).exits(2).stderr_has("logs is a directory");
    sandbox.run(&["explain", "logs/a.log", "logs/b.log"]).exits(2).stderr_has("logs/b.log");
}

#[test]
fn a_site_adds_and_replaces_signatures() {
    let sandbox = Sandbox::new();
    let overlay = |name: &str, rest: &str| {
        let head =
            "format = 1\n[[signature]]\ncite = 'our wiki'\nfinding = 'site.scratch'\nsummary = '{value} is gone'";
        sandbox.write("site/matrix/signatures/site.toml", format!("{head}\nname = '{name}'\n{rest}"));
        sandbox.run(&["explain", "job.log"])
    };
    sandbox.write("job.log", "ls: /scratch: Stale file handle\nNo CUDA GPUs are available\n");
    let stale = "role = 'cause'\nanchors = ['stale file handle']";
    overlay("stale", &format!("{stale}\npatterns = ['(?<value>/\\w+): Stale']"))
        .exits(1)
        .stdout_has("/scratch is gone");
    overlay("no-gpu-visible", "role = 'harmless'\nanchors = ['No CUDA GPUs']").exits(0);
    overlay("stale", &format!("{stale}\npatterns = ['(']"))
        .exits(2)
        .stderr_has("site.toml: signature `stale` has a bad pattern");
    overlay("stale", &format!("{stale}\nwith = ['nothing']")).exits(2).stderr_has("refers to `nothing`");
    overlay("stale", "role = 'cause'\nanchors = ['--']").exits(2).stderr_has("needs `anchors`");
}

#[test]
fn the_here_flag_checks_the_suspected_cause_against_the_node() {
    let here = |log: &str, tree: &Tree| {
        first(&explain(log, &["--json", "--here", "--root", tree.path("/").to_str().unwrap()]))
    };
    let outcome = |finding: Value| (finding["id"].clone(), finding["details"]["here"].clone());
    let tree = Tree::with_gpus(H100, 1, "550.90.07");
    let no_gpu = "RuntimeError: No CUDA GPUs are available";
    assert_eq!(outcome(here(no_gpu, &tree)), (json!("gpu.hidden"), json!("not-seen")));
    assert_eq!(outcome(here("mpirun has detected an attempt to run as root", &tree)).1, "not-checked");
    tree.env("CUDA_VISIBLE_DEVICES", "");
    assert_eq!(outcome(here(no_gpu, &tree)), (json!("gpu.hidden"), json!("confirmed")));
    let refined = here("CUDA error: invalid device ordinal", &tree);
    assert_eq!(refined["details"]["guess"], "program.gpu-choice");
    assert_eq!(outcome(refined), (json!("gpu.hidden"), json!("refined")));
}

#[test]
fn an_id_prints_its_page() {
    Sandbox::new().run(&["explain", "Driver.Stub"]).exits(0).matches_snapshot("explain-finding-id");
}

#[test]
fn the_findings_manual_is_current() {
    let printed = Sandbox::new().run(&["explain", "--list", "--markdown"]).exits(0).stdout;
    let is_current = printed == fs::read_to_string(repository("docs/findings.md")).unwrap();
    assert!(is_current, "run `cargo run -- explain --list --markdown > docs/findings.md`");
}

/// What `pattern` captures in the files under `dir`, leaving out unit tests.
fn captured(dir: &str, pattern: &str) -> BTreeSet<String> {
    let pattern = Regex::new(pattern).unwrap();
    let files = walkdir::WalkDir::new(repository(dir)).into_iter().map(Result::unwrap);
    let texts =
        files.filter(|file| file.file_name() != "tests.rs").filter_map(|file| fs::read_to_string(file.path()).ok());
    let found = |text: String| {
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        pattern.captures_iter(code).map(|found| found[1].to_owned()).collect::<Vec<_>>()
    };
    texts.flat_map(found).collect()
}

#[test]
fn every_finding_id_has_a_page() {
    let list = Sandbox::new().run(&["explain", "--list", "--json"]).json();
    let pages: BTreeSet<&str> =
        list["pages"].as_array().unwrap().iter().map(|page| page["id"].as_str().unwrap()).collect();
    let id = r#""([a-z]+\.[a-z][a-z0-9-]*)""#;
    let mut ids = captured("matrix", &format!("(?m)^finding = {id}"));
    let alternatives = captured("matrix/signatures", r"(?m)^or = \[([^\]]*)");
    ids.extend(alternatives.iter().flat_map(|list| list.split('"').skip(1).step_by(2)).map(str::to_owned));
    // An id of a new family is known by the call that it stands in; any other literal, by its family.
    ids.extend(captured("src", &format!(r"Status::\w+,\s*{id}")));
    let families: BTreeSet<&str> = pages.iter().filter_map(|page| page.split('.').next()).collect();
    let file_endings = ["c", "cu", "h", "json", "lock", "log", "pc", "sh", "so", "toml", "txt", "ko"];
    ids.extend(captured("src", id).into_iter().filter(|literal| {
        literal.split_once('.').is_some_and(|(family, end)| families.contains(family) && !file_endings.contains(&end))
    }));
    assert!(ids.len() > 80, "{ids:?}");
    ids.retain(|id| !pages.contains(id.as_str()));
    assert!(ids.is_empty(), "add pages under matrix/findings/ for {ids:?}");
}
