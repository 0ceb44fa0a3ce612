//! Which certificate authorities (CAs) gpuenv passes to pip and conda.

use std::fs;

use super::clients::WHEEL_BUILD;
use super::conda::CONDA_BUILD;
use crate::support::{Ran, Sandbox};

/// Each client's name, the `config` argument that shows `ssl_verify`, its default value, and the variable that sets it.
const CLIENTS: [(&str, &str, &str, &str); 2] =
    [("mamba", "list", "\"<system>\"", "MAMBA_SSL_VERIFY"), ("conda", "--show", "true", "CONDA_SSL_VERIFY")];

pub fn pem(name: &str) -> String {
    format!("-----BEGIN CERTIFICATE-----\n{name}\n-----END CERTIFICATE-----\n")
}

/// Runs `lock` with `script` standing in for the client, and returns what the script printed.
fn seen(client: &str, script: &str, variables: &[(&str, &str)]) -> String {
    let sandbox = Sandbox::new();
    sandbox.recipe("cuda", "bin/nvcc", if client == "pip" { WHEEL_BUILD } else { CONDA_BUILD });
    for (file, name) in [("site.pem", "site"), ("own.pem", "own"), ("cas/a.pem", "site"), ("cas/b.pem", "second")] {
        sandbox.write(file, pem(name) + "a key");
    }
    sandbox.tool(client, &format!("{script} > seen; exit 1"));
    let source = if client == "pip" { "pip" } else { "conda" };
    Ran::of(sandbox.isolated("lock", &format!("--cuda 12.4.1 --from {source}")).envs(variables.iter().copied()))
        .exits(3);
    fs::read_to_string(sandbox.path("seen")).unwrap()
}

#[test]
fn a_conda_client_gets_the_cas_only_where_it_has_no_setting() {
    let site = ("SSL_CERT_FILE", "site.pem");
    for (client, verb, default, variable) in CLIENTS {
        let with = |setting: &str, variables: &[(&str, &str)]| {
            let config = format!("[ \"$1 $2\" = 'config {verb}' ] && echo '{{\"ssl_verify\": {setting}}}' && exit");
            seen(client, &format!("{config}; cat \"${{{variable}:-/dev/null}}\""), variables)
        };
        assert_eq!(with(default, &[site]), pem("site"));
        assert_eq!(with(default, &[site, ("SSL_CERT_DIR", "gone:cas")]), pem("second") + &pem("site"));
        assert_eq!(with(default, &[("SSL_CERT_FILE", "gone")]), "");
        for own in ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CONDA_SSL_VERIFY", "MAMBA_SSL_VERIFY"] {
            assert_eq!(with(default, &[site, (own, "own.pem")]), pem("own"), "{own}");
        }
        assert_eq!(with(default, &[site, ("CONDA_SSL_VERIFY", "false"), ("MAMBA_SSL_VERIFY", "false")]), pem("site"));
        for setting in ["\"own.pem\"", "false", "\"<false>\"", "\"truststore\"", "no answer"] {
            assert_eq!(with(setting, &[site]), "", "{setting}");
        }
        let has_system_cas = openssl_probe::probe().cert_file.is_some();
        assert_eq!(with(default, &[]).contains("BEGIN CERTIFICATE"), has_system_cas);
    }
}

#[test]
fn pip_gets_the_cas_in_the_file_that_every_other_setting_overrides() {
    let site = ("SSL_CERT_FILE", "site.pem");
    let script = "{ echo \"$PIP_CERT$REQUESTS_CA_BUNDLE|${XDG_CONFIG_DIRS#*:}\"; \
                  cat \"$(sed -n 's/^cert = //p' \"${XDG_CONFIG_DIRS%%:*}/pip/pip.conf\")\"; }";
    assert_eq!(seen("pip", script, &[site]), format!("|/etc/xdg\n{}", pem("site")));
    assert_eq!(seen("pip", script, &[site, ("XDG_CONFIG_DIRS", "/a:/b")]), format!("|/a:/b\n{}", pem("site")));
    assert_eq!(seen("pip", script, &[site, ("PIP_CERT", "own.pem")]), "own.pem|\n");
    assert_eq!(seen("pip", "cat \"$PIP_CERT\"", &[site, ("PIP_CONFIG_FILE", "/dev/null")]), pem("site"));
}
