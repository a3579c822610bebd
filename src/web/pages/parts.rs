//! What several pages show.

use jiff::Timestamp;
use maud::{Markup, html};

use crate::app::board::Execution;
use crate::app::review::left_out::LeftBehind;
use crate::base::text;
use crate::gate::RunsEntry;
use crate::model::config::Config;
use crate::model::money::Usd;
use crate::model::progress::Stage;
use crate::model::records::{Check, Finding, Reach};
use crate::model::spend::Usage;
use crate::model::task_status::{State, TaskStatus};
use crate::protocol::message::Block;

/// The word is a class too.
pub fn pill(word: &str) -> Markup {
    html! { span class={ "pill " (word) } { (word) } }
}

/// One of agentlab's own messages, whose backticks mark code.
pub fn words(message: &str) -> Markup {
    html! {
        @for (index, part) in text::line(message).split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

pub fn sentence(message: &str) -> Markup {
    let start = [
        "there ", "this ", "that ", "the ", "a ", "no ", "it ", "its ", "use ", "start ", "ask ",
        "did ", "only ",
    ];
    match start.iter().any(|word| message.starts_with(word)) {
        true => words(&(message[..1].to_uppercase() + &message[1..])),
        false => words(message),
    }
}

/// Without the commands for which the page has buttons.
pub fn reason(card: &TaskStatus) -> Option<String> {
    if card.is_plain() {
        return None;
    }
    card.reason.as_ref().map(|reason| reason.without_commands())
}

/// Somebody else's words, lines and all.
pub fn prose(words: &str) -> Markup {
    html! { div.prose { (text::block(words.trim())) } }
}

pub fn code(code: &str) -> Markup {
    html! { pre { code { (text::code(code)) } } }
}

/// The browser rewrites it in its own zone.
pub fn time(at: Timestamp) -> Markup {
    html! { time datetime=(format!("{at:.0}")) { (at.strftime("%Y-%m-%d %H:%M UTC")) } }
}

pub fn facts(facts: impl IntoIterator<Item = Option<String>>) -> String {
    text::line(
        &facts
            .into_iter()
            .flatten()
            .filter(|fact| !fact.is_empty())
            .collect::<Vec<_>>()
            .join(" · "),
    )
}

pub fn link(path: &str, query: &impl serde::Serialize) -> String {
    format!(
        "{path}?{}",
        serde_html_form::to_string(query).unwrap_or_default()
    )
}

/// Where a form says why it was refused.
pub fn verdict() -> Markup {
    html! { output role="alert" {} }
}

pub fn button(label: &str, route: &str) -> Markup {
    html! { form.inline method="post" data-post=(route) { button { (label) } (verdict()) } }
}

/// As [`button`], with fields that name what is on the page.
pub fn button_with(label: &str, route: &str, fields: &serde_json::Value) -> Markup {
    html! { form.inline method="post" data-post=(route) data-fields=(fields) { button { (label) } (verdict()) } }
}

/// What is known to have been spent, and apart from it what budgets count at a guess.
pub fn spent(usage: Usage) -> String {
    if usage.assumed_usd > Usd::ZERO {
        format!("{} + {} assumed", usage.usd, usage.assumed_usd)
    } else {
        usage.usd.to_string()
    }
}

/// `route` ends in `/stream`, with or without a query.
pub fn log(route: &str) -> Markup {
    html! { div.log role="log" aria-label="Log" aria-live="off" tabindex="0" data-stream=(route) {} }
}

pub fn pages(page: usize, is_last: bool, address: impl Fn(usize) -> String) -> Markup {
    html! {
        p.actions {
            @if page > 0 { a.button href=(address(page - 1)) { "Previous" } }
            @if !is_last { a.button href=(address(page + 1)) { "Next" } }
        }
    }
}

pub fn findings(findings: &[Finding]) -> Markup {
    html! {
        ul.plain {
            @for Finding { rule, path, message } in findings {
                li { span.pill.failed { (rule) } " " code { (text::line(path)) } " " (words(message)) }
            }
        }
    }
}

pub fn checks(checks: &[Check]) -> Markup {
    html! {
        ul.plain {
            @for Check { name, passed, output, fails_on_trunk } in checks {
                li {
                    (pill(passed.map_or("skipped", |passed| if passed { "passed" } else { "failed" }))) " " (name)
                    @if *fails_on_trunk { " (it fails on trunk too)" }
                    @if *passed == Some(false) && !output.is_empty() { (code(&text::output(output))) }
                }
            }
        }
    }
}

pub fn left_behind(left: &LeftBehind) -> Markup {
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

pub fn reach(reach: &[Reach]) -> Markup {
    html! {
        ul.plain {
            @for Reach { way, what, is_allowed, times } in reach {
                li { (pill(if *is_allowed { "reached" } else { "denied" })) " " (way) ": " code { (text::line(what)) } @if *times > 1 { " ×" (times) } }
            }
        }
    }
}

pub fn block(label: &str, block: &Block) -> Markup {
    html! { figure.block { figcaption { (label) " · " (block.language.word()) } (code(&block.code)) } }
}

/// The exact code, and all that its target gives it.
pub fn entry(entry: &RunsEntry, config: &Config) -> Markup {
    html! {
        @match &entry.work {
            Err(cause) => p { (pill("failed")) " " (words(&cause.to_string())) },
            Ok(work) => {
                p { code { (text::line(&entry.line)) } " on " strong { (work.target) } " " span.muted { (text::line(&config.targets[&work.target].reach())) } }
                @for (step, number) in work.steps.iter().zip(1..) { (block(&format!("Step {number}"), step)) }
                @for (step, number) in work.rollback.iter().zip(1..) { (block(&format!("If a step fails, rollback {number}"), step)) }
            }
        }
    }
}

pub fn execution(execution: &Execution, now: Timestamp) -> Markup {
    let Execution {
        approval,
        entry,
        progress,
        ..
    } = execution;
    let age = progress.ended_at.map(|at| text::roughly(at, now) + " ago");
    html! {
        li.row {
            (pill(progress.state.word()))
            div {
                a.title href={ "/production/" (execution.id()) } { (text::short(&entry.line, 120)) }
                p.muted { (facts([entry.target().map(|target| format!("on {target}")), Some(format!("approved by {}", approval.signer.principal)), age])) }
                @if let Some(reason) = why(execution) { p { (sentence(&reason)) } }
            }
        }
    }
}

/// As [`reason`].
pub fn why(execution: &Execution) -> Option<String> {
    let reason = execution.reason.as_ref()?;
    Some(reason.without_commands())
}

pub fn is_blocking(execution: &Execution) -> bool {
    matches!(execution.progress.state, Stage::Failed | Stage::Unknown) && !execution.is_settled()
}

pub fn has_work_to_read(card: &TaskStatus) -> bool {
    card.facts.work.is_some() && card.state != State::Running || card.facts.landing.is_some()
}
