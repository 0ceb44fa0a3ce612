//! `gpuenv rdma` and `gpuenv rdma bench`.

use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgGroup, value_parser};

use super::flags::{HostArgs, timeout, usage_error};
use super::output::{self, Output};
use crate::ops::{self, Context};
use crate::report;
use crate::stack::Result;
use crate::store::EnvName;
use crate::verify::rdma::bench::{BenchOptions, BenchRole, GpuChoice, Measure, Operation, Test};
use crate::verify::rdma::map::Map;

/// perftest's own limit.
const LARGEST_MESSAGE: u64 = (1 << 31) - 1;

/// Show the RDMA ports and which to use, or measure them with perftest
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(after_help = "Examples:\n  gpuenv rdma\n  gpuenv rdma bench --to node02 --ssh")]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    host: HostArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Command {
    Bench(Box<BenchArgs>),
}

/// Measure bandwidth or latency between two ports, with perftest
#[derive(clap::Args)]
#[command(group = ArgGroup::new("role").required(true))]
#[command(after_help = "Examples:
  gpuenv rdma bench --to node02 --ssh            # starts both ends
  gpuenv rdma bench --server --op read --latency # on node02, and then
  gpuenv rdma bench --to node02 --op read --latency
  gpuenv rdma bench --loopback --all-sizes")]
struct BenchArgs {
    /// Wait for one client. Give both ends the same options
    #[arg(long, group = "role")]
    server: bool,
    /// Be the client of this host, given by name or IP address
    #[arg(long, group = "role", value_name = "HOST")]
    to: Option<String>,
    /// Run both ends on this host
    #[arg(long, group = "role")]
    loopback: bool,
    /// Start the server on HOST through ssh
    #[arg(long, conflicts_with_all = ["server", "loopback"])]
    ssh: bool,
    /// write, read, send or atomic
    #[arg(long, value_name = "OPERATION", default_value = "write")]
    op: Operation,
    /// Measure latency instead of bandwidth
    #[arg(long)]
    latency: bool,
    /// The size of a message, such as 4096, 64K or 1M
    #[arg(short, long, value_name = "BYTES", value_parser = bytes)]
    size: Option<u64>,
    /// Measure every size from 2 bytes to 8 MiB, and draw a chart
    #[arg(short, long, conflicts_with_all = ["size", "duration"])]
    all_sizes: bool,
    /// How many messages to send
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = value_parser!(u32).range(5..), alias = "iters")]
    iterations: Option<u32>,
    /// Send for this many seconds instead
    #[arg(short = 'D', long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..), conflicts_with = "iterations")]
    duration: Option<u32>,
    /// Connect through rdma_cm. HOST must then be the address of an RDMA port
    #[arg(short = 'R', long)]
    rdma_cm: bool,
    /// Use the memory of this GPU, or of the one nearest to the port
    #[arg(long, value_name = "INDEX")]
    gpu: Option<Option<usize>>,
    /// The port to use: mlx5_0, mlx5_0:2, a network interface or its address [default: an active one]
    #[arg(short, long, value_name = "NAME")]
    device: Option<String>,
    /// The server's port, with --loopback or --ssh
    #[arg(long, value_name = "NAME", conflicts_with = "server")]
    peer_device: Option<String>,
    /// The GID index [default: on RoCE, that of the routable RoCE v2 address]
    #[arg(short = 'x', long, value_name = "INDEX", conflicts_with = "rdma_cm")]
    gid_index: Option<u32>,
    /// The TCP port on which the server listens [default: 18515]
    #[arg(short, long, value_parser = value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Give up after this long, not counting --duration
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = timeout)]
    timeout: Duration,
    /// Use the perftest of this environment
    #[arg(long, value_name = "ENV")]
    env: Option<EnvName>,
    #[command(flatten)]
    output: Output,
    /// Further arguments for perftest, such as `-- -q 4`
    #[arg(last = true, value_name = "PERFTEST ARGUMENTS")]
    extra: Vec<String>,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    if let Some(Command::Bench(bench)) = args.command {
        return run_bench(&bench, context);
    }
    args.output.show(&Map::of(&args.host.source().facts(context)?)?, report::rdma::map)?;
    Ok(ExitCode::SUCCESS)
}

fn run_bench(args: &BenchArgs, context: &Context) -> Result<ExitCode> {
    let announce = |command: &str| {
        let line = report::rdma::command(command);
        if args.output.is_json() || output::print(&format!("{line}\n")).is_err() {
            ops::note(&line);
        }
    };
    let bench = ops::rdma_bench(context, args.env.as_ref(), &args.request()?, &announce)?;
    args.output.finish(&bench, report::rdma::bench, bench.status)
}

impl BenchArgs {
    fn request(&self) -> Result<BenchOptions> {
        let role = match &self.to {
            Some(_) if self.peer_device.is_some() && !self.ssh => {
                let hint = "give --device to the server instead";
                return Err(usage_error("--peer-device needs --ssh or --loopback", hint));
            }
            Some(host) => BenchRole::Client { host: host.trim().to_owned(), ssh: self.ssh },
            None if self.server => BenchRole::Server,
            None => BenchRole::Loopback,
        };
        let test = Test {
            operation: self.op,
            measure: if self.latency { Measure::Latency } else { Measure::Bandwidth },
            bytes: self.size,
            all_sizes: self.all_sizes,
            iterations: self.iterations,
            seconds: self.duration,
            rdma_cm: self.rdma_cm,
            gpu: self.gpu.map(|index| index.map_or(GpuChoice::Nearest, GpuChoice::Index)),
            extra: self.extra.clone(),
        };
        let (device, peer_device) = (self.device.clone(), self.peer_device.clone());
        let Self { gid_index, port, timeout, .. } = *self;
        Ok(BenchOptions { role, test, device, peer_device, gid_index, port, timeout })
    }
}

/// Parses a message size. Its units are powers of 1024, as in perftest.
fn bytes(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_uppercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let factor = match text.strip_prefix(number).unwrap_or_default() {
        "" | "B" => Some(1),
        "K" | "KB" | "KIB" => Some(1 << 10),
        "M" | "MB" | "MIB" => Some(1 << 20),
        "G" | "GB" | "GIB" => Some(1 << 30),
        _ => None,
    };
    let bytes = factor.and_then(|factor| number.trim().parse::<u64>().ok()?.checked_mul(factor));
    let bytes = bytes.filter(|bytes| (1..=LARGEST_MESSAGE).contains(bytes));
    bytes.ok_or("give a size below 2G, such as 4096, 64K or 1M".into())
}
