//! Owns every process that the guest starts, and every process that those start.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, wait};
use tokio::signal::unix::{SignalKind, signal};

use crate::procfs;
use crate::protocol::message::Exit;

/// How long a process has between SIGTERM and SIGKILL.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// How long killed processes get to die before they are looked for again.
const KILL_INTERVAL: Duration = Duration::from_millis(2);

/// This is set where there are no subreapers, as under Debian's gVisor.
static ORPHANS_GO_TO_INIT: AtomicBool = AtomicBool::new(false);

/// Makes orphans become this process's children, so that `setsid` and double forks do not escape.
pub fn adopt_orphans() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{DumpableBehavior, set_child_subreaper, set_dumpable_behavior};
        if set_child_subreaper(Some(getpid())).is_err() {
            ORPHANS_GO_TO_INIT.store(true, Ordering::Relaxed);
        }
        // Otherwise the agent, with the same uid, could open the pipe or this memory through /proc.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    Ok(())
}

/// Returns the exit code that a shell would report for the status.
pub fn shell_exit_code(status: ExitStatus) -> u8 {
    let code = match status.signal() {
        Some(signal) => 128 + signal,
        None => status.code().unwrap_or(1),
    };
    code.try_into().unwrap_or(1)
}

pub struct ProcessGroup {
    leader: Pid,
}

impl ProcessGroup {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let child = command.process_group(0).spawn()?;
        Ok(Self {
            leader: Pid::from_child(&child),
        })
    }

    /// Waits for the leader. Orphans that end meanwhile are reaped, or they would use up the pids.
    pub async fn wait(&self) -> io::Result<Exit> {
        let mut child_ended = signal(SignalKind::child())?;
        loop {
            while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
                if pid != self.leader {
                    continue;
                }
                return Ok(match status.exit_status() {
                    Some(code) => Exit::Code(code),
                    None => Exit::Signal(status.terminating_signal().unwrap_or_default()),
                });
            }
            child_ended.recv().await;
        }
    }

    pub async fn stop(&self) -> io::Result<Exit> {
        let _ = kill_process_group(self.leader, Signal::TERM);
        let exit = tokio::time::timeout(STOP_TIMEOUT, self.wait()).await;
        let _ = kill_process_group(self.leader, Signal::KILL);
        exit.unwrap_or(Ok(Exit::Signal(Signal::KILL.as_raw())))
    }
}

/// The descendants that were alive at one moment.
#[derive(Default)]
pub struct Survivors(HashSet<Pid>);

impl Survivors {
    pub fn now() -> Self {
        if !reap() && !orphans_go_to_init() {
            return Self::default();
        }
        Self(descendants(&Self::default()).into_iter().collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Reaps the children that have ended, and returns whether any is left.
pub fn reap() -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_reaped)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// Kills and reaps until this process has no descendant left.
pub async fn kill_descendants() {
    kill_descendants_except(&Survivors::default()).await;
}

/// As [`kill_descendants`], but the `spared` live on, and so do their own descendants.
pub async fn kill_descendants_except(spared: &Survivors) {
    loop {
        let has_children = reap();
        // Only the kernel's answer cannot miss a process that keeps moving to a new id.
        let is_done = if has_children {
            !spared.is_empty() && descendants(spared).is_empty()
        } else {
            !orphans_go_to_init() || descendants(spared).is_empty()
        };
        if is_done {
            return;
        }
        // They are stopped first, since a live one would fork into each slot that a killed one
        // frees.
        for signal in [Signal::STOP, Signal::KILL] {
            for pid in descendants(spared) {
                let _ = kill_process(pid, signal);
            }
        }
        tokio::time::sleep(KILL_INTERVAL).await;
    }
}

pub fn all_descendants() -> Vec<Pid> {
    descendants(&Survivors::default())
}

fn orphans_go_to_init() -> bool {
    ORPHANS_GO_TO_INIT.load(Ordering::Relaxed)
}

fn descendants(spared: &Survivors) -> Vec<Pid> {
    let mut children_of = HashMap::<Pid, Vec<Pid>>::new();
    for folder in procfs::processes() {
        if let Some(Process { pid, parent }) = Process::read(&folder) {
            children_of.entry(parent).or_default().push(pid);
        }
    }
    let mut descendants = Vec::new();
    if orphans_go_to_init() {
        descendants = children_of.remove(&Pid::INIT).unwrap_or_default();
        // Init's first child is the container's own command.
        let first = descendants
            .iter()
            .copied()
            .min_by_key(|pid| pid.as_raw_pid());
        descendants.retain(|pid| Some(*pid) != first && !spared.0.contains(pid));
    }
    let mut parents = descendants.clone();
    parents.push(getpid());
    while let Some(parent) = parents.pop() {
        let mut children = children_of.remove(&parent).unwrap_or_default();
        children.retain(|pid| !spared.0.contains(pid));
        descendants.extend(&children);
        parents.extend(children);
    }
    descendants
}

struct Process {
    pid: Pid,
    parent: Pid,
}

impl Process {
    /// Its `stat` file reads `PID (NAME) STATE PARENT ...`, where the name may hold anything.
    fn read(folder: &Path) -> Option<Self> {
        let stat = fs::read(folder.join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (pid, _) = stat.split_once(' ')?;
        let (_, after_name) = stat.rsplit_once(") ")?;
        let parent = after_name.split(' ').nth(1)?;
        Some(Self {
            pid: Pid::from_raw(pid.parse().ok()?)?,
            parent: Pid::from_raw(parent.parse().ok()?)?,
        })
    }
}
