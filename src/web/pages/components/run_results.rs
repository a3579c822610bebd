//! Lists of what a run found, checked, left behind and reached.

use maud::{Markup, html};

use super::{code_block, message, pill};
use crate::app::review::left_out::LeftBehind;
use crate::base::text;
use crate::model::records::{Check, Finding, Reach};

pub fn finding_list(findings: &[Finding]) -> Markup {
    html! {
        ul.plain {
            @for finding in findings {
                li {
                    span.pill.failed { (finding.rule) } " "
                    code { (text::line(&finding.path)) } " "
                    (message(&finding.message))
                }
            }
        }
    }
}

pub fn check_list(checks: &[Check]) -> Markup {
    html! { ul.plain { @for check in checks { (check_item(check)) } } }
}

fn check_item(check: &Check) -> Markup {
    let result = match check.passed {
        Some(true) => "passed",
        Some(false) => "failed",
        None => "skipped",
    };
    html! {
        li {
            (pill(result)) " " (check.name)
            @if check.fails_on_trunk { " (it fails on trunk too)" }
            @if check.passed == Some(false) && !check.output.is_empty() {
                (code_block(&text::output(&check.output)))
            }
        }
    }
}

pub fn left_behind_list(left: &LeftBehind) -> Markup {
    html! {
        ul.plain {
            @for item in &left.items {
                li {
                    (text::line(&item.description))
                    @if let Some(command) = &item.command { br; code { (text::line(command)) } }
                }
            }
            @if left.unnamed > 0 { li { "and " (left.unnamed) " more" } }
        }
    }
}

pub fn reach_list(attempts: &[Reach]) -> Markup {
    html! {
        ul.plain {
            @for reach in attempts {
                @let result = if reach.is_allowed { "reached" } else { "denied" };
                li {
                    (pill(result)) " " (reach.way) ": " code { (text::line(&reach.what)) }
                    @if reach.times > 1 { " ×" (reach.times) }
                }
            }
        }
    }
}
