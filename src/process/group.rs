//! A process group that cannot outlive gpuenv.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group, setpgid};

/// The script of the group's leader. It waits until its standard input closes, which happens when gpuenv ends, even
/// by `kill -9`. Then it kills the group. SIGTERM comes first, so that launchers can stop the ranks that they started.
const WATCHDOG: &str = "trap '' TERM; read _; kill -s TERM 0; sleep 2; kill -s KILL 0";

pub struct ProcessGroup {
    watchdog: Option<Child>,
    id: Pid,
}

impl ProcessGroup {
    pub fn spawn(command: &mut Command) -> io::Result<(Self, Child)> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WATCHDOG]).env_clear().process_group(0);
        let watchdog = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        // An image with no shell has no watchdog; the child then leads the group itself.
        let Ok(watchdog) = watchdog else {
            let child = command.process_group(0).spawn()?;
            return Ok((Self { watchdog: None, id: Pid::from_child(&child) }, child));
        };
        let group = Self { id: Pid::from_child(&watchdog), watchdog: Some(watchdog) };
        // Under QEMU's user mode, spawning returns before the watchdog has made its group. Elsewhere this does nothing.
        let _ = setpgid(Some(group.id), Some(group.id));
        let child = command.process_group(group.id.as_raw_nonzero().get()).spawn()?;
        Ok((group, child))
    }

    pub fn signal(&self, signal: Signal) {
        // This fails only if the group has already ended.
        let _ = kill_process_group(self.id, signal);
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        if let Some(watchdog) = &mut self.watchdog {
            let _ = watchdog.wait();
        }
    }
}
