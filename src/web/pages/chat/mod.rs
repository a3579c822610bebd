//! A chat: its history, the turn in progress, and the other sessions.

mod forms;
mod history;

use anyhow::Result;
use jiff::Timestamp;
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;

use super::components::{
    action_button, folded, form_status, join_details, live_log, message, time,
};
use super::{Page, Tab};
use crate::app::chat::{self, Entry, History, Model, ModelChoice};
use crate::base::problem::one_line;
use crate::model::names::Name;
use crate::web::context::RequestContext;

const DEFAULT_SESSION: &str = "default";
const MAX_SESSIONS_SHOWN: usize = 30;

#[derive(Deserialize, JsonSchema)]
pub struct ChatInput {
    session: Option<Name>,
}

struct Session {
    name: Name,
    /// A turn is in progress.
    is_busy: bool,
    history: History,
    model: Result<Model>,
}

impl Session {
    fn load(context: &RequestContext, name: Name) -> Result<Self> {
        let state_dir = &context.state.state_dir;
        let secrets = &context.state.secrets;
        Ok(Self {
            // This is read first, so that a session which is not busy has all of its last turn.
            is_busy: state_dir.chat_is_busy(&name),
            history: History::of(state_dir, &name)?,
            model: ModelChoice::default().model(state_dir, &name, context.config(), secrets),
            name,
        })
    }

    fn route(&self, action: &str) -> String {
        format!("/api/v1/chats/{}/{action}", self.name)
    }
}

pub fn page(context: &RequestContext, input: ChatInput) -> Result<Page> {
    let name = match input.session {
        Some(name) => name,
        None => DEFAULT_SESSION.parse().map_err(anyhow::Error::msg)?,
    };
    let session = Session::load(context, name)?;
    let is_operator = context.caller.is_operator();
    let has_history = !session.history.entries.is_empty();
    let content = html! {
        (heading(context, &session))
        div.columns {
            div {
                @if let Err(error) = &session.model {
                    div.notice { p { (message(&one_line(error))) } }
                }
                div.live.talk #history data-follow { (history::entries(&session.name, &session.history)) }
                div.live #progress { (progress(context, &session)) }
                div.live #decision {
                    @if is_operator && !session.is_busy { (forms::accept_or_reject(&session)) }
                }
                @if is_operator {
                    (forms::say(&session))
                    (forms::model_choice(context.config()))
                }
            }
            div {
                div.live #filing {
                    @if is_operator && has_history {
                        (forms::commit_or_delete(context.config(), &session))
                    }
                }
                (session_list(context)?)
            }
        }
    };
    Ok(Page::new(context, Tab::Chat, "Chat", content))
}

/// A turn's form sends the model that this names, and is refused if the session's has changed.
fn heading(context: &RequestContext, session: &Session) -> Markup {
    let mut details = vec![session.name.to_string()];
    if let Ok(model) = &session.model {
        details.push(model.describe());
    }
    let usage = context
        .control
        .usage_of_chat(&session.name, &chat::account(&session.name));
    details.push(usage.describe());
    html! {
        div.heading.live #about data-choice {
            h1 { "Chat " span.muted { (join_details(details)) } }
            @if let Ok(model) = &session.model {
                input type="hidden" name="shown_model" value=(model.describe());
            }
        }
    }
}

fn progress(context: &RequestContext, session: &Session) -> Markup {
    html! {
        @if session.is_busy {
            (turn_in_progress(context, session))
        } @else if session.history.awaits_model() && context.caller.is_operator() {
            div.actions {
                form.inline method="post" data-post=(session.route("retry")) data-with-choice {
                    button { "Ask the model again" }
                    (form_status())
                }
            }
        }
    }
}

fn turn_in_progress(context: &RequestContext, session: &Session) -> Markup {
    let entries = &session.history.entries;
    let is_running_blocks = matches!(entries.last(), Some(Entry::Accepted { .. }));
    html! {
        @if let Some(last) = entries.len().checked_sub(1) {
            div.reply[!is_running_blocks] { (live_log(&format!("{}?entry={last}", session.route("stream")))) }
        }
        div.actions {
            span.pill.running role="status" {
                @if is_running_blocks { "running" } @else { "thinking" }
            }
            @if context.caller.is_operator() { (action_button("Stop", &session.route("stop"))) }
        }
    }
}

fn session_list(context: &RequestContext) -> Result<Markup> {
    let sessions = context.database()?.chats()?;
    let item = |(name, last_used_at): &(Name, Timestamp)| {
        html! { li { a href={ "/chat?session=" (name) } { (name) } " " span.muted { (time(*last_used_at)) } } }
    };
    let items: Vec<Markup> = sessions.iter().map(item).collect();
    Ok(html! {
        section.card {
            h2 { "Sessions" }
            div.live #sessions {
                (folded("more-sessions", &items, MAX_SESSIONS_SHOWN, |items| html! { ul.plain { (items) } }))
            }
            form.fields action="/chat" {
                label {
                    "A new session's name"
                    input name="session" required pattern="[A-Za-z0-9][A-Za-z0-9_\\-]{0,39}"
                        title="Letters, digits, - and _" autocapitalize="off";
                }
                p.actions { button { "Open" } }
            }
        }
    })
}
