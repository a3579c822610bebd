//! Fail points, where the tests can crash the process. A release build has none.
//!
//! `AGENTLAB_CRASH_AT="after push#2"` kills the process there, the second time that it gets there.

/// Passes the fail point "after" an effect when it is dropped.
pub struct Effect {
    #[cfg(debug_assertions)]
    name: &'static str,
}

#[cfg(not(debug_assertions))]
pub fn around(_name: &'static str) -> Effect {
    Effect {}
}

/// Passes the fail point "before" an effect. Keep the result until the effect is done.
#[cfg(debug_assertions)]
pub fn around(name: &'static str) -> Effect {
    crash_if_asked("before", name);
    Effect { name }
}

impl Drop for Effect {
    fn drop(&mut self) {
        #[cfg(debug_assertions)]
        crash_if_asked("after", self.name);
    }
}

#[cfg(debug_assertions)]
fn crash_if_asked(side: &str, effect: &str) {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use rustix::process::{Signal, getpid, kill_process};

    static TIMES_REACHED: AtomicUsize = AtomicUsize::new(0);

    #[cfg(test)]
    in_process::count_down();

    let setting = std::env::var("AGENTLAB_CRASH_AT").unwrap_or_default();
    let Some(wanted_time) = setting.strip_prefix(&format!("{side} {effect}#")) else {
        return;
    };
    let times_reached = TIMES_REACHED.fetch_add(1, Ordering::Relaxed) + 1;
    if wanted_time.parse() == Ok(times_reached) {
        let _ = kill_process(getpid(), Signal::KILL);
    }
}

/// Lets a unit test end a daemon at a fail point, without ending its own process.
#[cfg(all(test, debug_assertions))]
pub mod in_process {
    use std::cell::Cell;

    /// What the thread unwinds with.
    pub struct Crash;

    thread_local! {
        static POINTS_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
    }

    /// This thread passes so many fail points, and unwinds at each one after them.
    pub fn crash_after(points: Option<usize>) {
        POINTS_LEFT.set(points);
    }

    pub(super) fn count_down() {
        match POINTS_LEFT.get() {
            Some(0) if !std::thread::panicking() => std::panic::resume_unwind(Box::new(Crash)),
            left => POINTS_LEFT.set(left.map(|left| left.saturating_sub(1))),
        }
    }
}
