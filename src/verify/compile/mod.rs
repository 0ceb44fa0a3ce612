//! The `compile` probe. It builds one program against the whole stack, and runs its kernel if there is a GPU.

mod toolchain;

use super::failure::ProbeResult;
use super::ranks::JobResult;
use super::{Probe, Session, failure};
use crate::process;
use crate::stack::{Status, count};

pub use toolchain::{Toolchain, nvshmem_command};

/// `gpus` holds the compute capabilities of the working GPUs, or the reason why there are none.
pub fn verify(session: &Session, toolchain: &Toolchain, gpus: Result<&[u32], &str>) -> ProbeResult {
    let (program, targets) = toolchain.build(Probe::Compile, gpus.unwrap_or_default())?;
    let mut command = session.command(&program.path);
    command.arg(if gpus.is_ok() { "kernel" } else { "load" });
    let output = failure::started(Probe::Compile, process::run(&mut command, session.options.timeout))?;
    // NVSHMEM 2 and some MPIs link the driver's libraries, which a build-only machine need not have.
    let needs_driver = ["libcuda.so", "libnvidia-ml.so"].iter().any(|name| output.stderr.contains(name));
    if gpus.is_ok() || !needs_driver {
        JobResult::new(session, output, 1, 1).check(Probe::Compile, "the compiled program")?;
    }
    let ran = match gpus {
        Ok(gpus) => format!("its kernel ran on {}", count(gpus.len(), "GPU")),
        Err(reason) => format!("its kernel was not run: {reason}"),
    };
    let parts = toolchain.titles();
    let summary = format!("a program{targets} compiled and linked with {}; {ran}", parts.join(", "));
    let mut finding = Probe::Compile.finding(Status::Ok, "", summary);
    finding.evidence.extend(toolchain.evidence());
    finding.details.insert("linked".to_owned(), parts.into());
    finding.details.insert("ran".to_owned(), gpus.is_ok().into());
    Ok(finding)
}
