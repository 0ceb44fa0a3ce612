//! What `install` does when a download is not available.

use super::rig::{build, toolkit};
use super::server::{Reply, Server};
use crate::support::site::tarball;
use crate::support::{Ran, Sandbox};

/// Offers CUDA 12.4.1 twice: as a binary whose URL gives 404, and as a source archive that can be downloaded.
fn with_second_source() -> (Sandbox, Server) {
    let server = Server::start(|request| match request.target.as_str() {
        "/source.tar.gz" => Reply::File(toolkit("compiled")),
        _ => Reply::Status(404),
    });
    let steps = "from = 'source'\nsteps = [['cp', '-r', 'bin', '{prefix}']]";
    let builds = build("runfile", "12.4.1", "from = 'vendor'", &format!("{}/gone.tar.gz", server.url), Some(b"gone"))
        + &build("source", "12.4.1", steps, &format!("{}/source.tar.gz", server.url), Some(&toolkit("compiled")));
    let sandbox = Sandbox::new();
    sandbox.recipe("cuda", "bin/nvcc", &builds);
    (sandbox, server)
}

#[test]
fn install_plans_again_within_the_sources_that_it_may_use() {
    let (sandbox, _server) = with_second_source();
    sandbox.fetch_cuda("").exits(3).stderr_has("gone.tar.gz: the server answers 404");
    sandbox.fetch("--cuda 12.4.1 --from vendor,source").exits(0).stderr_has("planning again");
    assert_eq!(sandbox.nvcc("default"), "compiled");
}

#[test]
fn locked_never_plans_again() {
    let (sandbox, server) = with_second_source();
    sandbox.write("lost/gone.tar.gz", "gone");
    Ran::of(&mut sandbox.fenced("lock", "--cuda 12.4.1 --from vendor,source --mirror lost")).exits(0);
    let refused = sandbox.fetch("--locked").exits(3).stderr_has("gone.tar.gz: the server answers 404");
    assert!(!refused.stderr.contains("planning again"), "{}", refused.stderr);
    assert!(server.requests().iter().all(|request| request.target == "/gone.tar.gz"));
}

#[test]
fn nothing_is_downloaded_while_a_file_is_missing_and_the_store_mirror_can_supply_it() {
    let nccl = tarball(&[("lib/libnccl.so.2", "")]);
    let server = Server::start(|request| match request.target.as_str() {
        "/cuda.tar.gz" => Reply::File(toolkit("served")),
        _ => Reply::Status(404),
    });
    let sandbox = Sandbox::with_cuda_at(&format!("{}/cuda.tar.gz", server.url), Some(&toolkit("served")));
    let url = format!("{}/nccl.tar.gz", server.url);
    sandbox.recipe("nccl", "lib/libnccl.so.2", &build("site", "2.22.3", "from = 'vendor'", &url, Some(&nccl)));
    sandbox.fetch_cuda("--nccl 2.22.3").exits(3).matches_snapshot("install-file-out-of-reach");
    assert_eq!(server.downloads(), [0; 0]);
    sandbox.write("store/mirror/nccl.tar.gz", nccl);
    sandbox.fetch_cuda("--nccl 2.22.3").exits(0);
}

/// Uses the built-in recipes, behind a proxy that refuses every download.
#[test]
#[cfg(target_arch = "x86_64")]
fn unreachable_nvshmem_2_9_names_the_file_where_to_put_it_and_the_nearest_release() {
    let sandbox = Sandbox::new();
    for client in ["pip", "micromamba"] {
        sandbox.tool(client, &format!("echo \"$@\" >> {}", sandbox.path("asked").display()));
    }
    let refused = sandbox.fetch("--nvshmem 2.9 --fresh").exits(3).stderr_has("nvshmem_src_2.9.0-2.tar.xz");
    let refused = refused.stderr_has("page: https://developer.nvidia.com/nvshmem-downloads");
    refused
        .stderr_has(&format!("drop them into {}", sandbox.path("store/mirror").display()))
        .stderr_has("--nvshmem 3.2.5");
    assert!(!std::fs::read_to_string(sandbox.path("asked")).unwrap_or_default().contains("download"));
    sandbox.assert_nothing_installed();
}
