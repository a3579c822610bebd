//! Checks and second opinions. They inform a person, and decide nothing.

use super::terminal::{BOLD, DIM, GREEN, RED, YELLOW, heading, paint, quote, say};
use crate::board::Card;
use crate::documents::names::Sha;
use crate::repo::records::Check;

/// For the work as it is at `head`.
pub fn print(card: &Card, head: Sha) {
    let Some(end) = card.source.runs().iter().rev().find_map(|run| run.end.as_ref()) else { return };
    let earlier = end.head.filter(|judged| *judged != head);
    let of = earlier
        .map(|judged| format!(" (of {}, before the latest commits)", judged.short()))
        .unwrap_or_default();
    if !end.checks.is_empty() {
        heading(&format!("Checks{of}"));
        print_checks(&end.checks);
    }
    let Some(opinion) = card.source.opinion() else { return };
    heading(&format!("Second opinion{of}"));
    let verdict = match opinion.end.as_ref().map(|end| (end.verdict(), &end.reason)) {
        None => paint(DIM, "is still reading"),
        Some((_, Some(reason))) => paint(DIM, format!("gave none: {reason}")),
        Some((Some(true), _)) => paint(GREEN, "would approve"),
        Some((Some(false), _)) => paint(YELLOW, "would revise"),
        Some((None, _)) => paint(DIM, "gave no verdict"),
    };
    say!("  {} {verdict}; this is advice", paint(BOLD, &opinion.agent));
    opinion.end.iter().flat_map(|end| &end.summary).for_each(|summary| quote(summary));
}

pub fn print_checks(checks: &[Check]) {
    for Check { name, passed, output } in checks {
        let (style, word) = match passed {
            Some(true) => (GREEN, "passed "),
            Some(false) => (RED, "failed "),
            None => (YELLOW, "not run"),
        };
        say!("  {} {name}", paint(style, word));
        if *passed == Some(false) && !output.is_empty() {
            quote(output);
        }
    }
}
