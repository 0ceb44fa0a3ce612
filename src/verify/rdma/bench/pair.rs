//! Runs perftest's client, alone or with its server, and retries the client until the server is listening.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use super::failure::{STOPPED, found_no_server};
use crate::process::{self, End, Output, Running};

const PAUSE: Duration = Duration::from_millis(100);

/// How long the client retries a server that the user starts separately.
const TIMEOUT: Duration = Duration::from_secs(5);

/// How long the client retries a server that gpuenv started and that is still running.
const OWN_SERVER_TIMEOUT: Duration = Duration::from_secs(30);

/// How long one end may keep running after the other has exited.
const LINGER: Duration = Duration::from_secs(5);

/// Retries the client itself, because the server accepts only one connection and a test connection would use it up.
pub fn client_alone(client: &mut Command, deadline: Duration) -> io::Result<Output> {
    let started = Instant::now();
    loop {
        let output = process::run(client, deadline)?;
        if !found_no_server(&output) || started.elapsed() >= TIMEOUT.min(deadline) {
            return Ok(output);
        }
        std::thread::sleep(PAUSE);
    }
}

/// Returns the server's output and the client's output.
pub fn both(server: &mut Command, client: &mut Command, deadline: Duration) -> io::Result<Vec<Output>> {
    let started = Instant::now();
    let (mut serving, mut running) = (Running::start(server)?, Running::start(client)?);
    loop {
        serving = match serving.wait(PAUSE) {
            Ok(served) => return Ok(vec![served, linger(running)]),
            Err(serving) => *serving,
        };
        running = match running.wait(Duration::ZERO) {
            Ok(output) if found_no_server(&output) && started.elapsed() < OWN_SERVER_TIMEOUT.min(deadline) => {
                Running::start(client)?
            }
            Ok(output) => return Ok(vec![linger(serving), output]),
            Err(running) if started.elapsed() < deadline => *running,
            Err(running) => return Ok(vec![serving.stop(STOPPED), running.stop(End::TimedOut(deadline))]),
        };
    }
}

fn linger(running: Running) -> Output {
    running.wait(LINGER).unwrap_or_else(|running| running.stop(STOPPED))
}
