//! An HTTP server on loopback that misbehaves on demand. It serves as a proxy too.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Request {
    /// A path, or for a proxy a URL or `host:port`.
    pub target: String,
    /// The first byte that is asked for.
    pub from: usize,
    /// Whether the request only checks that the file exists.
    pub is_probe: bool,
    /// The number of earlier downloads of the same target. Probes do not count.
    pub earlier: usize,
    /// Each as `name: value`.
    pub headers: Vec<String>,
}

pub enum Reply {
    File(Vec<u8>),
    /// The whole file, whatever range is asked for.
    Whole(Vec<u8>),
    /// Closes the connection after this many bytes.
    Cut(Vec<u8>, usize),
    /// As `Cut`, with no length in the answer. Only a probe is told the file's size.
    Unsized(Vec<u8>, usize),
    /// Stops sending after this many bytes, and keeps the connection open.
    Stall(Vec<u8>, usize),
    /// Sends the file in ten parts, each after this pause.
    Slow(Vec<u8>, Duration),
    Status(u16),
    LoginPage,
    Redirect(String),
    /// Answers CONNECT with a tunnel to this port of loopback.
    Tunnel(u16),
}

pub const LOGIN_PAGE: &str = "\n<!DOCTYPE html><title>Log in</title>";

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (answer, requests) = (Arc::new(answer), server.requests.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (answer, requests) = (answer.clone(), requests.clone());
                std::thread::spawn(move || {
                    let request = read(&stream, &requests)?;
                    send(&mut stream, &request, answer(&request))
                });
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// The offset at which each download started. Probes do not count.
    pub fn downloads(&self) -> Vec<usize> {
        self.requests().iter().filter(|request| !request.is_probe).map(|request| request.from).collect()
    }
}

fn read(stream: &TcpStream, requests: &Mutex<Vec<Request>>) -> io::Result<Request> {
    let lines: Vec<String> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let target = lines.first().and_then(|line| line.split(' ').nth(1)).ok_or(io::ErrorKind::InvalidData)?.to_owned();
    let range = lines.iter().find_map(|line| line.strip_prefix("range: bytes=")).unwrap_or("0-");
    let mut requests = requests.lock().unwrap();
    let request = Request {
        earlier: requests.iter().filter(|other| other.target == target && !other.is_probe).count(),
        from: range.split('-').next().unwrap().parse().unwrap(),
        is_probe: range == "0-0",
        headers: lines[1..].to_vec(),
        target,
    };
    requests.push(request.clone());
    Ok(request)
}

fn send(stream: &mut TcpStream, request: &Request, reply: Reply) -> io::Result<()> {
    match reply {
        Reply::File(file) => body(stream, &file, request.from, usize::MAX),
        Reply::Whole(file) => body(stream, &file, 0, usize::MAX),
        Reply::Cut(file, count) => body(stream, &file, request.from, count),
        Reply::Unsized(file, _) if request.is_probe => {
            head(stream, 206, 1, &format!("Content-Range: bytes 0-0/{}\r\n", file.len()))
                .and(stream.write_all(&file[..1]))
        }
        Reply::Unsized(file, count) => {
            stream.write_all(&[b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", &file[..count]].concat())
        }
        Reply::Stall(file, count) => {
            body(stream, &file, request.from, count).and_then(|()| stream.read_to_end(&mut Vec::new())).map(drop)
        }
        Reply::Slow(file, pause) => {
            head(stream, 200, file.len(), "")?;
            file.chunks(file.len().div_ceil(10)).try_for_each(|part| {
                std::thread::sleep(pause);
                stream.write_all(part)
            })
        }
        Reply::Status(status) => head(stream, status, 0, "Retry-After: 0\r\n"),
        Reply::LoginPage => {
            head(stream, 200, LOGIN_PAGE.len(), "Content-Type: text/html; charset=utf-8\r\n")?;
            stream.write_all(LOGIN_PAGE.as_bytes())
        }
        Reply::Redirect(place) => head(stream, 302, 0, &format!("Location: {place}\r\n")),
        Reply::Tunnel(port) => {
            let mut far = TcpStream::connect(("127.0.0.1", port))?;
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let (mut from, mut to) = (stream.try_clone()?, far.try_clone()?);
            std::thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            io::copy(&mut far, stream).and(stream.shutdown(Shutdown::Both))
        }
    }
}

fn body(stream: &mut TcpStream, file: &[u8], from: usize, count: usize) -> io::Result<()> {
    let (rest, length) = (file.get(from..).unwrap_or_default(), file.len());
    match from {
        0 => head(stream, 200, length, "")?,
        _ if rest.is_empty() => head(stream, 416, 0, "")?,
        _ => head(stream, 206, rest.len(), &format!("Content-Range: bytes {from}-{}/{length}\r\n", length - 1))?,
    }
    stream.write_all(&rest[..count.min(rest.len())])
}

fn head(stream: &mut TcpStream, status: u16, length: usize, more: &str) -> io::Result<()> {
    stream.write_all(
        format!("HTTP/1.1 {status} X\r\nContent-Length: {length}\r\nConnection: close\r\n{more}\r\n").as_bytes(),
    )
}
