//! The kernel's counts of the times that this container hit a limit.
//!
//! Nothing else shows them: Docker's `OOMKilled` stays false for an exec, and a CLI that ran out of
//! pids may exit with 0.

use std::fs;
use std::path::Path;

use crate::protocol::message::Shortage;

struct Counter {
    v2_file: &'static str,
    v1_file: &'static str,
    /// How the counter's line starts, in both files.
    prefix: &'static str,
}

const MEMORY: Counter = Counter {
    v2_file: "memory.events",
    v1_file: "memory/memory.oom_control",
    prefix: "oom_kill ",
};

const PIDS: Counter = Counter {
    v2_file: "pids.events",
    v1_file: "pids/pids.events",
    prefix: "max ",
};

impl Counter {
    fn read(&self) -> Option<u64> {
        let cgroup = Path::new("/sys/fs/cgroup");
        let text = fs::read_to_string(cgroup.join(self.v2_file))
            .or_else(|_| fs::read_to_string(cgroup.join(self.v1_file)))
            .ok()?;
        let count = text.lines().find_map(|line| line.strip_prefix(self.prefix));
        count?.parse().ok()
    }
}

pub struct LimitHits {
    memory: Option<u64>,
    pids: Option<u64>,
}

impl LimitHits {
    pub fn read() -> Self {
        Self {
            memory: MEMORY.read(),
            pids: PIDS.read(),
        }
    }

    /// Returns a limit that has been hit since these counts were read.
    pub fn shortage_since(&self) -> Option<Shortage> {
        let now = Self::read();
        if now.memory > self.memory {
            Some(Shortage::Memory)
        } else if now.pids > self.pids {
            Some(Shortage::Pids)
        } else {
            None
        }
    }
}
