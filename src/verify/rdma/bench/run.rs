//! Carries out a plan and judges what came of it.

use std::io;
use std::time::Duration;

use super::failure::{self, Ran};
use super::plan::{Part, Plan, Planner};
use super::table::{self, BANDWIDTH, LATENCY, Row};
use super::{Bench, End, Here, Request, Stopped, clock, pair, side};
use crate::process::{self, Output};
use crate::stack::{Error, Finding, FindingId, Status};
use crate::verify::rdma::causes::Causes;

const RESULT: FindingId = FindingId::PerftestResult;

pub(super) fn measure(request: &Request, here: &Here, bench: &mut Bench) -> Stopped<()> {
    let causes = Causes::of(here.facts, here.matrix);
    let planner = Planner::new(request, here, &causes)?;
    let program = side::find_program(&request.test, here.facts, here.variables)?;
    let plan = planner.plan(&program)?;
    let parts: Vec<&Part> = plan.server.iter().chain(&plan.client).collect();
    [bench.server, bench.client] = [&plan.server, &plan.client].map(|part| part.as_ref().map(|part| part.end.clone()));
    bench.line_rate_gbit_s = parts.iter().filter_map(|part| part.end.line_rate_gbit_s).reduce(f64::min);
    bench.commands = parts.iter().map(|part| part.side.spell(&part.arguments)).collect();
    bench.commands.iter().for_each(|command| (here.announce)(command));

    let deadline = request.timeout.saturating_add(Duration::from_secs(request.test.seconds.unwrap_or(0).into()));
    let outputs = start(&plan, deadline).map_err(Error::from)?;
    let far = plan.far.as_ref().map(|facts| Causes::of(facts, here.matrix));
    let causes_of = |part: &Part| if part.side.ssh.is_some() { far.as_ref() } else { Some(&causes) };
    let runs: Vec<Ran> = parts
        .iter()
        .zip(outputs)
        .map(|(part, output)| Ran { end: &part.end, causes: causes_of(part), output })
        .collect();
    bench.results = runs.last().map(|ran| table::parse(&ran.output.stdout)).unwrap_or_default();
    if let Some(failure) = failure::explain(&runs, &request.test, plan.meeting.as_deref()) {
        return Err(failure.into());
    }
    bench.findings.extend(failure::unequal_versions(&runs));
    let result = runs.last().map(|ran| clock::qualify(result(bench, &ran.output), &ran.output));
    bench.findings.extend(result);
    Ok(())
}

/// The server's output comes before the client's.
fn start(plan: &Plan, deadline: Duration) -> io::Result<Vec<Output>> {
    let command = |part: &Part| part.side.perftest(&part.arguments);
    Ok(match (plan.server.as_ref().map(command), plan.client.as_ref().map(command)) {
        (Some(mut server), Some(mut client)) => {
            clock::until_timed(|| Ok(<[Output; 2]>::from(pair::both(&mut server, &mut client, deadline)?).into()))?
        }
        (Some(mut server), None) => vec![process::run(&mut server, deadline)?],
        (None, Some(mut client)) => vec![pair::client_alone(&mut client, deadline)?],
        (None, None) => Vec::new(),
    })
}

/// The best bandwidth, or the lowest latency. An exit code of 0 is not enough for a pass.
fn result(bench: &Bench, output: &Output) -> Finding {
    let names: Vec<String> = bench.client.iter().chain(&bench.server).map(End::name).collect();
    let subject = names.join(" to ");
    let best = |name: &'static str, sign: f64| {
        let measured = |row: &Row| Some((name, row.measured(name)?, row.bytes));
        bench.results.iter().filter_map(measured).max_by(|a, b| (sign * a.1).total_cmp(&(sign * b.1)))
    };
    let Some((name, value, bytes)) = best(BANDWIDTH, 1.0).or_else(|| best(LATENCY, -1.0)) else {
        if bench.client.is_none() {
            return Finding::new(
                Status::Info,
                RESULT,
                &subject,
                format!("{subject} served the test; the client has the figures"),
            );
        }
        let finding =
            Finding::new(Status::Fail, FindingId::PerftestFailed, subject, "perftest ended without measuring anything");
        return Finding { evidence: failure::last_words(output), ..finding };
    };
    let share = |rate: f64| format!(", {:.0}% of the line rate of {rate} Gb/s", 100.0 * value / rate);
    let figure = match name {
        BANDWIDTH => format!(
            "{value:.*} Gb/s{}",
            if value < 1.0 { 6 } else { 2 },
            bench.line_rate_gbit_s.map(share).unwrap_or_default()
        ),
        _ => format!("{value:.2} µs on average"),
    };
    let memory = if bench.gpu_memory { " in GPU memory" } else { "" };
    let summary = format!("{} of {bytes} bytes{memory}, {subject}: {figure}", bench.operation);
    Finding { measured: [(name.to_owned(), value)].into(), ..Finding::new(Status::Ok, RESULT, subject, summary) }
}
