//! The proxies and indexes that variables name.

use reqwest::{NoProxy, Proxy};

use crate::host::Variables;
use crate::stack::SafeUrl;

/// Beside the proxies, the variables in which pip and conda take a URL.
const OF_CLIENTS: [&str; 4] = ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS"];

/// Percent-encodes their credentials. Other programs cut a password at a `#` or a `/`, and print what they made of it.
pub fn with_encoded_credentials(mut variables: Variables) -> Variables {
    for (name, value) in &mut variables {
        let name = name.to_ascii_uppercase();
        let takes_url = (name.ends_with("_PROXY") && name != "NO_PROXY") || OF_CLIENTS.contains(&name.as_str());
        if takes_url && value.matches("://").count() <= 1 {
            *value = SafeUrl::new(value.as_str()).expose_text();
        }
    }
    variables
}

/// In the order in which they are tried. A name in upper case comes before the same in lower case.
pub(super) fn proxies(variables: &Variables) -> Vec<Proxy> {
    let named = |name: &str| variables.get(&name.to_ascii_uppercase()).or_else(|| variables.get(name));
    let exceptions = named("no_proxy").and_then(|list| NoProxy::from_string(list));
    let proxies = [
        named("http_proxy").map(Proxy::http),
        named("https_proxy").map(Proxy::https),
        named("all_proxy").map(Proxy::all),
    ];
    proxies.into_iter().flatten().flatten().map(|proxy| proxy.no_proxy(exceptions.clone())).collect()
}
