//! A child process of the host's, with all that it started.

use rustix::process::{Pid, Signal, kill_process_group};

/// It is sent its signal when dropped.
pub struct Group(Option<Pid>, Signal);

impl Group {
    /// The child must have been started as a group's leader.
    pub fn led_by(child: &tokio::process::Child, signal: Signal) -> Self {
        Self(
            child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)),
            signal,
        )
    }

    pub fn spare(mut self) {
        self.0 = None;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.0
            .into_iter()
            .for_each(|leader| _ = kill_process_group(leader, self.1));
    }
}
