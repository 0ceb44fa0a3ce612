//! HTTP with resuming and retries. Proxies and private CAs come from the usual variables.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use reqwest::blocking::{Client, ClientBuilder, Response};
use reqwest::header::{CONTENT_RANGE, CONTENT_TYPE, RANGE, RETRY_AFTER};
use reqwest::{Proxy, StatusCode, Url};

use crate::host::Variables;
use crate::install::Task;
use crate::stack::{Error, ErrorCode, Result, SafeUrl, hide_secrets};

const STALL_VARIABLE: &str = "GPUENV_HTTP_TIMEOUT";
const STALL: Duration = Duration::from_secs(30);
const CONNECT: Duration = Duration::from_secs(5);
/// Tries in a row that bring no new byte.
const TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Http {
    client: OnceLock<Result<Client, String>>,
    proxies: Vec<Proxy>,
    stall: Duration,
    /// Servers that could not be connected to, with the cause, so that planning again does not wait for each anew.
    dead: Mutex<BTreeMap<String, String>>,
}

enum Failure {
    /// Worth another try, perhaps after a pause that the server asked for.
    Passing(String, Option<Duration>),
    Lasting(String),
    Disk(io::Error),
}

impl Http {
    pub fn new(variables: &Variables) -> Result<Self> {
        let stall = variables.get(STALL_VARIABLE).map(|text| humantime::parse_duration(text.trim())).transpose();
        let stall = stall.map_err(|cause| {
            Error::new(ErrorCode::Usage, format!("{STALL_VARIABLE}: {cause}")).hint("write it as 90s or 5m")
        })?;
        let proxies = super::proxy::proxies(variables);
        Ok(Self { client: OnceLock::new(), proxies, stall: stall.unwrap_or(STALL), dead: Mutex::default() })
    }

    /// Whether the file is there, without reading it. A server that is only busy counts as reachable.
    pub fn probe(&self, url: &Url) -> Result<(), String> {
        let server = url.origin().ascii_serialization();
        let dead = || self.dead.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cause) = dead().get(&server) {
            return Err(cause.clone());
        }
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
        let (mut fruitless, mut furthest, mut meter) = (0, part.metadata()?.len(), Meter { task, shown: None });
        loop {
            let (cause, pause) = match self.attempt(url, part, &mut meter) {
                Ok(()) => return Ok(()),
                Err(Failure::Disk(error)) => return Err(error.into()),
                Err(Failure::Lasting(cause)) => return Err(unreachable(url, &cause)),
                Err(Failure::Passing(cause, pause)) => (cause, pause),
            };
            let length = part.metadata()?.len();
            fruitless = if length > furthest { 0 } else { fruitless + 1 };
            furthest = furthest.max(length);
            if fruitless >= TRIES {
                return Err(unreachable(url, &format!("{cause}, {TRIES} times in a row")));
            }
            std::thread::sleep(pause.unwrap_or(FIRST_PAUSE * 2_u32.pow(fruitless)).min(LONGEST_PAUSE));
        }
    }

    fn attempt(&self, url: &Url, part: &mut File, meter: &mut Meter) -> Result<(), Failure> {
        let mut offset = part.seek(SeekFrom::End(0)).map_err(Failure::Disk)?;
        let mut request = self.client().map_err(Failure::Lasting)?.get(url.clone());
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
        }
        let mut response = request.send().map_err(|error| Failure::Passing(cause_of(&error), None))?;
        let answer = format!("the server answers {}", response.status());
        match response.status() {
            // The part is whole already, or too long; the hash will tell.
            StatusCode::RANGE_NOT_SATISFIABLE if offset > 0 => return Ok(()),
            StatusCode::PARTIAL_CONTENT
                if header(&response, CONTENT_RANGE).starts_with(&format!("bytes {offset}-")) => {}
            StatusCode::PARTIAL_CONTENT => {
                return Err(restart(part).map_or_else(Failure::Disk, |_| Failure::Passing(answer, None)));
            }
            // A server that ignores Range sends the whole file again.
            status if status.is_success() => offset = restart(part).map_err(Failure::Disk)?,
            status if is_busy(status) => {
                return Err(Failure::Passing(answer, pause_of(header(&response, RETRY_AFTER))));
            }
            _ => return Err(Failure::Lasting(answer)),
        }
        // Where the answer has no length, a cut connection looks like the file's end.
        let size = size_of_whole(&response).or_else(|| size_of_whole(&self.first_byte(url).ok()?.ok()?));
        meter.begin(size.unwrap_or(offset));
        let mut block = vec![0; 128 << 10];
        while let count @ 1.. = response.read(&mut block).map_err(|error| Failure::Passing(cause_of(&error), None))? {
            part.write_all(&block[..count]).map_err(Failure::Disk)?;
            offset += count as u64;
            meter.reach(offset);
        }
        match size.filter(|size| offset < *size) {
            Some(size) => Err(Failure::Passing(format!("the answer ends after {offset} of {size} bytes"), None)),
            None => Ok(()),
        }
    }

    /// Some servers refuse HEAD.
    fn first_byte(&self, url: &Url) -> Result<reqwest::Result<Response>, String> {
        Ok(self.client()?.get(url.clone()).header(RANGE, "bytes=0-0").timeout(self.stall.min(2 * CONNECT)).send())
    }

    fn client(&self) -> Result<&Client, String> {
        let build = || {
            let builder = Client::builder().user_agent(concat!("gpuenv/", env!("CARGO_PKG_VERSION")));
            // After a redirect, `Referer` would tell the next server the query, and so a signature.
            let builder = self.proxies.iter().cloned().fold(builder.no_proxy().referer(false), ClientBuilder::proxy);
            builder.connect_timeout(CONNECT).timeout(self.stall).build().map_err(|error| cause_of(&error))
        };
        self.client.get_or_init(build).as_ref().map_err(Clone::clone)
    }
}

