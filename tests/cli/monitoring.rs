//! The Nagios and Prometheus formats, `--output`, and the examples in `contrib`.

pub mod namespace;
mod slurm;

use std::fs;
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};

use crate::support::tree::{H100, Tree};
use crate::support::{Ran, repository};

const DRIVER: &str = "550.90.07";
const FAULT: &str = "driver.device-nodes";

fn healthy_node() -> Tree {
    Tree::with_gpus(H100, 2, DRIVER)
}

fn broken_node() -> Tree {
    let node = healthy_node();
    node.remove("/dev/nvidiactl");
    node
}

#[test]
fn nagios_has_its_own_exit_codes() {
    let nagios = |node: &Tree, more: &[&str]| node.run(&[&["doctor", "--format", "nagios"], more].concat());
    nagios(&healthy_node(), &[]).exits(0).stdout_has("GPUENV OK - ").stdout_has(" | fail=0;;;0 warn=0;;;0 ");
    nagios(&Tree::new(), &[]).exits(1).stdout_has("GPUENV WARNING - gpu.none: ");
    nagios(&Tree::new(), &["--strict"]).exits(2).stdout_has("GPUENV CRITICAL - gpu.none: ");
    nagios(&broken_node(), &[]).exits(2).stdout_has(&format!("GPUENV CRITICAL - {FAULT}: "));
    nagios(&broken_node(), &["--ignore", FAULT]).exits(0);
    nagios(&Tree::new(), &["--require", "speed"]).exits(3).stdout_has("GPUENV UNKNOWN - ");
}

#[test]
fn output_replaces_the_file_atomically() {
    let node = broken_node();
    let write = |file| node.run(&["doctor", "--format", "prometheus", "--output", file]);
    let file = node.sandbox.write("textfiles/gpuenv.prom", "old");
    let mut reader = fs::File::open(&file).unwrap();
    assert_eq!(write("textfiles/gpuenv.prom").exits(1).stdout, "");
    let mut seen = String::new();
    reader.read_to_string(&mut seen).unwrap();
    assert_eq!(seen, "old");
    assert!(fs::read_to_string(&file).unwrap().contains("gpuenv_status{kind=\"doctor\",status=\"fail\"} 1\n"));
    assert!(!fs::read_to_string(&file).unwrap().contains("host.found"));
    assert_eq!(fs::read_dir(file.parent().unwrap()).unwrap().count(), 1);

    write("new.prom").exits(1);
    assert_eq!(fs::metadata(node.sandbox.path("new.prom")).unwrap().permissions().mode() & 0o777, 0o644);
    write("nowhere/gpuenv.prom").exits(3).stderr_has("could not write nowhere/gpuenv.prom");
}

#[test]
fn output_writes_to_a_named_pipe_without_replacing_it() {
    let node = Tree::new();
    let pipe = node.sandbox.path("pipe");
    Ran::of(node.sandbox.program("mkfifo").arg(&pipe)).exits(0);
    let _reader = fs::File::options().read(true).write(true).open(&pipe).unwrap();
    node.run(&["doctor", "--output", "pipe"]).exits(0);
    assert!(fs::metadata(pipe).unwrap().file_type().is_fifo());
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics_and_the_alerts() {
    let node = broken_node();
    node.env("CUDA_HOME", "/opt/\"odd\\\nname");
    node.run(&["doctor", "--format", "prometheus", "--output", "doctor.prom"]).exits(1);
    node.sandbox.run(&["verify", "gpu", "--format", "prometheus", "--output", "verify.prom"]);
    for file in ["doctor.prom", "verify.prom"] {
        let metrics = fs::File::open(node.sandbox.path(file)).unwrap();
        Ran::of(node.sandbox.program("promtool").args(["check", "metrics"]).stdin(metrics)).exits(0);
    }
    Ran::of(node.sandbox.program("promtool").args(["check", "rules"]).arg(repository("contrib/prometheus/alerts.yml")))
        .exits(0);
}

#[test]
fn the_nhc_and_kubernetes_examples_pass_a_healthy_node_and_fail_one_without_gpus() {
    let words_after = |file: &str, marker: &str| -> Vec<String> {
        let text = fs::read_to_string(repository(file)).unwrap();
        let line = text.split_once(marker).unwrap().1.lines().next().unwrap();
        line.split([' ', ',', ']']).filter(|word| !word.is_empty()).map(str::to_owned).collect()
    };
    let nhc = words_after("contrib/nhc/gpuenv.conf", "/bin/gpuenv ");
    for command in [nhc, words_after("contrib/kubernetes/init-container.yaml", "[gpuenv, ")] {
        let command: Vec<&str> = command.iter().map(String::as_str).collect();
        Tree::with_gpus(H100, 8, DRIVER).run(&command).exits(0);
        Tree::new().run(&command).exits(1);
    }
}
