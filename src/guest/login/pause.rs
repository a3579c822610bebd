//! Pauses what the setup left running, for as long as a CLI can read its login.
//!
//! A process that ran meanwhile could put a link to the login where the CLI looks for its
//! instructions, after the guest has searched for such links.
//!
//! Each thread is stopped as a debugger stops it. SIGSTOP would not do, since a process can set a
//! timer that sends it SIGCONT.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::oneshot;

use crate::files;
use crate::process::{self, Survivors};

/// How long the threads get to stop, in each attempt.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The processes go on when this is dropped.
pub struct Pause {
    /// The kernel releases them when the thread that stopped them ends, and that waits for this.
    _release: mpsc::Sender<()>,
}

pub struct Paused {
    /// `None` if no process is left.
    pub pause: Option<Pause>,
    /// The names of the programs that could not be paused, and were killed instead.
    pub killed: BTreeSet<String>,
}

/// Once this returns, no descendant of the guest is running.
pub async fn pause_descendants() -> Paused {
    let mut killed = BTreeSet::new();
    if Survivors::now().is_empty() {
        let pause = None;
        return Paused { pause, killed };
    }
    // A shell that is just starting a program waits for it, and cannot stop if that has stopped.
    let mut result = attempt().await;
    if result.is_err() {
        result = attempt().await;
    }
    // Some programs, such as ssh-agent, refuse every debugger.
    if let Err(running) = &result {
        for &pid in running {
            killed.extend(name_of(pid));
            let _ = kill_process(pid, Signal::KILL);
        }
        result = attempt().await;
    }
    if result.is_err() {
        killed.extend(process::all_descendants().into_iter().filter_map(name_of));
        process::kill_descendants().await;
    }
    let pause = result.ok();
    Paused { pause, killed }
}

/// If some processes do not stop, it returns those, and all go on.
async fn attempt() -> Result<Pause, Vec<Pid>> {
    let (to_caller, result) = oneshot::channel();
    let (release, released) = mpsc::channel();
    let debugger = move || {
        let stopped = stop_all();
        let _ = to_caller.send(stopped);
        let _ = released.recv();
    };
    // If no thread can be started, the channel is closed.
    let _ = thread::Builder::new().spawn(debugger);
    result.await.unwrap_or(Err(Vec::new()))?;
    Ok(Pause { _release: release })
}

fn stop_all() -> Result<(), Vec<Pid>> {
    let deadline = Instant::now() + STOP_TIMEOUT;
    let mut seized = HashSet::new();
    // A search of /proc can miss a process that is being started. So two in a row must find
    // nothing running, and no process may have been started during them.
    let mut newest_before_quiet_search = None;
    loop {
        let newest = newest_pid();
        let mut running = process::all_descendants();
        running.retain(|&pid| !stop_process(pid, &mut seized));
        if !running.is_empty() {
            newest_before_quiet_search = None;
        } else if newest.is_some() && newest_before_quiet_search == newest_pid() {
            return Ok(());
        } else {
            newest_before_quiet_search = newest;
        }
        if Instant::now() >= deadline {
            return Err(running);
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// Asks each thread of the process to stop. Returns whether all have stopped or ended.
fn stop_process(pid: Pid, seized: &mut HashSet<i32>) -> bool {
    let threads = format!("/proc/{}/task", pid.as_raw_pid());
    let mut has_stopped = true;
    for entry in files::readable_entries(Path::new(&threads)) {
        let Ok(id) = entry.file_name().to_string_lossy().parse() else {
            continue;
        };
        if seize(id) {
            seized.insert(id);
        }
        has_stopped &= match state_of(&entry.path()) {
            // If another debugger has stopped it, that one could let it go on.
            Some('t') => seized.contains(&id),
            Some('Z' | 'X') | None => true,
            Some(_) => false,
        };
    }
    has_stopped
}

/// Becomes the thread's debugger, and asks it to stop. It fails if the thread already has one.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "rustix does not wrap this call")]
fn seize(thread: i32) -> bool {
    let unused = std::ptr::null_mut::<libc::c_void>();
    // SAFETY: neither request reads or writes any memory.
    unsafe {
        libc::ptrace(libc::PTRACE_SEIZE, thread, unused, unused) == 0
            && libc::ptrace(libc::PTRACE_INTERRUPT, thread, unused, unused) == 0
    }
}

#[cfg(not(target_os = "linux"))]
fn seize(_: i32) -> bool {
    false
}

/// Its `stat` file reads `ID (NAME) STATE ...`, where the name may hold anything.
fn state_of(thread: &Path) -> Option<char> {
    let stat = fs::read(thread.join("stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (_, after_name) = stat.rsplit_once(") ")?;
    after_name.chars().next()
}

/// The id that the container last gave to a process or a thread.
fn newest_pid() -> Option<i32> {
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    load.split_whitespace().last()?.parse().ok()
}

fn name_of(pid: Pid) -> Option<String> {
    let name = fs::read(format!("/proc/{}/comm", pid.as_raw_pid())).ok()?;
    Some(String::from_utf8_lossy(&name).trim().to_owned())
}
