//! Repeats a write that lost a race with `git gc`.
//!
//! `git gc` removes empty folders of objects and of refs, and locks each ref that it packs. Git
//! itself tries again when it meets that, and libgit2 does not.

use git2::{ErrorClass, ErrorCode};

use crate::base::retry::RetryPolicy;

const MAX_ATTEMPTS: u32 = 10;

/// `write` must be safe to repeat. The waits come to about half a second.
pub(super) fn with_gc_retry<T>(
    mut write: impl FnMut() -> Result<T, git2::Error>,
) -> Result<T, git2::Error> {
    for attempt in 1..MAX_ATTEMPTS {
        match write() {
            Err(error) if may_be_a_race(&error) => {
                std::thread::sleep(RetryPolicy::GIT_RACE.wait(attempt));
            }
            result => return result,
        }
    }
    write()
}

fn may_be_a_race(error: &git2::Error) -> bool {
    error.code() == ErrorCode::Locked
        || matches!(
            error.class(),
            ErrorClass::Os | ErrorClass::Filesystem | ErrorClass::Odb
        )
}
