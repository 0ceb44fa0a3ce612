//! Keeps gpuenv itself within `ulimit -v` and `ulimit -d`. Rust aborts when it is refused a thread's stack or memory.

use rustix::process::{Resource, getrlimit};

use crate::stack::{ErrorCode, Result};

/// Each limit with its flag of `ulimit`, and the MiB that `doctor` needs for a large Python environment.
const NEEDS: [(Resource, &str, u64); 2] = [(Resource::As, "-v", 192), (Resource::Data, "-d", 80)];

/// Call this before any thread is started.
pub fn fit_memory_limits() -> Result<()> {
    for (resource, flag, least_mib) in NEEDS {
        if let Some(mib) = getrlimit(resource).current.map(|bytes| bytes >> 20).filter(|mib| *mib < least_mib) {
            let message = format!("`ulimit {flag}` allows {mib} MiB, and gpuenv itself needs {least_mib} MiB");
            let hint =
                format!("GPU programs need far more: run `ulimit {flag} unlimited`, or start a shell without it");
            return Err(ErrorCode::LowLimit.error(message).hint(hint));
        }
    }
    if getrlimit(Resource::As).current.is_some() {
        share_one_heap();
    }
    Ok(())
}

/// glibc reserves 64 MiB of address space for each thread's heap, until none is left for the next thread's stack.
#[allow(unsafe_code)]
fn share_one_heap() {
    // SAFETY: mallopt takes two integers, and no other thread is allocating yet.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
