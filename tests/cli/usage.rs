//! Behaviour that all commands share: usage errors, unusual environments and failed output.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::tree::{H100, Tree};
use crate::support::{Ran, Sandbox};

#[test]
fn a_usage_error_is_printed_in_the_format_that_was_asked_for() {
    let doctor = |format| Sandbox::new().run(&["doctor", "--format", format, "--no-such-flag"]);
    doctor("text").exits(2).matches_snapshot("usage-unknown-flag");
    doctor("nagios").exits(3).matches_snapshot("usage-unknown-flag-nagios");
    Sandbox::new().run(&["doctor", "--json", "--no-such-flag"]).exits(2).matches_snapshot("usage-unknown-flag-json");
}

#[test]
fn a_missing_command_prints_the_help_and_a_mistyped_command_gets_a_suggestion() {
    Sandbox::new().run(&[]).exits(2).stderr_has("Usage: gpuenv <COMMAND>");
    Sandbox::new().run(&["docter"]).exits(2).matches_snapshot("usage-mistyped-command");
}

const READ_ONLY: [&[&str]; 6] = [
    &["doctor"],
    &["snapshot"],
    &["check", "--cuda", "12"],
    &["matrix"],
    &["list"],
    &["plan", "--cuda", "12.2", "--gcc", "11", "--driver", "535", "--gpu", "a100"],
];

#[test]
fn commands_work_with_no_home_no_path_and_any_locale() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("file", "");
    for args in READ_ONLY {
        // Nothing can be made below a file, whoever runs the test.
        for variables in [
            vec![],
            vec![
                ("HOME", file.as_os_str()),
                ("LC_ALL", "de_DE.ISO-8859-1".as_ref()),
                ("ODD", OsStr::from_bytes(b"\xff")),
            ],
        ] {
            let ran = Ran::of(sandbox.command(args).env_clear().envs(variables));
            assert!(ran.code <= 1, "{args:?}: {ran:?}");
            assert!(!ran.stdout.is_empty(), "{args:?}: {ran:?}");
            assert!(ran.stderr.is_empty(), "{args:?}: {ran:?}");
        }
    }
    Ran::of(sandbox.command(&["install", "--cuda", "13"]).env_clear()).exits(2).stderr_has("set GPUENV_HOME");
}

#[test]
fn a_closed_pipe_is_not_an_error() {
    for args in READ_ONLY {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = Ran::of(Sandbox::new().command(args).stdout(writer));
        assert!(matches!(ran.code, 0 | 1), "{args:?}: {ran:?}");
        assert!(ran.stderr.is_empty(), "{args:?}: {ran:?}");
    }
}

#[test]
fn a_failed_write_to_stdout_is_an_error() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    Ran::of(Sandbox::new().command(&["matrix"]).stdout(full)).exits(3).stderr_has("could not write the output");
}

#[test]
fn a_file_beyond_the_size_limit_is_refused() {
    Sandbox::new().run(&["plan", "--manifest", "/dev/zero"]).exits(2).stderr_has("larger than the limit of 16 MiB");
}

#[test]
fn a_required_gpu_still_fails_when_its_cause_is_ignored() {
    let tree = Tree::new();
    tree.gpus(H100, 1);
    tree.run(&["doctor", "--ignore", "driver.missing"]).exits(0);
    let required = tree.run(&["doctor", "--ignore", "driver.missing", "--require", "gpu", "--json"]);
    assert_eq!(required.exits(1).ids("fail"), ["gpu.count"]);
}
