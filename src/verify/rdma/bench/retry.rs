//! Runs perftest's client, alone or with its server, and retries the client until the server is listening.
//!
//! A run is also repeated if perftest fails to calibrate its clock. perftest measures the processor's frequency for each
//! row that it prints (`src/get_clock.c`). On a busy processor that can fail, and perftest then prints zero or infinity
//! and still exits 0. This says nothing about the link.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use super::failure::{STOPPED, found_no_server, printed};
use super::table::{self, ResultRow};
use crate::process::{self, End, Output, Running};
use crate::stack::{Finding, Status};

const CALIBRATION_ERROR: &str = "Correlation coefficient r^2";
const TRIES: usize = 3;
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

/// Retries both ends while a calibration failure is the only reason that the client, the last output, has no result.
pub(super) fn until_timed(mut run: impl FnMut() -> io::Result<Vec<Output>>) -> io::Result<Vec<Output>> {
    let is_timed = |client: &Output| table::parse(&client.stdout).iter().any(ResultRow::is_timed);
    let is_untimed = |client: &Output| printed(client, CALIBRATION_ERROR) && !is_timed(client);
    for _ in 1..TRIES {
        let outputs = run()?;
        if !(outputs.iter().all(|output| output.end.success()) && outputs.last().is_some_and(is_untimed)) {
            return Ok(outputs);
        }
    }
    run()
}

/// Notes a calibration failure in the result, without changing its status.
pub(super) fn note_clock_failure(result: Finding, client: &Output) -> Finding {
    match result.status {
        Status::Fail if printed(client, CALIBRATION_ERROR) => {
            let summary = "perftest could not time the processor's clock, so it measured nothing".into();
            let fix = "run it again when the node is less busy; this is no sign of a fault in the link";
            Finding { summary, ..result }.fix(fix)
        }
        Status::Ok if printed(client, CALIBRATION_ERROR) => {
            result.evidence("a size that is missing or at zero was not measured: perftest could not time the clock")
        }
        _ => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::End::Exited;

    const DISTURBED: &str = "Correlation coefficient r^2: 0.887364 < 0.9";

    fn client(code: i32, rows: &str, stderr: &str) -> Output {
        let stdout = format!("#bytes #iterations BW average[Gb/sec] MsgRate[Mpps]\n{rows}");
        Output { end: Exited(code), stdout, stderr: stderr.into() }
    }

    fn tries(mut outcome: impl FnMut(usize) -> Output) -> usize {
        let mut count = 0;
        let run = || {
            count += 1;
            Ok(vec![outcome(count)])
        };
        until_timed(run).unwrap();
        count
    }

    #[test]
    fn only_a_run_that_the_clock_left_without_figures_is_repeated() {
        let untimed = || client(0, "8 5 0.00 0.000000", DISTURBED);
        assert_eq!(tries(|count| if count == 1 { untimed() } else { client(0, "8 5 1.5 2", "") }), 2);
        assert_eq!(tries(|_| untimed()), TRIES);
        assert_eq!(tries(|_| client(0, "8 0 1.5 2", DISTURBED)), TRIES);
        assert_eq!(tries(|_| client(0, "8 5 0.00 0.000000\n16 5 1.5 2", DISTURBED)), 1);
        assert_eq!(tries(|_| client(0, "", "")), 1);
        assert_eq!(tries(|_| client(1, "", DISTURBED)), 1);
    }

    #[test]
    fn the_clock_is_named_and_no_failure_becomes_a_pass() {
        let judged = |status, stderr| {
            let result = Finding::new(status, crate::stack::FindingId::PerftestResult, "", "as it was");
            note_clock_failure(result, &client(0, "", stderr))
        };
        let failed = judged(Status::Fail, DISTURBED);
        assert_eq!(failed.status, Status::Fail);
        assert!(failed.summary.contains("clock"));
        assert!(!failed.fix.is_empty());
        assert!(judged(Status::Ok, DISTURBED).evidence[0].contains("was not measured"));
        assert_eq!(judged(Status::Fail, "").summary, "as it was");
    }
}
