//! The limits on gpuenv's own process. Rust aborts when it is refused memory, and panics when it is refused a thread.

use std::sync::Once;

use rustix::process::{Resource, getrlimit};

use crate::stack::{Error, ErrorCode, Result};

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

/// Ends the program with the exit code from `report` when a thread is refused. The standard library and rayon both
/// panic then, with the system's error in their message.
pub fn on_refused_thread(report: fn(&Error) -> u8) {
    let (usual, once) = (std::panic::take_hook(), Once::new());
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.payload_as_str().is_some_and(|text| text.contains("thread") && text.contains("WouldBlock")) {
            return usual(panic);
        }
        let error = ErrorCode::LowLimit.error("a limit on processes does not let gpuenv start another thread");
        let hint = "end some of your processes, or raise `ulimit -u` or the cgroup's pids.max; \
            with RAYON_NUM_THREADS=4, gpuenv starts fewer threads on a host with many CPUs";
        once.call_once(|| std::process::exit(report(&error.hint(hint)).into()));
    }));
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
