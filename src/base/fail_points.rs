//! Fail points, for the tests. A release build has none.
//!
//! `AGENTLAB_CRASH_AT="after push#2"` kills the process there, the second time that it gets there.

/// A fail point when it is made, and another when it is dropped.
pub struct Effect(#[cfg(debug_assertions)] &'static str);

#[cfg(not(debug_assertions))]
pub fn around(_: &'static str) -> Effect {
    Effect()
}

#[cfg(debug_assertions)]
pub fn around(effect: &'static str) -> Effect {
    point("before", effect);
    Effect(effect)
}

impl Drop for Effect {
    fn drop(&mut self) {
        #[cfg(debug_assertions)]
        point("after", self.0);
    }
}

#[cfg(debug_assertions)]
fn point(side: &str, effect: &str) {
    use std::sync::atomic::{AtomicUsize, Ordering};
    static PASSED: AtomicUsize = AtomicUsize::new(0);
    let wanted = std::env::var("AGENTLAB_CRASH_AT").unwrap_or_default();
    let turn = wanted
        .strip_prefix(&format!("{side} {effect}#"))
        .and_then(|turn| turn.parse().ok());
    if turn.is_some() && turn == Some(PASSED.fetch_add(1, Ordering::Relaxed) + 1) {
        let _ =
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}
