//! What `--for` accepts, and that snapshots carry what it needs.

use super::*;

/// PyTorch is healthy, `my-ext` is broken, and so is `other`.
fn with_broken_packages() -> Tree {
    let (tree, broken) = (with_torch(), Binary::module().calling("libc10.so", "_ZN3c105checkEi").build());
    let script = b"#!/opt/venv/bin/python3\nimport ext\n".to_vec();
    tree.wheel("My_Ext", "1.0", &["torch"], &[("ext/_C.so", broken.clone()), ("../../../bin/serve", script)]);
    tree.wheel("other", "1.0", &[], &[("other/_C.so", broken)]).wheel("pure", "1.0", &["my-ext"], &[]);
    tree.mode("/opt/venv/bin/serve", 0o755);
    tree
}

fn raised(ran: &Ran) -> Vec<String> {
    faults(ran).into_iter().map(|fault| format!("{} {}", fault.subject, fault.kind)).collect()
}

#[test]
fn a_named_package_fails_and_others_are_left_out() {
    let tree = with_broken_packages();
    for target in ["my-ext", " MY_EXT ", "ext", "serve", "/opt/venv/bin/serve", &format!("{SITE}/ext/")] {
        assert_eq!(raised(&tree.doctor_for(target).exits(1)), ["my-ext loader.version=fail"], "{target}");
    }
    assert_eq!(raised(&tree.doctor_for("pure")), ["my-ext loader.version=warn"]);
    tree.wheel("pure", "1.0", &["my-ext"], &[("pure/__init__.py", b"import ext.ops\n".to_vec())]);
    assert_eq!(raised(&tree.doctor_for("pure.cli")), ["my-ext loader.version=fail"]);
    assert_eq!(raised(&tree.doctor_for("torch").exits(0)), NOTHING);
    assert_eq!(
        raised(&tree.doctor_for(&format!("{SITE}/ext/_C.so"))),
        [format!("{SITE}/ext/_C.so loader.version=fail")]
    );
}

#[test]
fn an_environment_need_not_be_active() {
    let tree = with_broken_packages();
    assert_eq!(tree.remove("/proc/self/environ").raised(), NOTHING);
    let from_outside = tree.path("/opt/venv");
    tree.link("/project/.venv", "/opt/venv");
    for target in ["/opt/venv", "opt/venv/", "/opt/venv/bin/python3", SITE, "/project", from_outside.to_str().unwrap()]
    {
        let expected = ["my-ext loader.version=warn", "other loader.version=warn"];
        assert_eq!(raised(&tree.doctor_for(target).exits(0)), expected, "{target}");
    }
}

#[test]
fn a_script_fails_by_what_it_imports_and_sees_the_packages_beside_it() {
    let tree = with_broken_packages();
    tree.write("/work/train.py", "import torch\nimport mine.ops\n").write("/work/mine/__init__.py", "");
    tree.write("/work/mine/ops.so", Binary::module().needing("libgone.so.1").build());
    let expected = ["mine loader.not-found=fail", "my-ext loader.version=warn", "other loader.version=warn"];
    assert_eq!(raised(&tree.doctor_for("/work/train.py")), expected);
    assert_eq!(raised(&tree.doctor_for("/work/mine")), expected[..1]);
}

#[test]
fn a_program_is_judged_without_the_active_python() {
    let tree = with_broken_packages();
    tree.uninstall("nvidia-nccl-cu13", "2.28.9")
        .write("/usr/bin/job", Binary::program().build())
        .mode("/usr/bin/job", 0o755);
    assert_eq!(raised(&tree.doctor_for("job")), NOTHING);
    tree.run(&["doctor", "--for", "job"]).stdout_has("Target    job in /usr/bin\n");
}

#[test]
fn a_target_that_cannot_be_judged_is_an_error() {
    let tree = with_broken_packages();
    tree.executable("/start.sh");
    for (target, message) in [
        ("/nowhere/job", "/nowhere/job does not exist"),
        ("torhc", "did you mean torch?"),
        ("", "is not a file, a package of the active Python, or a program on PATH"),
        ("/start.sh", "is not a program, a library or a Python script"),
        ("/etc", "is a directory, but not a Python environment or a package"),
    ] {
        tree.run(&["doctor", "--for", target]).exits(2).stderr_has(message);
    }
}

#[test]
fn a_snapshot_gives_the_same_findings_also_when_redacted() {
    let tree = with_broken_packages();
    cudnn(&tree, "nvidia-cudnn-cu12", "9.10.2.21");
    tree.wheel("sesame", "1.0", &[], &[("sesame/_C.so", extension().with_code(1, "sm_80").build())]);
    let kinds = |ran: &Ran| faults(ran).into_iter().map(|fault| fault.kind).collect::<Vec<_>>();
    let of_snapshot = |taking: &[&str], judging: &[&str]| {
        tree.sandbox.write("node.json", tree.run(&[&["snapshot"], taking].concat()).exits(0).stdout);
        tree.sandbox.run(&[&["doctor", "--json", "--snapshot", "node.json"], judging].concat())
    };
    assert_eq!(kinds(&tree.doctor()).len(), 4);
    assert_eq!(of_snapshot(&[], &[]).json()["findings"], tree.doctor().json()["findings"]);
    let redacted = of_snapshot(&["--redact"], &[]);
    assert_eq!(kinds(&redacted), kinds(&tree.doctor()));
    let text = std::fs::read_to_string(tree.sandbox.path("node.json")).unwrap();
    assert!(!text.contains("sesame") && !text.contains("checkEi"), "{text}");
    assert!(raised(&of_snapshot(&[], &["--for", "ext"])).contains(&"my-ext loader.version=fail".into()));
    assert_eq!(kinds(&of_snapshot(&[], &["--for", "/opt/venv"])).len(), 4);

    tree.write("/job", Binary::program().needing("libgone.so.1").build());
    of_snapshot(&[], &["--for", "/job"]).exits(2).stdout_has("gpuenv snapshot --for /job");
    for judging in [&[][..], &["--for", "/job"]] {
        assert_eq!(raised(&of_snapshot(&["--for", "/job"], judging)), ["/job loader.not-found=fail"]);
    }
}
