//! Owns every process that the guest starts, and every process that those start.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, wait};
use tokio::signal::unix::{SignalKind, signal};

use crate::protocol::message::Exit;

/// How long a process has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);

/// Debian's gVisor has no subreapers.
static ORPHANS_GO_TO_INIT: AtomicBool = AtomicBool::new(false);

/// Makes orphans become this process's children, so that `setsid` and double forks do not escape.
pub fn adopt_orphans() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{DumpableBehavior, set_child_subreaper, set_dumpable_behavior};
        ORPHANS_GO_TO_INIT.store(
            set_child_subreaper(Some(getpid())).is_err(),
            Ordering::Relaxed,
        );
        // Otherwise the agent, with the same uid, could open the pipe or this memory through /proc.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    Ok(())
}

/// The leader of a process group.
pub struct Leader(Pid);

impl Leader {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        Ok(Self(Pid::from_child(&command.process_group(0).spawn()?)))
    }

    /// Waits for the leader. Orphans that end meanwhile are reaped, or they would use up the pid limit.
    pub async fn wait(&self) -> io::Result<Exit> {
        let mut child_ended = signal(SignalKind::child())?;
        loop {
            while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
                if pid == self.0 {
                    let signal = || Exit::Signal(status.terminating_signal().unwrap_or_default());
                    return Ok(status.exit_status().map_or_else(signal, Exit::Code));
                }
            }
            child_ended.recv().await;
        }
    }

    pub async fn stop(&self) -> io::Result<Exit> {
        let _ = kill_process_group(self.0, Signal::TERM);
        let exit = tokio::time::timeout(GRACE, self.wait()).await;
        let _ = kill_process_group(self.0, Signal::KILL);
        exit.unwrap_or(Ok(Exit::Signal(Signal::KILL.as_raw())))
    }
}

/// Kills and reaps until this process has no child left.
pub async fn sweep() {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Err(_) if !ORPHANS_GO_TO_INIT.load(Ordering::Relaxed) || descendants().is_empty() => {
                return;
            }
            _ => {
                // Stopped first: a live one would fork into each slot that a killed one frees.
                for signal in [Signal::STOP, Signal::KILL] {
                    for pid in descendants() {
                        let _ = kill_process(pid, signal);
                    }
                }
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        }
    }
}

fn descendants() -> Vec<Pid> {
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some((pid, parent)) = fs::read(entry.path().join("stat"))
            .ok()
            .and_then(|stat| family(&stat))
        {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = Vec::new();
    if ORPHANS_GO_TO_INIT.load(Ordering::Relaxed) {
        // Its first child is the container's own command.
        found = children.remove(&Pid::INIT).unwrap_or_default();
        let first = found.iter().copied().min_by_key(|pid| pid.as_raw_pid());
        found.retain(|pid| Some(*pid) != first);
    }
    let mut parents = [&found[..], &[getpid()]].concat();
    while let Some(parent) = parents.pop() {
        let generation = children.remove(&parent).unwrap_or_default();
        found.extend(&generation);
        parents.extend(generation);
    }
    found
}

/// The pid and parent in `PID (NAME) STATE PARENT ...`, where the name may hold anything.
fn family(stat: &[u8]) -> Option<(Pid, Pid)> {
    let stat = String::from_utf8_lossy(stat);
    let pid = |text: &str| Pid::from_raw(text.parse().ok()?);
    Some((
        pid(stat.split_once(' ')?.0)?,
        pid(stat.rsplit_once(") ")?.1.split(' ').nth(1)?)?,
    ))
}
