//! Passwords, tokens and signatures in URLs are sent to their server, and to nobody else.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use walkdir::WalkDir;

use super::clients::WHEEL_BUILD;
use super::conda::CONDA_BUILD;
use super::rig::{MACHINE, proxy, toolkit};
use super::server::{Reply, Request, Server};
use crate::support::tree::{H100, KERNEL, Tree};
use crate::support::{Ran, Sandbox};

const SECRET: &str = "sesame";
/// A login with every character that could end the password early when a URL is parsed.
const LOGIN: &str = "me:sesame#sesame/sesame?sesame@sesame%zz sesame";
const BASIC: &str = "authorization: Basic bWU6c2VzYW1lI3Nlc2FtZS9zZXNhbWU/c2VzYW1lQHNlc2FtZSV6eiBzZXNhbWU=";

fn with_login(url: &str) -> String {
    url.replace("://", &format!("://{LOGIN}@"))
}

fn serving(is_allowed: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Server {
    Server::start(move |request| if is_allowed(request) { Reply::File(toolkit("served")) } else { Reply::Status(401) })
}

fn has_header(request: &Request, header: &str) -> bool {
    request.headers.iter().any(|one| one == header)
}

/// Neither the output nor the name or content of a file that gpuenv wrote holds the secret.
#[track_caller]
fn assert_no_secret(sandbox: &Sandbox, ran: Ran) -> Ran {
    assert!(!ran.stdout.contains(SECRET), "{ran:?}");
    assert!(!ran.stderr.contains(SECRET), "{ran:?}");
    for file in ["store", "gpuenv.lock"].into_iter().flat_map(|name| WalkDir::new(sandbox.path(name))).flatten() {
        let text = format!("{file:?}{}", String::from_utf8_lossy(&fs::read(file.path()).unwrap_or_default()));
        assert!(!text.contains(SECRET), "{text}");
    }
    ran
}

#[test]
fn a_recipes_url_is_fetched_with_its_secrets_and_shown_without() {
    let server = serving(|request| has_header(request, BASIC) && request.target == "/t/sesame/cuda.tgz?sig=sesame");
    let url = format!("{}/t/sesame/cuda.tgz?sig=sesame", with_login(&server.url));
    let sandbox = Sandbox::with_cuda_at(&url, Some(&toolkit("served")));
    let run = |command, flags| Ran::of(&mut sandbox.fenced(command, &format!("--cuda 12.4.1 --from vendor {flags}")));
    let shown = format!("{}/t/***/cuda.tgz?***", server.url.replace("://", "://***@"));
    assert_no_secret(&sandbox, run("plan", "--json")).exits(0).stdout_has(&shown);
    assert_no_secret(&sandbox, run("install", "--offline")).exits(3).stderr_has(&shown);
    for command in ["plan", "lock", "install"] {
        assert_no_secret(&sandbox, run(command, "")).exits(0);
    }
    assert_eq!(sandbox.nvcc("default"), "served");
}

#[test]
fn a_signed_mirror_keeps_its_query_and_a_redirect_does_not_pass_it_on() {
    let far = serving(|request| !request.headers.concat().contains(SECRET) && !has_header(request, BASIC));
    let mirror = Server::start(move |request| match request.target.as_str() {
        "/stack/cuda.tgz?v=1&sig=sesame%2F" if has_header(request, BASIC) => Reply::Redirect(far.url.clone()),
        _ => Reply::Status(403),
    });
    let sandbox = Sandbox::with_cuda_at("http://127.0.0.1:9/cuda.tgz", Some(&toolkit("served")));
    let install = |path: &str| {
        let mut install = sandbox.fenced("install", "--cuda 12.4.1 --from vendor --offline");
        let install = install.arg(format!("--mirror={}/{path}?v=1&sig=sesame%2F", with_login(&mirror.url)));
        assert_no_secret(&sandbox, Ran::of(install))
    };
    install("other").exits(3).stderr_has("403");
    install("stack").exits(0);
}

#[test]
fn a_proxy_gets_its_whole_password() {
    let server = serving(|request| has_header(request, &format!("proxy-{BASIC}")));
    let sandbox = Sandbox::with_cuda_at("http://127.0.0.2:9/cuda.tgz", Some(&toolkit("served")));
    let mut install = sandbox.fenced("install", "--cuda 12.4.1 --from vendor");
    assert_no_secret(&sandbox, Ran::of(proxy(&mut install, &with_login(&server.url)))).exits(0);
}

#[test]
fn a_refused_argument_or_recipe_is_not_quoted_whole() {
    let sandbox = Sandbox::new();
    let urls = ["htps://", "", "http://"].map(|scheme| format!("{scheme}{LOGIN}@127.0.0.1:99999/a?sig=sesame"));
    for url in &urls {
        for words in [&["--mirror", url][..], &[&format!("--mirror={url}"), "--json"], &[url], &["--jobs", url]] {
            assert_no_secret(&sandbox, Ran::of(sandbox.fenced("install", "").args(words))).exits(2);
        }
    }
    let url = with_login("http://127.0.0.1:9/a");
    for build in [
        WHEEL_BUILD.replace("['kit']", &format!("'{url}'")),
        WHEEL_BUILD.replace("['kit']", &url),
        WHEEL_BUILD.replace("=={version}", &format!(" @ {url}")),
        super::rig::build("site", "12.4.1", "from = 'vendor'", "http://me:{sesame}@127.0.0.1:9/a", None),
    ] {
        sandbox.recipe("cuda", "bin/nvcc", &build);
        assert_no_secret(&sandbox, Ran::of(sandbox.command(&["plan", "--cuda", "12.4.1"]).args(MACHINE))).exits(2);
    }
}

#[test]
fn pip_gets_no_secret_on_its_command_line_and_what_it_prints_is_cleaned() {
    let (sandbox, mirror) = (Sandbox::new(), Server::start(|_| Reply::Status(404)));
    sandbox.recipe("cuda", "bin/nvcc", WHEEL_BUILD);
    let script = "echo \"$@\" > arguments; echo \"$PIP_FIND_LINKS $https_proxy\" > variables; [ $1 = index ] && exit; \
                  cat variables; echo \"ERROR: no answer from $PIP_FIND_LINKS\" >&2; exit 1";
    sandbox.tool("pip", script);
    let mut install = sandbox.isolated("install", "--cuda 12.4.1 --from pip");
    install.arg(format!("--mirror={}/a?sig=sesame", with_login(&mirror.url)));
    assert_no_secret(&sandbox, Ran::of(proxy(&mut install, &with_login(&mirror.url))))
        .exits(3)
        .stderr_has("no answer from");
    let seen = |file| fs::read_to_string(sandbox.path(file)).unwrap();
    assert!(!seen("arguments").contains(SECRET));
    assert!(seen("variables").contains("/a/?sig=sesame "), "{}", seen("variables"));
    assert_eq!(seen("variables").matches("me:sesame%23").count(), 2);
}

#[test]
fn what_conda_prints_is_cleaned_and_its_index_is_closed_to_others() {
    let sandbox = Sandbox::new();
    sandbox.recipe("cuda", "bin/nvcc", CONDA_BUILD);
    let printed = "critical libmamba Download error [https://sesame@files.invalid/t/sesame/noarch/repodata.json]";
    sandbox.tool("micromamba", &format!("echo '{printed}' >&2; exit 1"));
    let ran = Ran::of(&mut sandbox.isolated("lock", "--cuda 12.4.1 --from conda"));
    assert_no_secret(&sandbox, ran).exits(3).stderr_has("https://***@files.invalid/t/***/noarch");
    let own = sandbox.path("store/cache/conda").join(&sandbox.names("store/cache/conda")[0]);
    assert_eq!(own.metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn a_builds_log_holds_no_secret() {
    let (sandbox, server) = (Sandbox::new(), serving(|_| true));
    let steps = format!("steps = [['sh', '-c', 'echo $0; exit 1', '{}']]", with_login("http://127.0.0.1:9/a"));
    sandbox.cuda_at(&format!("{}/cuda.tgz", server.url), Some(&toolkit("served")), &steps);
    assert_no_secret(&sandbox, sandbox.fetch_cuda("")).exits(3).stderr_has("http://***@127.0.0.1:9/a");
}

#[test]
fn a_system_plan_shows_no_secret() {
    for (id, release) in [("ubuntu", "22.04"), ("rocky", "9.4")] {
        let tree = Tree::new();
        tree.os(id, release).gpus(H100, 1).kernel(KERNEL, None);
        let url = with_login("http://127.0.0.1:9/repos");
        let values = format!("format = 1\n[[values]]\nname = 'sites'\nset.nvidia-repositories = '{url}'\n");
        tree.sandbox.write("site/recipes/system/site.toml", values);
        for form in ["--format=text", "--format=json"] {
            let ran = tree.run(&["plan", "--system", "--cuda", "12.4", "--from", "distro", form]);
            assert_no_secret(&tree.sandbox, ran).stdout_has("http://***@127.0.0.1:9/repos");
        }
    }
}
