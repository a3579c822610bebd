//! The only place that reads the time of day. Code that makes a decision takes the time as an
//! argument, so that tests can choose it.

use jiff::Timestamp;

pub fn now() -> Timestamp {
    #[expect(clippy::disallowed_methods, reason = "all other code calls this")]
    Timestamp::now()
}
