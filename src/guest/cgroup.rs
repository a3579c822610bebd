//! The kernel's counts of the times that this container hit a limit.
//!
//! Nothing else tells: Docker's `OOMKilled` stays false for an exec, and a starved CLI may exit with 0.

use crate::protocol::message::Shortage;

/// The file under cgroup v2, the file under v1, and the counter's name in both.
const COUNTERS: [(Shortage, [&str; 2], &str); 2] = [
    (
        Shortage::Memory,
        ["memory.events", "memory/memory.oom_control"],
        "oom_kill ",
    ),
    (Shortage::Pids, ["pids.events", "pids/pids.events"], "max "),
];

pub struct Counts([Option<u64>; 2]);

impl Counts {
    pub fn read() -> Self {
        Self(COUNTERS.map(|(_, files, name)| {
            let text = files
                .iter()
                .find_map(|file| std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok())?;
            text.lines()
                .find_map(|line| line.strip_prefix(name)?.parse().ok())
        }))
    }

    pub fn shortage_since(&self) -> Option<Shortage> {
        let now = Self::read();
        (0..COUNTERS.len())
            .find(|&index| now.0[index] > self.0[index])
            .map(|index| COUNTERS[index].0)
    }
}
