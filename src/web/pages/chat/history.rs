//! What has been said and run in a chat.

use maud::{Markup, html};

use crate::app::chat::{Entry, History, Part, Reply};
use crate::base::text;
use crate::model::names::Name;
use crate::web::pages::components::{code_block, labelled_block, pill, prose, sentence};
use crate::web::pages::markdown;

pub fn entries(session: &Name, history: &History) -> Markup {
    html! {
        @if history.entries.is_empty() {
            div.empty {
                h2 { "Describe a small job" }
                p {
                    "A model answers with its reasons and its code. Nothing runs until you accept, "
                    "and then only in a sandbox with a copy of the repo and no network or keys."
                }
            }
        }
        @for (number, entry) in history.entries.iter().enumerate() { (render_entry(session, number, entry)) }
    }
}

fn render_entry(session: &Name, number: usize, entry: &Entry) -> Markup {
    match entry {
        Entry::Said { by, text } => html! { div.said { p.muted { (by) } (prose(text)) } },
        Entry::Replied(reply) => render_reply(reply),
        Entry::Accepted { by } => html! { p.muted { (by) " accepted" } },
        Entry::Rejected { by, reason } => {
            html! { div.said { p.muted { (by) " rejected" } (prose(reason)) } }
        }
        Entry::Ran { succeeded, output } => {
            let result = if *succeeded { "succeeded" } else { "failed" };
            // The log is that of the entry before, which accepted the blocks.
            let log = format!(
                "/api/v1/chats/{session}/log?entry={}",
                number.saturating_sub(1)
            );
            html! { div.ran { (pill(result)) " " a href=(log) { "The whole output" } (code_block(output)) } }
        }
        Entry::Trouble { text } => html! { div.notice.bad { p { (sentence(text)) } } },
    }
}

fn render_reply(reply: &Reply) -> Markup {
    html! {
        div.card {
            p.muted { (text::line(&reply.model)) }
            @for part in &reply.parts {
                @match part {
                    Part::Prose(words) => (markdown::render(words)),
                    Part::Block(block) => (labelled_block("To run", block)),
                }
            }
            @if let Some(fault) = &reply.fault {
                div.notice { p { "Nothing of this can run: " (fault) "." } }
            }
        }
    }
}