/// Counts each byte of a file once, however often it is sent.
struct Meter<'a> {
    task: &'a dyn Task,
    shown: Option<u64>,
}

impl Meter<'_> {
    fn begin(&mut self, length: u64) {
        if self.shown.is_none() {
            self.task.expect(length);
            self.shown = Some(0);
        }
    }

    fn reach(&mut self, offset: u64) {
        let shown = self.shown.unwrap_or(0);
        self.task.advance(offset.saturating_sub(shown));
        self.shown = Some(shown.max(offset));
    }
}

fn restart(part: &mut File) -> io::Result<u64> {
    part.set_len(0)?;
    part.seek(SeekFrom::Start(0))
}

/// Some servers call every file HTML, so its first byte must agree.
fn refuse_web_page(mut response: Response) -> Result<(), String> {
    let mut first = [0];
    let is_page = header(&response, CONTENT_TYPE).starts_with("text/html")
        && response.read_exact(&mut first).is_ok()
        && b"<\xef \t\r\n".contains(&first[0]);
    if is_page { Err("the server answers with an HTML page, perhaps one that asks for a login".into()) } else { Ok(()) }
}

fn size_of_whole(response: &Response) -> Option<u64> {
    match response.status() {
        StatusCode::PARTIAL_CONTENT => header(response, CONTENT_RANGE).rsplit('/').next()?.parse().ok(),
        status => response.content_length().filter(|_| status.is_success()),
    }
}

/// `Retry-After` holds seconds or a date.
fn pause_of(retry_after: &str) -> Option<Duration> {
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
    Error::new(ErrorCode::Unreachable, format!("could not download {}: {cause}", SafeUrl::from(url.clone())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_given_in_seconds_or_as_a_date() {
        assert_eq!(pause_of("6"), Some(Duration::from_secs(6)));
        assert!(pause_of("Fri, 31 Dec 9999 23:59:59 GMT").unwrap() > LONGEST_PAUSE);
        assert_eq!((pause_of("Sun, 06 Nov 1994 08:49:37 GMT"), pause_of("soon")), (None, None));
    }
}
