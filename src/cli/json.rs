//! What `--json` prints. Programs depend on it: fields may be added, never changed or removed.

use serde_json::{Value, json};

use super::terminal::say;
use crate::board::{Card, Control, Execution, State, Trunk};
use crate::gate::RunsEntry;
use crate::repo::records::Proposed;
use crate::text;

pub const VERSION: u32 = 1;

pub fn print(value: &Value) {
    say!("{}", harmless(&format!("{value:#}")));
}

pub fn print_line(value: &Value) {
    say!("{}", harmless(&value.to_string()));
}

pub fn trunk(trunk: &Trunk) -> Value {
    json!({"name": trunk.name, "head": trunk.head, "approved": trunk.approved.commit, "reason": trunk.reason()})
}

pub fn task(control: &Control, card: &Card) -> Value {
    let usage = control.usage_of(&card.source.id);
    let source = &card.source;
    let last = source.runs().last();
    let end = source.runs().iter().rev().find_map(|run| run.end.as_ref());
    let head =
        source.work.as_ref().map(|(_, head)| *head).or(source.landing.as_ref().map(|landing| landing.head));
    let branch = source
        .work
        .as_ref()
        .map(|(branch, _)| branch)
        .or(last.filter(|run| head.is_some() || run.end.is_none()).map(|run| &run.branch));
    json!({
        "id": source.id,
        "title": source.title(),
        "path": source.path,
        "state": card.state,
        "reason": card.reason,
        "agent": card.agent,
        "branch": branch,
        "head": head,
        "runs": source.runs().len(),
        "cost_usd": usage.cost(),
        "unpriced_requests": usage.unpriced + usage.unreported,
        "findings": end.map_or(&[][..], |end| &end.findings),
        "warnings": source.warnings(),
        "routing": card.routing,
        "conflicts": source.conflicts,
        "checks": end.map_or(&[][..], |end| &end.checks),
        "question": end.and_then(|end| end.question.as_ref()).filter(|_| card.state == State::Asking),
        "denied": end.iter().flat_map(|end| &end.reach).filter(|reach| !reach.is_allowed).collect::<Vec<_>>(),
        "egress_fix": end.and_then(|end| end.egress_fix.as_ref()),
        "wakes_at": card.wakes_at,
    })
}

pub fn opinion(card: &Card) -> Option<Value> {
    let run = card.source.opinion()?;
    let end = run.end.as_ref();
    Some(json!({
        "agent": run.agent,
        "head": run.start,
        "verdict": end.and_then(|end| end.verdict()).map(|approves| if approves { "approve" } else { "revise" }),
        "summary": end.and_then(|end| end.summary.as_ref()),
        "reason": end.map_or(Some("it is still reading"), |end| end.reason.as_deref()),
    }))
}

pub fn proposal((card, proposed): (&Card, Proposed)) -> Value {
    merge(json!(proposed), json!({"from": card.source.id}))
}

pub fn execution(execution: &Execution) -> Value {
    json!({
        "runs": execution.entry.line,
        "approval": execution.approval.commit,
        "target": execution.entry.target(),
        "state": execution.progress.state,
        "exit_code": execution.progress.exit_code,
        "reason": execution.reason,
        "started_at": execution.progress.started_at,
        "ended_at": execution.progress.ended_at,
    })
}

pub fn entry(entry: &RunsEntry) -> Value {
    let work = entry.work.as_ref().ok();
    json!({
        "runs": entry.line,
        "target": entry.target(),
        "steps": work.map(|work| &work.steps),
        "rollback": work.map(|work| &work.rollback),
        "error": entry.work.as_ref().err(),
    })
}

/// An object with the fields of both.
pub fn merge(mut base: Value, more: Value) -> Value {
    if let (Some(base), Value::Object(more)) = (base.as_object_mut(), more) {
        base.extend(more);
    }
    base
}

/// The same JSON, with the characters that would act on a terminal as `\u` escapes.
fn harmless(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && text::deceives(character) {
            safe.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            safe.push(character);
        }
    }
    safe
}
