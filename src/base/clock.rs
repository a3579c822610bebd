//! The only place that reads the time of day. Whatever decides anything is given it as an argument.

use jiff::Timestamp;

pub fn now() -> Timestamp {
    #[expect(clippy::disallowed_methods, reason = "this is that place")]
    Timestamp::now()
}
