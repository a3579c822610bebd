//! A chat: its history, the open proposal, and the ways on to a task or a plan.

use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Page, markdown, parts};
use crate::app::chat::{self, Entry, History, ModelChoice, Part, Proposal, Reply};
use crate::base::text;
use crate::model::names::Name;
use crate::web::call::RequestContext;
use crate::web::route::Outcome;

#[derive(Deserialize, JsonSchema)]
pub struct Which {
    session: Option<Name>,
}

pub fn one(call: &RequestContext, Which { session }: Which) -> Outcome<Page> {
    let (home, sessions) = (&call.control.home, call.database()?.chats()?);
    let session = session
        .map_or_else(|| "default".parse(), Ok)
        .map_err(anyhow::Error::msg)?;
    let (is_busy, history) = (home.chat_is_busy(&session), History::of(home, &session)?);
    let (model, route) = (
        ModelChoice::default().model(home, &session, call.config(), &call.site.secrets),
        |verb: &str| format!("/api/v1/chats/{session}/{verb}"),
    );
    let facts = [
        Some(session.to_string()),
        model.as_ref().ok().map(chat::Model::describe),
        Some(call.control.usage_of(&chat::account(&session)).describe()),
    ];
    let is_running = is_busy && matches!(history.entries.last(), Some(Entry::Accepted { .. }));
    let content = html! {
        div.heading.live #about data-choice {
            h1 { "Chat " span.muted { (parts::facts(facts)) } }
            @if let Ok(model) = &model { input type="hidden" name="shown_model" value=(model.describe()); }
        }
        div.columns {
            div {
                @if let Err(error) = &model { div.notice { p { (parts::words(&crate::base::problem::one_line(error))) } } }
                div.live.talk #history data-follow {
                    @if history.entries.is_empty() {
                        div.empty {
                            h2 { "Describe a small job" }
                            p { "A model answers with its reasons and its code. Nothing runs until you accept, and then only in a sandbox with a copy of the repo and no network or keys." }
                        }
                    }
                    @for said in &history.entries { (entry(said)) }
                }
                div.live #progress {
                    @if is_running { (parts::log(&format!("{}?entry={}", route("stream"), history.entries.len() - 1))) }
                    @if is_busy {
                        div.actions { span.pill.running role="status" { @if is_running { "running" } @else { "thinking" } } @if call.may_act() { (parts::button("Stop", &route("stop"))) } }
                    } @else if history.awaits_model() && call.may_act() {
                        div.actions { form.inline method="post" data-post=(route("retry")) data-with-choice { button { "Ask the model again" } (parts::verdict()) } }
                    }
                }
                div.live #decision {
                    @if let Some(Proposal { id, reply }) = history.proposal().filter(|_| !is_busy && call.may_act()) { (decision(&id, reply, &route)) }
                }
                @if call.may_act() {
                    form.fields #say method="post" data-post=(route("say")) data-with-choice {
                        label { "Your message" textarea name="text" rows="3" required placeholder="Count the lines of YAML in each folder" {} }
                        p.actions { button.primary { "Send" } span.muted.keys { "or Ctrl+Enter" } }
                        (parts::verdict())
                    }
                    details data-choice {
                        summary { "Another model" }
                        div.pair {
                            label { "Provider" select name="provider" {
                                option value="" { "As it is" }
                                @for provider in call.config().all_providers() { option { (provider.name) } }
                            } }
                            label { "Model" input name="model" autocapitalize="off"; }
                        }
                    }
                }
            }
            div {
                div.live #filing { @if call.may_act() && !history.entries.is_empty() { (filing(call, &history, &route)) } }
                section.card {
                    h2 { "Sessions" }
                    ul.plain.live #sessions { @for (name, at) in sessions.iter().take(30) {
                        li { a href={ "/chat?session=" (name) } { (name) } " " span.muted { (parts::time(*at)) } }
                    } }
                    form.fields action="/chat" {
                        label { "A new session's name" input name="session" required pattern="[A-Za-z0-9][A-Za-z0-9_\\-]{0,39}" title="Letters, digits, - and _" autocapitalize="off"; }
                        p.actions { button { "Open" } }
                    }
                }
            }
        }
    };
    Ok(Page::new(Some(call), "Chat", "Chat", content))
}

fn entry(entry: &Entry) -> Markup {
    html! {
        @match entry {
            Entry::Said { by, text } => div.said { p.muted { (by) } (parts::prose(text)) },
            Entry::Replied(reply) => div.card {
                p.muted { (text::line(&reply.model)) }
                @for part in &reply.parts {
                    @match part {
                        Part::Prose(words) => (markdown::render(words)),
                        Part::Block(block) => (parts::block("To run", block)),
                    }
                }
                @if let Some(fault) = &reply.fault { div.notice { p { "Nothing of this can run: " (fault) "." } } }
            },
            Entry::Accepted { by } => p.muted { (by) " accepted" },
            Entry::Rejected { by, reason } => div.said { p.muted { (by) " rejected" } (parts::prose(reason)) },
            Entry::Ran { succeeded, output } => div { (parts::pill(if *succeeded { "succeeded" } else { "failed" })) (parts::code(output)) },
            Entry::Trouble { text } => div.notice.bad { p { (parts::sentence(text)) } },
        }
    }
}

fn decision(id: &str, reply: &Reply, route: &dyn Fn(&str) -> String) -> Markup {
    let fields = serde_json::json!({"proposal": id});
    html! {
        div.card.attention {
            form.fields method="post" data-post=(route("accept")) data-fields=(fields) data-with-choice {
                p.actions { button.primary { "Run " (text::count(reply.blocks().count(), "block")) " in the sandbox" } }
                (parts::verdict())
            }
            form.fields method="post" data-post=(route("reject")) data-fields=(fields) data-with-choice data-pinned {
                label { "Or say why not" input name="text"; }
                p.actions { button { "Reject" } }
                (parts::verdict())
            }
        }
    }
}

fn filing(call: &RequestContext, history: &History, route: &dyn Fn(&str) -> String) -> Markup {
    let targets = &call.config().targets;
    html! {
        section.card {
            h2 { "Take it further" }
            details #as-task {
                summary { "Make it a task for an agent" }
                form.fields method="post" data-post=(route("task")) data-then="/tasks/{id}" {
                    label { "The task's title" input name="title" required; }
                    p.actions { button { "Commit the task" } }
                    (parts::verdict())
                }
            }
            @if let Some(Proposal { id, reply }) = history.plan_blocks() && !targets.is_empty() {
                details #as-plan {
                    summary { "Make its latest blocks a plan" }
                    form.fields method="post" data-post=(route("plan")) data-then="/review" data-fields=(serde_json::json!({"blocks": id})) data-pinned {
                        @for (block, number) in reply.blocks().zip(1..) { (parts::block(&format!("Step {number}"), block)) }
                        label { "The plan's title" input name="title" required; }
                        label { "Target" select name="target" { @for name in targets.keys() { option { (name) } } } }
                        p.actions { button { "Commit it, unapproved" } }
                        (parts::verdict())
                    }
                }
            }
            details #delete {
                summary { "Delete this session" }
                div.actions { "Its history and its sandbox go for good." (parts::button("Delete", &route("delete"))) }
            }
        }
    }
}
