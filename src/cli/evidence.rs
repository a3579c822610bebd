//! What a run reached, its checks and a second opinion. They inform a person, and decide nothing.

use super::terminal::{BOLD, CYAN, DIM, GREEN, RED, YELLOW, heading, paint, quote, say};
use crate::app::review::left_out::LeftBehind;
use crate::base::text;
use crate::model::config::Config;
use crate::model::names::Sha;
use crate::model::records::{Check, End, Reach};
use crate::model::task_status::{State, TaskStatus};

/// For the work as it is at `head`.
pub fn print(card: &TaskStatus, config: &Config, head: Sha) {
    let Some(end) = card
        .facts
        .runs()
        .iter()
        .rev()
        .find_map(|run| run.end.as_ref())
    else {
        return;
    };
    let (reach, grants) = (
        card.reach(),
        card.facts.runs().last().map_or(&[][..], |run| &run.grants),
    );
    if !reach.is_empty() || !grants.is_empty() {
        heading("Beyond the workspace");
        grants
            .iter()
            .for_each(|grant| say!("  {} {}", paint(DIM, "granted"), text::line(grant)));
        print_reach(&reach, end);
    }
    if !end.output.is_empty() {
        heading(&format!("Output: `agentlab fetch {}`", card.facts.id));
        end.output
            .iter()
            .for_each(|path| say!("  {}", text::line(path)));
    }
    for left in card.facts.left_behind() {
        heading(&left.title());
        print_left_behind(&left);
    }
    let earlier = end.head.filter(|judged| *judged != head);
    let of = earlier
        .map(|judged| format!(" (of {}, before the latest commits)", judged.short()))
        .unwrap_or_default();
    if !end.checks.is_empty() {
        heading(&format!("Checks{of}"));
        print_checks(&end.checks);
    }
    let Some(opinion) = card.facts.opinion() else {
        if config.review.by.is_some() && card.state == State::Review {
            let why = card
                .reviewer
                .as_ref()
                .map_or("no agent in `review.by` can give one now".into(), |agent| {
                    format!("{agent} is to give one")
                });
            say!("\n{} {}", paint(BOLD, "No second opinion yet:"), why);
        }
        return;
    };
    heading(&format!("Second opinion{of}"));
    let verdict = match opinion.end.as_ref().map(|end| (end.verdict(), &end.reason)) {
        None => paint(DIM, "is still reading"),
        Some((_, Some(reason))) => paint(DIM, format!("gave none: {reason}")),
        Some((Some(true), _)) => paint(GREEN, "would approve"),
        Some((Some(false), _)) => paint(YELLOW, "would revise"),
        Some((None, _)) => paint(DIM, "gave no verdict"),
    };
    say!(
        "  {} {verdict}; this is advice",
        paint(BOLD, &opinion.agent)
    );
    opinion
        .end
        .iter()
        .flat_map(|end| &end.summary)
        .for_each(|summary| quote(summary));
}

pub fn print_reach(reach: &[Reach], end: &End) {
    for Reach {
        way,
        what,
        is_allowed,
        times,
    } in reach
    {
        let verdict = if *is_allowed {
            paint(CYAN, "reached")
        } else {
            paint(YELLOW, "denied ")
        };
        let times = if *times > 1 {
            paint(DIM, format!(" ×{times}"))
        } else {
            String::new()
        };
        say!("  {verdict} {way}: {}{times}", text::line(what));
    }
    end.egress_fix
        .iter()
        .for_each(|fix| say!("  {:7} {}", "", text::line(fix)));
}

pub fn print_left_behind(left: &LeftBehind) {
    for item in &left.items {
        say!(
            "  {} {}",
            paint(YELLOW, "left   "),
            text::line(&item.description)
        );
        if let Some(command) = &item.command {
            say!("  {:7} {}", "", paint(DIM, text::line(command)));
        }
    }
    if left.unnamed > 0 {
        say!("  {:7} and {} more", "", left.unnamed);
    }
}

pub fn print_checks(checks: &[Check]) {
    for Check {
        name,
        passed,
        output,
        fails_on_trunk,
    } in checks
    {
        let (style, word) = match passed {
            Some(true) => (GREEN, "passed "),
            Some(false) => (RED, "failed "),
            None => (YELLOW, "not run"),
        };
        let remark = if *fails_on_trunk {
            " (it fails on trunk too)"
        } else {
            ""
        };
        say!("  {} {name}{remark}", paint(style, word));
        if *passed == Some(false) && !output.is_empty() {
            quote(output);
        }
    }
}
