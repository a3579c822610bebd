//! A child process on the host, together with every process that it started.

use rustix::process::{Pid, Signal, kill_process_group};

/// Sends a signal to a process group when it is dropped.
pub struct Group {
    /// `None` if there is nothing to signal.
    leader: Option<Pid>,
    signal: Signal,
}

impl Group {
    /// The child must have been started as a group's leader.
    pub fn led_by(child: &tokio::process::Child, signal: Signal) -> Self {
        let id = child.id().and_then(|id| i32::try_from(id).ok());
        Self {
            leader: id.and_then(Pid::from_raw),
            signal,
        }
    }

    /// Gives up the group without signalling it.
    pub fn spare(mut self) {
        self.leader = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.leader {
            // This fails only if the group has already ended.
            let _ = kill_process_group(leader, self.signal);
        }
    }
}
