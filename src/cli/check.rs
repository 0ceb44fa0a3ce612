use std::process::ExitCode;

use super::Context;
use super::output::{Output, exit_code};
use super::versions::{MachineArgs, VersionArgs};
use crate::matrix::Matrix;
use crate::report;
use crate::stack::{Component, CudaHeader, Error, ErrorCode, GpuKind, Key, Result, Stack, Value, Version};

const EXAMPLE: &str = "gpuenv check --driver 535.54.03 --cuda 12.2 --nccl 2.19 --nvshmem 2.9 --gpu H100";

/// Judge a stack that you type, whatever this host has
///
/// A series or a range stands for the newest known release in it.
#[derive(clap::Args)]
#[command(after_help = format!("Example:\n  {EXAMPLE}"))]
pub struct Args {
    #[command(flatten)]
    machine: MachineArgs,
    /// Any other fact that rules ask about: clang=17, ubuntu=22.04, kernel=5.15, module=open, cuda-compat=13.0
    #[arg(long, value_name = "KEY=VALUE", value_parser = fact)]
    given: Vec<(Key, Value)>,
    /// Exit 1 on a warning too, or if the matrix can't vouch for the stack
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    versions: VersionArgs,
}

pub fn run(args: Args, context: &Context) -> Result<ExitCode> {
    let matrix = context.matrix()?;
    let (stack, gpus) = (args.stack(&matrix)?, args.gpus(&matrix)?);
    if gpus.is_empty() && stack == Stack::default() {
        return Err(Error::new(ErrorCode::Usage, "there is nothing to check")
            .hint(format!("name the versions, as in `{EXAMPLE}`; `gpuenv doctor` judges this host")));
    }
    let report = matrix.check(&stack, &gpus);
    args.output.show(&report, report::check::text)?;
    Ok(exit_code(report.status, args.strict))
}

impl Args {
    fn stack(&self, matrix: &Matrix) -> Result<Stack> {
        let mut wanted = self.versions.0.clone();
        wanted.extend(self.machine.driver.clone().map(|driver| (Component::DRIVER, driver)));
        wanted.extend(self.machine.ofed.as_deref().map(|text| matrix.typed_ofed(text)).transpose()?);
        let mut stack = Stack::default();
        for (component, requirement) in &wanted {
            stack.set(*component, matrix.newest_taken(*component, requirement)?);
        }
        stack.set(Key::Gcc, self.machine.gcc.clone());
        stack.set(Key::Gdrdrv, stack.version(Key::GDRCOPY).cloned());
        stack.set_cuda_header(stack.get(Key::CUDA).map(|_| CudaHeader::Stock));
        for (key, value) in &self.given {
            match value {
                Value::Version(version) => stack.set(*key, version.clone()),
                Value::Word(word) => stack.set_word(*key, word),
            }
        }
        Ok(stack)
    }

    fn gpus(&self, matrix: &Matrix) -> Result<Vec<GpuKind>> {
        let class = self.given.iter().rfind(|(key, _)| *key == Key::GpuClass);
        let class = class.and_then(|(_, word)| word.to_string().parse().ok());
        let kind = |text: &String| matrix.typed_gpu(text).map(|kind| GpuKind { class: class.or(kind.class), ..kind });
        self.machine.gpu.iter().map(kind).collect()
    }
}

fn fact(text: &str) -> Result<(Key, Value), String> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE, such as kernel=5.15")?;
    let key: Key = key.parse()?;
    if key.component().is_some() || matches!(key, Key::Gpu | Key::Gcc | Key::Mpi) {
        return Err(format!("{key} is given by a flag of its own; --help lists them"));
    }
    if key.words().is_empty() {
        let version = Version::leading(value).ok_or_else(|| format!("{key} takes a version, not `{value}`"))?;
        return Ok((key, Value::Version(version)));
    }
    key.word(value)
        .map(|word| (key, Value::Word(word)))
        .ok_or_else(|| format!("{key} is one of {}", key.words().join(", ")))
}
