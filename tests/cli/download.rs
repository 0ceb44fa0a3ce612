//! HTTP downloads from a server that fails in various ways: retries, resuming and checksums.

pub mod clients;
mod conda;
mod logging;
mod mirror;
mod old_pip;
mod reach;
mod real;
pub mod rig;
mod secrets;
pub mod server;
mod tls;
mod trust;
mod unreadable;

use std::fs;
use std::time::Duration;

use crate::support::site::sha256;
use crate::support::{Ran, Sandbox};
use rig::{proxy, toolkit};
use server::{LOGIN_PAGE, Reply, Request, Server};

/// Offers CUDA on a server that confirms the file exists, and answers each download with `answer`.
fn served(answer: fn(&Request, Vec<u8>) -> Reply) -> (Sandbox, Server) {
    let file = || toolkit("served");
    let server =
        Server::start(move |request| if request.is_probe { Reply::File(file()) } else { answer(request, file()) });
    (Sandbox::with_cuda_at(&format!("{}/cuda.tar.gz", server.url), Some(&file())), server)
}

#[track_caller]
fn assert_installed(sandbox: &Sandbox, ran: Ran) {
    ran.exits(0);
    assert_eq!(sandbox.nvcc("default"), "served");
}

#[test]
fn an_interrupted_download_resumes_as_long_as_it_makes_progress() {
    let (sandbox, server) = served(|_, file| Reply::Cut(file, 1000));
    assert_installed(&sandbox, sandbox.fetch_cuda(""));
    assert_eq!(server.downloads(), (0..toolkit("served").len()).step_by(1000).collect::<Vec<_>>());
}

#[test]
fn a_stalled_download_is_given_up_and_resumed() {
    let (sandbox, server) =
        served(|request, file| if request.earlier == 0 { Reply::Stall(file, 1000) } else { Reply::File(file) });
    let mut install = sandbox.fenced("install", "--cuda 12.4.1 --from vendor");
    Ran::of(install.env("GPUENV_HTTP_TIMEOUT", "soon")).exits(2).stderr_has("GPUENV_HTTP_TIMEOUT").stderr_has("90s");
    assert_installed(&sandbox, Ran::of(install.env("GPUENV_HTTP_TIMEOUT", "3s")));
    assert_eq!(server.downloads(), [0, 1000]);
}

#[test]
fn the_timeout_applies_to_a_stall_and_not_to_the_whole_download() {
    let (sandbox, server) = served(|_, file| Reply::Slow(file, Duration::from_millis(400)));
    assert_installed(
        &sandbox,
        Ran::of(sandbox.fenced("install", "--cuda 12.4.1 --from vendor").env("GPUENV_HTTP_TIMEOUT", "3s")),
    );
    assert_eq!(server.downloads(), [0]);
}

#[test]
fn the_next_run_resumes_a_download_that_failed() {
    let (sandbox, server) = served(|request, file| match request.earlier {
        0 => Reply::Cut(file, 1000),
        1..=4 => Reply::Status(503),
        _ => Reply::File(file),
    });
    sandbox.fetch_cuda("").exits(3).matches_snapshot("install-server-keeps-failing");
    sandbox.assert_nothing_installed();
    assert_installed(&sandbox, sandbox.fetch_cuda(""));
    assert_eq!(server.downloads(), [0, 1000, 1000, 1000, 1000, 1000]);
}

#[test]
fn a_damaged_partial_download_is_restarted() {
    let (sandbox, server) = served(|request, file| match request.earlier {
        0 => Reply::Cut(vec![0; file.len()], 1000),
        1 => Reply::Status(404),
        _ => Reply::File(file),
    });
    sandbox.fetch_cuda("").exits(3);
    assert_installed(&sandbox, sandbox.fetch_cuda(""));
    assert_eq!(server.downloads(), [0, 1000, 1000, 0]);
}

#[test]
fn a_server_that_ignores_range_gives_the_right_file() {
    let (sandbox, server) =
        served(|request, file| if request.earlier == 0 { Reply::Cut(file, 1000) } else { Reply::Whole(file) });
    assert_installed(&sandbox, sandbox.fetch_cuda(""));
    assert_eq!(server.downloads(), [0, 1000]);
}

#[test]
fn only_temporary_errors_are_retried() {
    let (sandbox, server) = served(|request, file| {
        [429, 503, 502].get(request.earlier).map_or(Reply::File(file), |code| Reply::Status(*code))
    });
    assert_installed(&sandbox, sandbox.fetch_cuda(""));
    assert_eq!(server.downloads().len(), 4);
    let (sandbox, server) = served(|request, _| Reply::Status([404, 403, 401][request.earlier]));
    for (tries, status) in [(1, "404 Not Found"), (2, "403 Forbidden"), (3, "401 Unauthorized")] {
        sandbox.fetch_cuda("").exits(3).stderr_has(status);
        assert_eq!(server.downloads().len(), tries);
    }
}

