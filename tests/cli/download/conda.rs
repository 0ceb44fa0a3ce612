//! The ways in which mamba and conda differ from micromamba.

use std::fs;

use crate::support::{Ran, Sandbox};

pub const CONDA_BUILD: &str =
    "[[recipe.build]]\nname = 'site'\nfrom = 'conda'\nversions = ['12.4.1']\npackages = ['tool-kit']\n";

fn lock_with(client: &str, script: &str) -> (Sandbox, Ran) {
    let sandbox = Sandbox::new();
    sandbox.recipe("cuda", "bin/nvcc", CONDA_BUILD);
    sandbox.write("own/tool-kit-1-0.conda", "cached");
    sandbox.tool(client, script);
    let ran = Ran::of(&mut sandbox.isolated("lock", "--cuda 12.4.1 --from conda"));
    (sandbox, ran)
}

#[test]
fn a_client_failure_shows_the_cause_and_not_the_link_to_the_bug_tracker() {
    let advice = "    If you run into this error repeatedly, your package cache may be corrupted.\n    \n    \
                  If you still are having issues, please report the error on the issue tracker:\n    https://bugs.invalid";
    let untrusted = format!(
        "warning  libmamba Retrying in 2 seconds\ncritical libmamba Multiple errors occurred:\n    \
         Download error (60) SSL peer certificate or SSH remote key was not OK\n    Subdir noarch not loaded!\n{advice}"
    );
    let logged = serde_json::json!({"log_history": [{"level": "error", "message": format!("status 404\n{advice}")}]});
    for (stdout, stderr, cause) in [
        (
            "",
            untrusted.as_str(),
            "1: Download error (60) SSL peer certificate or SSH remote key was not OK \
             Subdir noarch not loaded!; SSL_CERT_FILE",
        ),
        (
            r#"{"solver_problems": ["unsupported request"]}"#,
            "critical libmamba Could not solve for environment specs",
            "cannot be solved: Could not solve for environment specs; unsupported request",
        ),
        (
            "Could not solve for environment specs\nno x\n{\n}",
            "",
            "cannot be solved: Could not solve for environment specs no x",
        ),
        (&logged.to_string(), "", "1: status 404\n"),
        (r#"{"errors": [{"message": "HTTP 404 File not found"}]}"#, "", "1: HTTP 404 File not found"),
    ] {
        let (_sandbox, ran) = lock_with("mamba", &format!("printf %s '{stdout}'; printf %s '{stderr}' >&2; exit 1"));
        let ran = ran.exits(3).stderr_has(cause);
        assert!(!ran.stderr.contains("bugs.invalid"), "{}", ran.stderr);
    }
}

#[test]
fn the_settings_of_mamba_1_come_from_the_conda_beside_it() {
    let (sandbox, ran) = lock_with("mamba", "[ $1 = config ] || cat \"$CONDA_SSL_VERIFY\" >&2; exit 1");
    assert!(!ran.exits(3).stderr.contains("CERTIFICATE"));
    sandbox.tool("conda", r#"[ $2 = --show ] && echo '{"ssl_verify": true}'"#);
    let ca = sandbox.write("ca.pem", super::trust::pem("site"));
    Ran::of(sandbox.isolated("lock", "--cuda 12.4.1 --from conda").env("SSL_CERT_FILE", ca))
        .exits(3)
        .stderr_has("CERTIFICATE");
}

#[test]
fn mamba_keeps_its_root_prefix_and_with_it_the_sites_settings() {
    let script = "echo \"root ${MAMBA_ROOT_PREFIX:-of its own}\" >&2; exit 1";
    lock_with("mamba", script).1.exits(3).stderr_has("root of its own");
    lock_with("micromamba", script).1.exits(3).stderr_has("root /");
}

#[test]
fn the_temporary_prefix_is_named_so_that_mamba_does_not_register_it() {
    lock_with("micromamba", "echo \"prefix ${5##*/}\" >&2; exit 1").1.exits(3).stderr_has("prefix placehold_pl");
}

#[test]
fn a_package_in_the_users_own_cache_is_copied_from_there() {
    let link = r#""actions": {"LINK": [{"name": "tool-kit", "version": "1", "build_string": "0"}, {"name": "micromamba", "version": "2", "build_string": "0"}]}"#;
    let script = format!("echo cached > own/micromamba-2-0.conda; echo '{{\"pkgs_dirs\": [\"own\"], {link}}}'");
    let (sandbox, ran) = lock_with("conda", &script);
    ran.exits(0);
    assert!(fs::read_to_string(sandbox.path("gpuenv.lock")).unwrap().contains("tool-kit-1-0.conda"));
    assert!(sandbox.path("own/tool-kit-1-0.conda").exists());
}
