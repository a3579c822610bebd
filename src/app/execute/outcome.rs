//! How an execution ended, from what its container left behind.

use crate::base::{clock, text};
use crate::model::progress::{Progress, Stage};
use crate::protocol::verdict::{Failure, Rollback, Verdict};

/// `verdict` is what the container's guest last recorded.
pub fn of_exited_container(verdict: Option<Verdict>, exit_code: i64) -> Progress {
    match verdict {
        Some(Verdict::NotBegun) => Progress::new(Stage::Pending, None),
        Some(Verdict::MissingProgram(program)) => {
            let program = text::short(&program, 20);
            let reason = format!("the target's image has no {program}, so nothing ran");
            ended(Stage::Failed, Some(exit_code), Some(reason))
        }
        Some(Verdict::Succeeded) => succeeded(),
        Some(Verdict::Failed { cause, rollback }) => {
            let reason = describe_failure(cause, rollback);
            ended(Stage::Failed, Some(cause.exit_code().into()), Some(reason))
        }
        // The guest exits with 0 only after the last step, even if a full disk kept it from
        // recording that.
        Some(Verdict::Begun) | None if exit_code == 0 => succeeded(),
        Some(Verdict::Begun) | None => {
            let reason = format!(
                "its container ended part-way (exit code {exit_code}), so its steps or its \
                 rollback may have run in part"
            );
            ended(Stage::Unknown, Some(exit_code), Some(reason))
        }
    }
}

pub fn of_lost_container() -> Progress {
    let reason = "its container is gone, so it may have run in part, in full or not at all";
    ended(Stage::Unknown, None, Some(reason.into()))
}

pub fn describe_failure(cause: Failure, rollback: Rollback) -> String {
    let cause = match cause {
        Failure::ExitCode(code) => format!("exit code {code}"),
        Failure::TimedOut => "it ran out of time".into(),
        Failure::Flooded => "it printed more than 1 MiB".into(),
        Failure::Unhealthy => "`verify` did not pass".into(),
    };
    match rollback {
        Rollback::Absent => cause,
        Rollback::Succeeded => format!("{cause}, and rolled back"),
        Rollback::Failed => format!("{cause}, and the rollback failed too"),
        Rollback::Unhealthy => {
            format!("{cause}; it was rolled back, and `verify` fails after that")
        }
    }
}

fn succeeded() -> Progress {
    ended(Stage::Succeeded, Some(0), None)
}

fn ended(state: Stage, exit_code: Option<i64>, reason: Option<String>) -> Progress {
    Progress {
        exit_code,
        ended_at: Some(clock::now()),
        ..Progress::new(state, reason)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_never_arrived_is_still_pending() {
        let end = of_exited_container(Some(Verdict::NotBegun), 1);
        assert_eq!(end.state, Stage::Pending);
    }

    #[test]
    fn a_container_that_died_part_way_leaves_the_outcome_unknown() {
        let end = of_exited_container(Some(Verdict::Begun), 137);
        assert_eq!(end.state, Stage::Unknown);
        assert_eq!(end.exit_code, Some(137));
    }

    #[test]
    fn a_clean_exit_is_a_success_even_if_the_verdict_was_not_written() {
        let end = of_exited_container(None, 0);
        assert_eq!(end.state, Stage::Succeeded);
    }
}