#[test]
fn a_wrong_checksum_is_refused_and_the_file_is_not_kept() {
    let (sandbox, _server) =
        served(|request, file| Reply::File(if request.earlier == 0 { toolkit("other") } else { file }));
    let refused = sandbox
        .fetch_cuda("--json")
        .exits(3)
        .stdout_has(&sha256(&toolkit("other")))
        .stdout_has(&sha256(&toolkit("served")));
    assert_eq!(refused.json()["error"]["code"], "checksum");
    sandbox.assert_nothing_installed();
    assert_eq!((sandbox.names("store/cache/files"), sandbox.names("store/cache/partial")), (vec![], vec![]));
    assert_installed(&sandbox, sandbox.fetch_cuda(""));
}

#[test]
fn a_damaged_file_in_the_cache_is_fetched_again() {
    let (sandbox, server) = served(|_, file| Reply::File(file));
    sandbox.write(&format!("store/cache/files/{}/cuda.tar.gz", sha256(&toolkit("served"))), "damaged");
    assert_installed(&sandbox, sandbox.fetch_cuda(""));
    assert_eq!(server.downloads(), [0]);
}

#[test]
fn a_login_page_is_detected_before_any_download() {
    let server = Server::start(|request| match request.target.as_str() {
        "/login" => Reply::LoginPage,
        _ => Reply::Redirect("/login".into()),
    });
    let sandbox = Sandbox::with_cuda_at(&format!("{}/cuda.tar.gz", server.url), None);
    sandbox.fetch_cuda("--trust-unverified").exits(3).matches_snapshot("install-login-page");
    assert_eq!(server.downloads(), [0; 0]);
}

#[test]
fn a_login_page_that_poses_as_the_file_is_never_pinned() {
    let server = Server::start(|_| Reply::File(LOGIN_PAGE.into()));
    let sandbox = Sandbox::with_cuda_at(&format!("{}/cuda.tar.gz", server.url), None);
    let mut lock = sandbox.fenced("lock", "--cuda 12.4.1 --from vendor --trust-unverified");
    Ran::of(&mut lock).exits(3).stderr_has("cuda.tar.gz is an HTML page").stderr_has("drop it into");
    assert!(!sandbox.path("gpuenv.lock").exists());
}

#[test]
fn a_file_without_a_checksum_needs_sha256_or_trust_unverified_and_is_then_pinned() {
    let server = Server::start(|request| Reply::File(toolkit(if request.earlier < 3 { "served" } else { "swapped" })));
    let (url, hash) = (format!("{}/cuda.tar.gz", server.url), sha256(&toolkit("served")));
    let sandbox = Sandbox::with_cuda_at(&url, None);
    sandbox.fetch_cuda("").exits(2).stderr_has("--sha256 cuda.tar.gz=HASH").stderr_has("--trust-unverified");
    sandbox.fetch_cuda("--sha256 cuda.tar.gz=abc").exits(2).stderr_has("64 hexadecimal digits");
    assert_eq!(server.downloads(), [0; 0]);
    sandbox.fetch_cuda(&format!("--sha256 cuda.tar.gz={}", sha256(b""))).exits(3).stderr_has("wrong checksum");
    assert_installed(&sandbox, sandbox.fetch_cuda(&format!("--sha256 cuda.tar.gz={}", hash.to_uppercase())));

    let sandbox = Sandbox::with_cuda_at(&url, None);
    Ran::of(&mut sandbox.fenced("lock", "--cuda 12.4.1 --from vendor --trust-unverified")).exits(0);
    assert!(fs::read_to_string(sandbox.path("gpuenv.lock")).unwrap().contains(&hash));
    fs::remove_dir_all(sandbox.path("store")).unwrap();
    sandbox.fetch("--locked --trust-unverified").exits(3).stderr_has("wrong checksum");
}

#[test]
fn downloads_go_through_the_proxy() {
    let relay = Server::start(|_| Reply::File(toolkit("served")));
    let sandbox = Sandbox::with_cuda_at("http://files.invalid/cuda.tar.gz", Some(&toolkit("served")));
    assert_installed(
        &sandbox,
        Ran::of(proxy(&mut sandbox.fenced("install", "--cuda 12.4.1 --from vendor"), &relay.url)),
    );
    assert!(relay.requests().iter().all(|request| request.target == "http://files.invalid/cuda.tar.gz"));
}

#[test]
fn the_files_of_a_package_are_fetched_in_parallel() {
    let (sandbox, both) = (Sandbox::new(), std::sync::Barrier::new(2));
    let server = Server::start(move |request| {
        // Sequential downloads would wait at this barrier forever.
        (!request.is_probe).then(|| both.wait());
        Reply::File(toolkit("served"))
    });
    let second = format!("[[recipe.build.download]]\nurl = '{}/b.tar.gz'", server.url);
    sandbox.cuda_at(&format!("{}/a.tar.gz", server.url), None, &second);
    assert_installed(&sandbox, sandbox.fetch_cuda("--trust-unverified"));
    assert_eq!(server.downloads(), [0, 0]);
}

#[test]
fn a_truncated_response_without_content_length_is_resumed() {
    let server = Server::start(|request| match request.from {
        0 => Reply::Unsized(toolkit("served"), 1000),
        _ => Reply::File(toolkit("served")),
    });
    let sandbox = Sandbox::with_cuda_at(&format!("{}/cuda.tar.gz", server.url), None);
    assert_installed(&sandbox, sandbox.fetch_cuda("--trust-unverified"));
    assert_eq!(server.downloads(), [0, 1000]);
}
