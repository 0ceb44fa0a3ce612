//! Reads the proxies from the usual variables, and makes the URLs in such variables safe to pass to pip and conda.

use reqwest::{NoProxy, Proxy};

use crate::host::Variables;
use crate::stack::SafeUrl;

/// The variables, apart from proxies, in which pip and conda take a URL.
const CLIENT_URLS: [&str; 4] = ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS"];

/// Percent-encodes the credentials in these URLs. Otherwise a client would cut a password at a `#` or a `/`, and then
/// print the pieces in its error.
pub fn with_encoded_credentials(mut variables: Variables) -> Variables {
    for (name, value) in &mut variables {
        let name = name.to_ascii_uppercase();
        let takes_url = (name.ends_with("_PROXY") && name != "NO_PROXY") || CLIENT_URLS.contains(&name.as_str());
        if takes_url && value.matches("://").count() <= 1 {
            *value = SafeUrl::new(value.as_str()).expose_text();
        }
    }
    variables
}

/// Returns the proxies in the order in which they are tried. An upper-case variable wins over its lower-case form.
pub(super) fn proxies(variables: &Variables) -> Vec<Proxy> {
    let named = |name: &str| variables.get(&name.to_ascii_uppercase()).or_else(|| variables.get(name));
    let exceptions = named("no_proxy").and_then(|list| NoProxy::from_string(list));
    let (http, https) = (named("http_proxy").map(Proxy::http), named("https_proxy").map(Proxy::https));
    let proxies = [http, https, named("all_proxy").map(Proxy::all)];
    proxies.into_iter().flatten().flatten().map(|proxy| proxy.no_proxy(exceptions.clone())).collect()
}
