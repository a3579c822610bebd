//! Measures time, CPU and memory. Times are in milliseconds, and memory is in megabytes.

use std::fmt;
use std::fs;
use std::time::{Duration, Instant};

use serde::Deserialize;

use crate::support::lab::Daemon;
use crate::support::{Lab, engine};

pub const ROUNDS: usize = 31;

/// Runs its arguments as a command, and prints a [`Cost`]. It works inside a container too.
const MEASURE: &str = r#"import json, os, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
start = time.perf_counter()
pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(pid, 0)
assert status == 0
print(json.dumps({
    "time": (time.perf_counter() - start) * 1e3,
    "cpu": (usage.ru_utime + usage.ru_stime) * 1e3,
    "memory": usage.ru_maxrss * 1024 / 1e6,
}))"#;

/// What one command costs, from its start to its exit.
#[derive(Clone, Copy, Deserialize)]
pub struct Cost {
    pub time: f64,
    pub cpu: f64,
    /// At its peak.
    pub memory: f64,
}

impl Cost {
    pub fn of(lab: &Lab, command: &str) -> Self {
        let printed = lab.sh(&format!("python3 -c '{MEASURE}' {command}"));
        serde_json::from_str(&printed).unwrap()
    }

    /// For another project's program, which is installed only in an image.
    pub fn of_peer(lab: &Lab, command: &str) -> Self {
        let line = format!("python3 -c '{MEASURE}' {command}");
        serde_json::from_str(&engine::in_peers_image(&lab.repo, &line)).unwrap()
    }

    /// The round that took the median time.
    pub fn median(rounds: usize, measure: impl Fn() -> Self) -> Self {
        let mut costs: Vec<Self> = (0..rounds).map(|_| measure()).collect();
        costs.sort_by(|one, other| one.time.total_cmp(&other.time));
        costs[rounds / 2]
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { time, cpu, memory } = self;
        write!(
            formatter,
            "{time:.0} ms, {cpu:.0} ms of CPU, {memory:.0} MB"
        )
    }
}

pub fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

pub fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}

/// `work` is given the number of the round.
pub fn median_time<T>(rounds: usize, work: impl Fn(usize) -> T) -> f64 {
    median((0..rounds).map(|round| timed(|| work(round))).collect())
}

/// `field` is a line of `/proc/PID/status`: `VmRSS` for now, or `VmHWM` for the peak.
pub fn megabytes(daemon: &Daemon, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    let kibibytes: f64 = line.split_whitespace().nth(1).unwrap().parse().unwrap();
    kibibytes * 1024.0 / 1e6
}

/// All the CPU time that the daemon has used. The kernel counts it in tens of milliseconds.
pub fn cpu_time(daemon: &Daemon) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", daemon.pid())).unwrap();
    let (_, after_name) = stat.rsplit_once(") ").unwrap();
    let fields: Vec<&str> = after_name.split(' ').collect();
    let user_ticks: f64 = fields[11].parse().unwrap();
    let system_ticks: f64 = fields[12].parse().unwrap();
    (user_ticks + system_ticks) * 10.0
}
