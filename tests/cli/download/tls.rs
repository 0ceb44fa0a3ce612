//! HTTPS with a private certificate authority.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use super::clients::WHEEL_BUILD;
use super::conda::CONDA_BUILD;
use super::rig::{proxy, toolkit};
use super::server::{Reply, Server};
use super::{assert_installed, real};
use crate::support::{Ran, Sandbox};

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn openssl(sandbox: &Sandbox, words: &str) -> Command {
    let mut command = sandbox.program("openssl");
    command.args(words.split_whitespace());
    command
}

/// Writes `ca.pem`, the `cert.pem` and `key.pem` that it signs for this host, and an `other.pem` that signs nothing.
fn certify(sandbox: &Sandbox, host: &str) {
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let leaf = format!("-addext subjectAltName={host} -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key");
    for words in [
        "-subj /CN=site -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem",
        "-subj /CN=other -keyout other.key -out other.pem",
        &format!("-subj /CN=files -keyout key.pem -out cert.pem {leaf}"),
    ] {
        Ran::of(&mut openssl(sandbox, &format!("{new} {words}"))).exits(0);
    }
}

#[test]
#[ignore = "needs openssl"]
fn https_works_through_a_proxy_with_a_private_ca_and_not_without_it() {
    let sandbox = Sandbox::with_cuda_at("https://files.invalid/cuda.tar.gz", Some(&toolkit("served")));
    sandbox.write("cuda.tar.gz", toolkit("served"));
    certify(&sandbox, "DNS:files.invalid");
    let mut serve = openssl(&sandbox, "s_server -accept 127.0.0.1:0 -cert cert.pem -key key.pem -WWW");
    let mut daemon = Daemon(serve.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let mut lines = BufReader::new(daemon.0.stdout.take().unwrap()).lines().map_while(Result::ok);
    let port: u16 = lines.find_map(|line| line.strip_prefix("ACCEPT 127.0.0.1:")?.parse().ok()).unwrap();

    let relay = Server::start(move |_| Reply::Tunnel(port));
    let mut install = sandbox.fenced("install", "--cuda 12.4.1 --from vendor");
    Ran::of(proxy(&mut install, &relay.url)).exits(3).stderr_has("certificate").stderr_has("SSL_CERT_FILE");
    assert_installed(&sandbox, Ran::of(install.env("SSL_CERT_FILE", sandbox.path("ca.pem"))));
    assert!(relay.requests().iter().all(|request| request.target == "files.invalid:443"));
}

const SERVE: &str = "
import http.server as http, ssl
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain('cert.pem', 'key.pem')
server = http.ThreadingHTTPServer(('127.0.0.1', 0), http.SimpleHTTPRequestHandler)
server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
";

/// The index and the channel are empty, so "package not found" proves that the client trusted the server.
#[test]
#[ignore = "needs openssl, python3, and pip and micromamba with their indexes"]
fn real_clients_trust_a_private_ca_unless_their_own_configuration_names_another() {
    let sandbox = Sandbox::new();
    certify(&sandbox, "IP:127.0.0.1");
    for subdir in ["noarch", "linux-64", "linux-aarch64"] {
        sandbox.write(&format!("conda-forge/{subdir}/repodata.json"), r#"{"packages": {}}"#);
    }
    let mut serve = sandbox.program("python3");
    let mut daemon = Daemon(serve.args(["-c", SERVE]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let port = BufReader::new(daemon.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let url = format!("https://127.0.0.1:{port}");
    let lock = |source: &str| {
        // Delete the store, because it caches the channel's index.
        let _ = std::fs::remove_dir_all(sandbox.path("store"));
        let mut lock = sandbox.isolated("lock", &format!("--cuda 12.4.1 --from {source}"));
        Ran::of(lock.env("SSL_CERT_FILE", sandbox.path("ca.pem")).env("PIP_INDEX_URL", &url)).exits(3)
    };
    let other = sandbox.path("other.pem");

    sandbox.recipe("cuda", "bin/nvcc", CONDA_BUILD);
    sandbox.tool("mamba", &format!("exec '{}' \"$@\"", real::program("mamba", "2.5").display()));
    sandbox.write(".condarc", format!("channel_alias: {url}\n"));
    lock("conda").stderr_has("the packages cannot be solved");
    sandbox.write(".condarc", format!("channel_alias: {url}\nssl_verify: {}\n", other.display()));
    lock("conda").stderr_has("unable to get local issuer certificate");

    sandbox.recipe("cuda", "bin/nvcc", WHEEL_BUILD);
    sandbox.tool("pip", &real::pip("20.0.2"));
    // Without this machine's own configuration files, which may name CAs.
    let mut trusting = sandbox.isolated("lock", "--cuda 12.4.1 --from pip");
    trusting.env("PIP_CONFIG_FILE", "/dev/null").env("PIP_INDEX_URL", &url);
    Ran::of(trusting.env("SSL_CERT_FILE", sandbox.path("ca.pem"))).exits(3).stderr_has("pip's index lacks it");
    sandbox.write("config/pip/pip.conf", format!("[global]\ncert = {}\n", other.display()));
    lock("pip").stderr_has("certificate is not trusted");
}
