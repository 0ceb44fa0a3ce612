//! Downloads over HTTP, with retries and resuming. Proxies and private CAs come from the usual variables, whose URLs are
//! also made safe here to pass to pip and conda.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use reqwest::blocking::{Client, ClientBuilder, Response};
use reqwest::header::{CONTENT_RANGE, CONTENT_TYPE, RANGE, RETRY_AFTER};
use reqwest::{NoProxy, Proxy, StatusCode, Url};

use crate::host::Variables;
use crate::install::progress::Task;
use crate::stack::{Error, ErrorCode, Result, SafeUrl, hide_secrets};

const TIMEOUT_VARIABLE: &str = "GPUENV_HTTP_TIMEOUT";
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A download fails after this many attempts in a row that bring no new byte.
const TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The variables, apart from proxies, in which pip and conda take a URL.
const CLIENT_URLS: [&str; 4] = ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "CONDA_CHANNEL_ALIAS", "MAMBA_CHANNEL_ALIAS"];

pub struct Http {
    client: OnceLock<Result<Client, String>>,
    proxies: Vec<Proxy>,
    read_timeout: Duration,
    /// Servers that could not be connected to, with the cause, so that a new plan does not wait for them again.
    dead: Mutex<BTreeMap<String, String>>,
}

enum AttemptError {
    /// Worth another try, perhaps after a pause that the server asked for.
    Transient(String, Option<Duration>),
    Permanent(String),
    Disk(io::Error),
}

impl Http {
    pub fn new(variables: &Variables) -> Result<Self> {
        let invalid =
            |cause| ErrorCode::Usage.error(format!("{TIMEOUT_VARIABLE}: {cause}")).hint("write it as 90s or 5m");
        let parse = |text: &String| humantime::parse_duration(text.trim()).map_err(invalid);
        let read_timeout = variables.get(TIMEOUT_VARIABLE).map_or(Ok(READ_TIMEOUT), parse)?;
        Ok(Self { client: OnceLock::new(), proxies: proxies(variables), read_timeout, dead: Mutex::default() })
    }

    /// Checks that the file is there, without reading it. A server that is only busy counts as reachable.
    pub fn probe(&self, url: &Url) -> Result<(), String> {
        let server = url.origin().ascii_serialization();
        let dead = || self.dead.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cause) = dead().get(&server) {
            return Err(cause.clone());
        }
        tracing::debug!("checking that {} is available", SafeUrl::from(url.clone()));
        match self.first_byte(url)? {
            Ok(response) if is_busy(response.status()) => Ok(()),
            Ok(response) if response.status().is_success() => refuse_web_page(response),
            Ok(response) => Err(format!("the server answers {}", response.status())),
            Err(error) if error.is_connect() || error.is_timeout() => {
                Err(dead().entry(server).or_insert(cause_of(&error)).clone())
            }
            Err(error) if error.is_request() => Ok(()),
            Err(error) => Err(cause_of(&error)),
        }
    }

    /// Completes `part`, which may hold the start of the file already.
    pub fn download(&self, url: &Url, part: &mut File, task: &dyn Task) -> Result<()> {
        let (mut failed_tries, mut furthest, mut shown) = (0, part.metadata()?.len(), None);
        tracing::debug!("downloading {} from byte {furthest}", SafeUrl::from(url.clone()));
        loop {
            let (cause, pause) = match self.attempt(url, part, task, &mut shown) {
                Ok(()) => return Ok(()),
                Err(AttemptError::Disk(error)) => return Err(error.into()),
                Err(AttemptError::Permanent(cause)) => return Err(unreachable(url, &cause)),
                Err(AttemptError::Transient(cause, pause)) => (cause, pause),
            };
            let length = part.metadata()?.len();
            failed_tries = if length > furthest { 0 } else { failed_tries + 1 };
            furthest = furthest.max(length);
            if failed_tries >= TRIES {
                return Err(unreachable(url, &format!("{cause}, {TRIES} times in a row")));
            }
            tracing::debug!("the download stopped at byte {length} and is tried again: {cause}");
            std::thread::sleep(pause.unwrap_or(FIRST_PAUSE * 2_u32.pow(failed_tries)).min(LONGEST_PAUSE));
        }
    }

    /// `shown` is the number of bytes that the task has been told of, so that it counts no byte twice after a retry.
    fn attempt(
        &self,
        url: &Url,
        part: &mut File,
        task: &dyn Task,
        shown: &mut Option<u64>,
    ) -> Result<(), AttemptError> {
        let mut offset = part.seek(SeekFrom::End(0)).map_err(AttemptError::Disk)?;
        let mut request = self.client().map_err(AttemptError::Permanent)?.get(url.clone());
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
        }
        let mut response = request.send().map_err(|error| AttemptError::Transient(cause_of(&error), None))?;
        let answer = format!("the server answers {}", response.status());
        match response.status() {
            // The partial file is already complete, or too long. The hash will tell which.
            StatusCode::RANGE_NOT_SATISFIABLE if offset > 0 => return Ok(()),
            StatusCode::PARTIAL_CONTENT
                if header(&response, CONTENT_RANGE).starts_with(&format!("bytes {offset}-")) => {}
            StatusCode::PARTIAL_CONTENT => {
                return Err(restart(part).map_or_else(AttemptError::Disk, |_| AttemptError::Transient(answer, None)));
            }
            // A server that ignores Range sends the whole file again.
            status if status.is_success() => offset = restart(part).map_err(AttemptError::Disk)?,
            status if is_busy(status) => {
                return Err(AttemptError::Transient(answer, parse_retry_after(header(&response, RETRY_AFTER))));
            }
            _ => return Err(AttemptError::Permanent(answer)),
        }
        // Without a length, a dropped connection would look like the end of the file, so ask for the size separately.
        let size = total_size(&response).or_else(|| total_size(&self.first_byte(url).ok()?.ok()?));
        if shown.is_none() {
            task.expect(size.unwrap_or(offset));
        }
        let (shown, mut block) = (shown.get_or_insert(0), vec![0; 128 << 10]);
        let interrupted = |error: io::Error| AttemptError::Transient(cause_of(&error), None);
        while let count @ 1.. = response.read(&mut block).map_err(interrupted)? {
            part.write_all(&block[..count]).map_err(AttemptError::Disk)?;
            offset += count as u64;
            task.advance(offset.saturating_sub(*shown));
            *shown = offset.max(*shown);
        }
        match size.filter(|size| offset < *size) {
            Some(size) => Err(AttemptError::Transient(format!("the answer ends after {offset} of {size} bytes"), None)),
            None => Ok(()),
        }
    }

    /// Requests only the file's first byte, because some servers refuse HEAD.
    fn first_byte(&self, url: &Url) -> Result<reqwest::Result<Response>, String> {
        let request = self.client()?.get(url.clone()).header(RANGE, "bytes=0-0");
        Ok(request.timeout(self.read_timeout.min(2 * CONNECT_TIMEOUT)).send())
    }

    fn client(&self) -> Result<&Client, String> {
        let build = || {
            let builder = Client::builder().user_agent(concat!("gpuenv/", env!("CARGO_PKG_VERSION")));
            // After a redirect, `Referer` would give the next server the query, which may hold a signature.
            let builder = self.proxies.iter().cloned().fold(builder.no_proxy().referer(false), ClientBuilder::proxy);
            let builder = builder.connect_timeout(CONNECT_TIMEOUT).timeout(self.read_timeout);
            builder.build().map_err(|error| cause_of(&error))
        };
        self.client.get_or_init(build).as_ref().map_err(Clone::clone)
    }
}

