//! Prints what a run reached and left behind, its checks, and a second opinion.

use super::terminal::{BOLD, CYAN, DIM, GREEN, RED, YELLOW, heading, paint, quote, say};
use crate::app::review::left_out::LeftBehind;
use crate::app::review::{Evidence, Opinion, OpinionOutcome, SecondOpinion};
use crate::base::text;
use crate::model::names::TaskId;
use crate::model::records::{Check, Reach};

/// As wide as the labels that begin the lines here, such as "not run".
const NO_LABEL: &str = "       ";

pub fn print(id: &TaskId, evidence: &Evidence<'_>) {
    let grants = &evidence.run.grants;
    if !evidence.reach.is_empty() || !grants.is_empty() {
        heading("Beyond the workspace");
        for grant in grants {
            say!("  {} {}", paint(DIM, "granted"), text::line(grant));
        }
        print_reach(&evidence.reach, evidence.egress_fix);
    }
    if !evidence.output.is_empty() {
        heading(&format!("Output: `agentlab fetch {id}`"));
        for path in evidence.output {
            say!("  {}", text::line(path));
        }
    }
    for left in &evidence.left_behind {
        heading(&left.title());
        print_left_behind(left);
    }
    if !evidence.checks.is_empty() {
        heading(&format!("Checks{}", evidence.outdated_note()));
        print_checks(evidence.checks);
    }
    match &evidence.second_opinion {
        SecondOpinion::Absent => {}
        SecondOpinion::Awaited { reviewer } => {
            let label = paint(BOLD, "No second opinion yet:");
            match reviewer {
                Some(agent) => say!("\n{label} {agent} is to give one"),
                None => say!("\n{label} no agent in `review.by` can give one now"),
            }
        }
        SecondOpinion::Begun(opinion) => {
            heading(&format!("Second opinion{}", evidence.outdated_note()));
            print_opinion(opinion);
        }
    }
}

fn print_opinion(opinion: &Opinion<'_>) {
    let style = match opinion.outcome {
        OpinionOutcome::Approve => GREEN,
        OpinionOutcome::Revise => YELLOW,
        _ => DIM,
    };
    let outcome = paint(style, opinion.outcome);
    say!("  {} {outcome}; this is advice", paint(BOLD, opinion.agent));
    if let Some(summary) = opinion.summary {
        quote(summary);
    }
}

pub fn print_reach(reaches: &[Reach], egress_fix: Option<&str>) {
    for reach in reaches {
        let label = if reach.is_allowed {
            paint(CYAN, "reached")
        } else {
            paint(YELLOW, "denied ")
        };
        let mut line = format!("  {label} {}: {}", reach.way, text::line(&reach.what));
        if reach.times > 1 {
            line += &paint(DIM, format!(" ×{}", reach.times));
        }
        say!("{line}");
    }
    if let Some(fix) = egress_fix {
        say!("  {NO_LABEL} {}", text::line(fix));
    }
}

pub fn print_left_behind(left: &LeftBehind) {
    for item in &left.items {
        let description = text::line(&item.description);
        say!("  {} {description}", paint(YELLOW, "left   "));
        if let Some(command) = &item.command {
            say!("  {NO_LABEL} {}", paint(DIM, command));
        }
    }
    if left.unnamed > 0 {
        say!("  {NO_LABEL} and {} more", left.unnamed);
    }
}

pub fn print_checks(checks: &[Check]) {
    for check in checks {
        let label = match check.passed {
            Some(true) => paint(GREEN, "passed "),
            Some(false) => paint(RED, "failed "),
            None => paint(YELLOW, "not run"),
        };
        let remark = if check.fails_on_trunk {
            " (it fails on trunk too)"
        } else {
            ""
        };
        say!("  {label} {}{remark}", check.name);
        if check.passed == Some(false) && !check.output.is_empty() {
            quote(&check.output);
        }
    }
}
