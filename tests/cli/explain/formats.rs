//! `explain` reads archives, UTF-16 and JSON. Input that it cannot read is never reported as a log without errors.

use std::io::Cursor;
use std::os::unix::fs::symlink;

use zip::write::{SimpleFileOptions, ZipWriter};

use super::*;

const SHM: &str = "NCCL WARN Call to posix_fallocate failed : No space left on device";

fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    // Write it as a stream, like a server does: each file's size follows its content.
    let mut archive = ZipWriter::new_stream(Cursor::new(Vec::new()));
    for (name, content) in files {
        archive.start_file(*name, SimpleFileOptions::default()).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner().into_inner()
}

fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, *content).unwrap();
    }
    archive.into_inner().unwrap()
}

fn noise() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(15);
    (0..9000).map(|_| random.u8(..)).collect()
}

#[test]
fn each_file_in_an_archive_is_a_log() {
    let log = gzip(format!("starting\n{MEMLOCK}\n"));
    let files = [("a.log", &b"fine\n"[..]), ("core", b"\x7fELF"), ("job/2_Run.txt.gz", &log)];
    for archive in [zip(&files), tar(&files), gzip(tar(&files))] {
        let ran = explain(&archive, &["--json"]).exits(1).stdout_has("job.log/job/2_Run.txt.gz:2: NCCL WARN");
        assert_eq!(ran.stdout_has("job.log/core is a program").ids("fail"), ["rdma.memlock"]);
    }
}

#[test]
fn utf_16_is_read_with_or_without_a_byte_order_mark() {
    for mark in ["\u{feff}", ""] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let wide = |log: &str| format!("{mark}go\r\n{log}\r\n").encode_utf16().flat_map(order).collect::<Vec<_>>();
            explain(wide(MEMLOCK), &[]).exits(1).stdout_has("job.log:2: NCCL WARN");
            explain(wide("KeyError: 'é'"), &[]).stdout_has("job.log:2: KeyError: 'é'");
        }
    }
}

#[test]
fn a_binary_file_is_refused_with_the_next_step() {
    let archive = zip(&[("a.log", MEMLOCK.as_bytes())]);
    for (content, reason) in [
        ([b"\x7fELF", MEMLOCK.as_bytes()].concat(), "gdb"),
        (noise(), "strings FILE"),
        (gzip(noise()), "strings FILE"),
        (b"\0\0\0\x01\0\0\0a\0\0\0b\0\0\0c\0\0\0d".to_vec(), "binary data"),
        (tar(&[("a.7z", b"7z\xbc\xaf\x27\x1c")]), "job.log/a.7z is a 7-Zip archive"),
        (archive[..archive.len() / 2].to_vec(), "not read to its end"),
        (gzip(MEMLOCK)[..11].to_vec(), "not read to its end"),
        (gzip(&archive), "a file of its own"),
        ((0..9).fold(noise(), |inner, _| gzip(inner)), "unpack it first"),
    ] {
        explain(content, &[]).exits(2).stderr_has(reason);
    }
}

#[test]
fn a_log_with_a_damaged_start_is_still_searched() {
    for start in [noise(), vec![0; 4090], vec![0; 9000]] {
        explain([&start[..], b"\n", MEMLOCK.as_bytes()].concat(), &[]).exits(1).stdout_has("rdma.memlock");
    }
    explain([&[0; 4090][..], b"step 1\nstep 2\n"].concat(), &["--strict"]).exits(0);
}

#[test]
fn strict_passes_only_a_log_that_was_examined_in_full() {
    explain("step 1\n", &["--strict"]).exits(0);
    explain("", &["--strict"]).exits(1);
    let partly = tar(&[("a.log", b"step 1\n"), ("b.pt", &noise())]);
    explain(&partly, &[]).exits(0).stdout_has("in the part that could be read");
    explain(&partly, &["--strict"]).exits(1);
}

#[test]
fn the_first_cause_in_a_line_of_json_keeps_its_line_host_and_count() {
    for (earlier, later, id) in [(MEMLOCK, SHM, "rdma.memlock"), (SHM, MEMLOCK, "os.shm")] {
        let output = format!("{}{earlier}\n{later}\n", "step \"1\", fine\n".repeat(20_000));
        let result = json!({ "rc": 1, "stderr": output, "stderr_lines": output.lines().collect::<Vec<_>>() });
        let ran = explain(format!("TASK [train]\nfatal: [gpu7]: FAILED! => {result}\n"), &["--json"]).exits(1);
        assert_eq!(ran.ids("fail"), [id]);
        let details = &first(&ran)["details"];
        assert_eq!(json!([details["line"], details["hosts"], details["count"]]), json!([2, ["gpu7"], 1]));
    }
}

#[test]
fn an_unknown_error_in_json_is_shown() {
    explain(r#"{"log":"step 1\nKeyError: \"loss\"\n","stream":"stderr"}"#, &[])
        .stdout_has("job.log:1: KeyError: \"loss\"\n");
    explain(r#"{"level":"error","msg":"no luck"}"#, &[]).stdout_has("job.log:1: no luck (level: error)");
}

#[test]
fn an_unreadable_log_is_not_treated_as_a_mistyped_id() {
    let sandbox = Sandbox::new();
    for name in ["job.log", "driver.stub"] {
        symlink(name, sandbox.path(name)).unwrap();
    }
    sandbox.run(&["explain", "job.log"]).exits(2).stderr_has("job.log").stderr_has("levels of symbolic links");
    sandbox.run(&["explain", "driver.stub"]).exits(0).stdout_has("How it is detected");
}

#[test]
fn unreadable_site_signatures_are_an_error() {
    let sandbox = Sandbox::new();
    sandbox.write("job.log", "step 1\n");
    fs::create_dir_all(sandbox.path("site/matrix")).unwrap();
    symlink("signatures", sandbox.path("site/matrix/signatures")).unwrap();
    sandbox.run(&["explain", "job.log"]).exits(2).stderr_has("site/matrix/signatures");
}
