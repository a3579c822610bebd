//! How long to wait before trying again something that has failed. Every such wait is listed here.

use std::time::Duration;

use jiff::Timestamp;

/// A wait that grows with each failure in a row, up to a limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RetryPolicy {
    first: Duration,
    factor: u32,
    max: Duration,
}

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);
const QUARTER_HOUR: Duration = Duration::from_mins(15);
const HOUR: Duration = Duration::from_hours(1);

impl RetryPolicy {
    /// A git write that has lost a race with `git gc`.
    pub const GIT_RACE: Self = Self::doubling(Duration::from_millis(1), SECOND);

    /// The removal of a container that another process is removing.
    pub const REMOVAL: Self = Self::doubling(Duration::from_millis(50), SECOND);

    /// A push of an image, before the failure holds the work that needs it.
    pub const PUSH: Self = Self::fixed(SECOND);

    /// A step of the daemon's loop. Most causes pass quickly, such as a lost race for a ref.
    pub const LOOP_STEP: Self = Self::doubling(Duration::from_millis(50), Duration::from_secs(20));

    /// A pass of the loop that was cut short because so many of its steps failed.
    pub const FAILING_PASS: Self = Self::fixed(SECOND);

    /// A sweep. It repacks the repo each time, so it is not repeated soon.
    pub const SWEEP: Self = Self::doubling(QUARTER_HOUR, Duration::from_hours(6));

    /// A request that the daemon's checkout would not take. The attempt itself writes in `.git` and
    /// so wakes the loop, which would never sleep if it tried at every wake.
    pub const REFUSED_REQUEST: Self = Self::fixed(Duration::from_secs(3));

    /// A call to the remote, the forge or a channel.
    pub const NETWORK: Self = Self::doubling(SECOND, Duration::from_secs(256));

    /// A workspace that would not open, or an execution whose container could not be prepared.
    pub const CONTAINER: Self = Self::doubling(Duration::from_secs(5), QUARTER_HOUR);

    /// The least wait before the broker repeats a model call that met a limit or an overload.
    pub const REFUSED_CALL: Self = Self::doubling(SECOND, Duration::from_secs(30));

    /// The least wait after a provider's limit that names its reset, in case that time is false.
    pub const LIMIT_WITH_RESET: Self = Self::doubling(Duration::from_secs(2), QUARTER_HOUR);

    /// A provider's limit or overload that names no reset.
    pub const LIMIT_WITHOUT_RESET: Self = Self::doubling(MINUTE, HOUR);

    /// A provider's account that has run out of credit.
    pub const NO_CREDIT: Self = Self::fixed(HOUR);

    /// A run that failed for a passing cause. `first` is the config's `retry.wait`.
    pub fn failed_run(first: Duration) -> Self {
        Self {
            first,
            factor: 4,
            max: first.max(HOUR),
        }
    }

    const fn doubling(first: Duration, max: Duration) -> Self {
        Self {
            first,
            factor: 2,
            max,
        }
    }

    const fn fixed(wait: Duration) -> Self {
        Self::doubling(wait, wait)
    }

    /// The wait after this many failures in a row. The first failure counts as 1.
    pub fn wait(self, failures: u32) -> Duration {
        let growth = self.factor.saturating_pow(failures.saturating_sub(1));
        self.first.saturating_mul(growth).min(self.max)
    }

    /// When to try again, if the last of this many failures in a row was at `failed_at`.
    pub fn next_try(self, failures: u32, failed_at: Timestamp) -> Timestamp {
        failed_at
            .saturating_add(self.wait(failures))
            .unwrap_or(failed_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(policy: RetryPolicy, failures: u32) -> Vec<u64> {
        (1..=failures)
            .map(|count| policy.wait(count).as_secs())
            .collect()
    }

    #[test]
    fn a_wait_grows_up_to_its_limit() {
        assert_eq!(
            seconds(RetryPolicy::CONTAINER, 10),
            [5, 10, 20, 40, 80, 160, 320, 640, 900, 900]
        );
        assert_eq!(seconds(RetryPolicy::NO_CREDIT, 2), [3600, 3600]);
        assert_eq!(RetryPolicy::NETWORK.wait(u32::MAX).as_secs(), 256);
    }

    #[test]
    fn a_failed_run_waits_at_least_as_long_as_the_config_says() {
        assert_eq!(
            seconds(RetryPolicy::failed_run(MINUTE), 4),
            [60, 240, 960, 3600]
        );
        assert_eq!(seconds(RetryPolicy::failed_run(2 * HOUR), 2), [7200, 7200]);
    }

    #[test]
    fn a_wait_beyond_the_last_timestamp_ends_there() {
        let policy = RetryPolicy::failed_run(Duration::MAX);
        assert_eq!(policy.next_try(3, Timestamp::UNIX_EPOCH), Timestamp::MAX);
    }
}
