//! `GPUENV_LOG` shows what an install fetches, reuses and runs. It hides secrets, and leaves standard output alone.

use std::process::Command;

use super::rig::toolkit;
use super::server::{Reply, Server};
use crate::support::{Ran, Sandbox};

fn logged(mut command: Command) -> Ran {
    let ran = Ran::of(command.env("GPUENV_LOG", "trace")).exits(0);
    assert!(!ran.stderr.contains("sesame"), "{}", ran.stderr);
    ran
}

#[test]
fn the_log_names_downloads_cache_hits_reuse_and_the_environment_but_no_secret() {
    let server = Server::start(|_| Reply::File(toolkit("served")));
    let url = format!("{}/cuda.tgz?sig=sesame", server.url.replace("://", "://me:sesame@"));
    let sandbox = Sandbox::with_cuda_at(&url, Some(&toolkit("served")));
    let install = || logged(sandbox.fenced("install", "--cuda 12.4.1 --from vendor"));
    install().stderr_has("downloading http://***@").stderr_has("added the package cuda-12.4.1-");
    install().stderr_has("reusing the package cuda-12.4.1-");

    let run = logged(sandbox.command(&["run", "echo", "sesame"]));
    assert_eq!(run.stderr_has("using the environment default, which is the current one").stdout, "sesame\n");
    assert_eq!(logged(sandbox.command(&["env"])).stdout, sandbox.run(&["env"]).stdout);

    std::fs::remove_file(sandbox.path("store/current/cuda/bin/nvcc")).unwrap();
    install().stderr_has("using the cached ").stderr_has("repaired the package cuda-12.4.1-");
}
