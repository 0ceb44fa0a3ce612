//! Runs a benchmark's plan, and turns the output into the report that `gpuenv rdma bench` prints.

use std::io;
use std::time::Duration;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::error::{BenchError, BenchResult};
use super::failure::{self, EndpointRun};
use super::options::{BenchOptions, LocalHost};
use super::plan::{BenchPlan, BenchPlanner, Invocation};
use super::table::{self, BANDWIDTH, LATENCY, ResultRow};
use super::{Endpoint, Measure, Operation, host, retry};
use crate::process::{self, Output};
use crate::stack::document::Format;
use crate::stack::{Error, Finding, FindingId, Report, Result, Status};
use crate::verify::rdma::diagnosis::{Diagnosis, check_inspected};

const RESULT: FindingId = FindingId::PerftestResult;

#[derive(Serialize, JsonSchema)]
pub struct Bench {
    format: Format,
    kind: &'static str,
    gpuenv: &'static str,
    pub status: Status,
    pub host: Option<String>,
    pub operation: Operation,
    pub measure: Measure,
    pub gpu_memory: bool,
    pub client: Option<Endpoint>,
    pub server: Option<Endpoint>,
    /// The rate of the slower port, among those whose rate is known.
    pub line_rate_gbit_s: Option<f64>,
    pub commands: Vec<String>,
    /// One row for each message size. A server does not always receive them.
    pub results: Vec<ResultRow>,
    pub findings: Vec<Finding>,
}

pub fn run(options: &BenchOptions, local: &LocalHost) -> Result<Bench> {
    options.test.check()?;
    check_inspected(local.facts)?;
    let mut bench = Bench {
        format: Format,
        kind: "rdma-bench",
        gpuenv: env!("CARGO_PKG_VERSION"),
        status: Status::Skip,
        host: local.facts.node.hostname.clone(),
        operation: options.test.operation,
        measure: options.test.measure,
        gpu_memory: options.test.gpu.is_some(),
        client: None,
        server: None,
        line_rate_gbit_s: None,
        commands: Vec::new(),
        results: Vec::new(),
        findings: Vec::new(),
    };
    match measure(options, local, &mut bench) {
        Ok(()) => {}
        Err(BenchError::Failed(finding)) => bench.findings.push(*finding),
        Err(BenchError::Error(error)) => return Err(error),
    }
    Ok(Bench { status: Report::status_of(&bench.findings), ..bench })
}

fn measure(options: &BenchOptions, local: &LocalHost, bench: &mut Bench) -> BenchResult<()> {
    let diagnosis = Diagnosis::of(local.facts, local.matrix);
    let planner = BenchPlanner::new(options, local, &diagnosis)?;
    let program = host::find_program(&options.test, local.facts, local.variables)?;
    let plan = planner.plan(&program)?;
    let invocations: Vec<&Invocation> = plan.server.iter().chain(&plan.client).collect();
    bench.server = plan.server.as_ref().map(|server| server.end.clone());
    bench.client = plan.client.as_ref().map(|client| client.end.clone());
    bench.line_rate_gbit_s = invocations.iter().filter_map(|one| one.end.line_rate_gbit_s).reduce(f64::min);
    bench.commands = invocations.iter().map(|invocation| invocation.host.spell(&invocation.arguments)).collect();
    bench.commands.iter().for_each(|command| (local.announce)(command));

    let deadline = options.timeout.saturating_add(Duration::from_secs(options.test.seconds.unwrap_or(0).into()));
    let outputs = start(&plan, deadline).map_err(Error::from)?;
    let remote = plan.remote.as_ref().map(|facts| Diagnosis::of(facts, local.matrix));
    let mut runs = Vec::new();
    for (Invocation { host, end, .. }, output) in invocations.into_iter().zip(outputs) {
        let diagnosis = if host.ssh.is_some() { remote.as_ref() } else { Some(&diagnosis) };
        runs.push(EndpointRun { end, diagnosis, output });
    }
    bench.results = runs.last().map(|run| table::parse(&run.output.stdout)).unwrap_or_default();
    if let Some(failure) = failure::explain(&runs, &options.test, plan.server_address.as_deref()) {
        return Err(failure.into());
    }
    bench.findings.extend(failure::unequal_versions(&runs));
    let result = runs.last().map(|run| retry::note_clock_failure(result(bench, &run.output), &run.output));
    bench.findings.extend(result);
    Ok(())
}

/// Returns the server's output before the client's.
fn start(plan: &BenchPlan, deadline: Duration) -> io::Result<Vec<Output>> {
    let command = |invocation: &Invocation| invocation.host.perftest(&invocation.arguments);
    Ok(match (plan.server.as_ref().map(command), plan.client.as_ref().map(command)) {
        (Some(mut server), Some(mut client)) => retry::until_timed(|| retry::both(&mut server, &mut client, deadline))?,
        (Some(mut server), None) => vec![process::run(&mut server, deadline)?],
        (None, Some(mut client)) => vec![retry::client_alone(&mut client, deadline)?],
        (None, None) => Vec::new(),
    })
}

/// Reports the best bandwidth or the lowest latency. Exit code 0 without a measurement is a failure.
fn result(bench: &Bench, output: &Output) -> Finding {
    let subject = bench.client.iter().chain(&bench.server).map(Endpoint::name).join(" to ");
    let best = |name: &'static str, sign: f64| {
        let measured = |row: &ResultRow| Some((name, row.measured(name)?, row.bytes));
        bench.results.iter().filter_map(measured).max_by(|a, b| (sign * a.1).total_cmp(&(sign * b.1)))
    };
    let Some((name, value, bytes)) = best(BANDWIDTH, 1.0).or_else(|| best(LATENCY, -1.0)) else {
        if bench.client.is_none() {
            let summary = format!("{subject} served the test; the client has the results");
            return Finding::info(RESULT, subject, summary);
        }
        let finding = Finding::fail(FindingId::PerftestFailed, subject, "perftest ended without measuring anything");
        return Finding { evidence: failure::last_errors(output), ..finding };
    };
    let share = |rate: f64| format!(", {:.0}% of the line rate of {rate} Gb/s", 100.0 * value / rate);
    let decimals = if value < 1.0 { 6 } else { 2 };
    let figure = match name {
        BANDWIDTH => format!("{value:.decimals$} Gb/s{}", bench.line_rate_gbit_s.map(share).unwrap_or_default()),
        _ => format!("{value:.2} µs on average"),
    };
    let memory = if bench.gpu_memory { " in GPU memory" } else { "" };
    let summary = format!("{} of {bytes} bytes{memory}, {subject}: {figure}", bench.operation);
    Finding { measured: [(name.to_owned(), value)].into(), ..Finding::ok(RESULT, subject, summary) }
}