fn restart(part: &mut File) -> io::Result<u64> {
    part.set_len(0)?;
    part.seek(SeekFrom::Start(0))
}

/// Fails if the response is an HTML page. Some servers label every file as HTML, so the first byte is checked too.
fn refuse_web_page(mut response: Response) -> Result<(), String> {
    let mut first = [0];
    let is_page = header(&response, CONTENT_TYPE).starts_with("text/html")
        && response.read_exact(&mut first).is_ok()
        && b"<\xef \t\r\n".contains(&first[0]);
    if is_page { Err("the server answers with an HTML page, perhaps one that asks for a login".into()) } else { Ok(()) }
}

fn total_size(response: &Response) -> Option<u64> {
    match response.status() {
        StatusCode::PARTIAL_CONTENT => header(response, CONTENT_RANGE).rsplit('/').next()?.parse().ok(),
        status => response.content_length().filter(|_| status.is_success()),
    }
}

/// `Retry-After` holds seconds or a date.
fn parse_retry_after(retry_after: &str) -> Option<Duration> {
    let until = || httpdate::parse_http_date(retry_after).ok()?.duration_since(SystemTime::now()).ok();
    retry_after.parse().ok().map(Duration::from_secs).or_else(until)
}

fn is_busy(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502 | 503 | 504)
}

fn header(response: &Response, name: reqwest::header::HeaderName) -> &str {
    response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().trim()
}

/// The innermost error is the one that says what happened.
fn cause_of(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |error| error.source()).last();
    match innermost.map(|error| hide_secrets(&error.to_string())).unwrap_or_default() {
        cause if cause.contains("certificate") => format!("{cause}; {}", super::trust::advice()),
        cause => cause,
    }
}

fn unreachable(url: &Url, cause: &str) -> Error {
    ErrorCode::Unreachable.error(format!("could not download {}: {cause}", SafeUrl::from(url.clone())))
}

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
fn proxies(variables: &Variables) -> Vec<Proxy> {
    let named = |name: &str| variables.get(&name.to_ascii_uppercase()).or_else(|| variables.get(name));
    let exceptions = named("no_proxy").and_then(|list| NoProxy::from_string(list));
    let (http, https) = (named("http_proxy").map(Proxy::http), named("https_proxy").map(Proxy::https));
    let proxies = [http, https, named("all_proxy").map(Proxy::all)];
    proxies.into_iter().flatten().flatten().map(|proxy| proxy.no_proxy(exceptions.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_given_in_seconds_or_as_a_date() {
        assert_eq!(parse_retry_after("6"), Some(Duration::from_secs(6)));
        assert!(parse_retry_after("Fri, 31 Dec 9999 23:59:59 GMT").unwrap() > LONGEST_PAUSE);
        assert_eq!((parse_retry_after("Sun, 06 Nov 1994 08:49:37 GMT"), parse_retry_after("soon")), (None, None));
    }
}
