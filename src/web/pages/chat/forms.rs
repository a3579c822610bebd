//! What an operator can do in a chat.

use maud::{Markup, html};
use serde_json::json;

use super::Session;
use crate::app::chat::Proposal;
use crate::base::text;
use crate::model::config::Config;
use crate::web::pages::components::{action_button, form_status, labelled_block};

pub fn say(session: &Session) -> Markup {
    html! {
        form.fields #say method="post" data-post=(session.route("say")) data-with-choice {
            label {
                "Your message"
                textarea name="text" rows="3" required
                    placeholder="Count the lines of YAML in each folder" {}
            }
            p.actions {
                button.primary { "Send" }
                span.muted.keys { "or Ctrl+Enter" }
            }
            (form_status())
        }
    }
}

/// These fields are sent with whichever form begins the next turn.
pub fn model_choice(config: &Config) -> Markup {
    html! {
        details data-choice {
            summary { "Another model" }
            div.pair {
                label {
                    "Provider"
                    select name="provider" {
                        option value="" { "As it is" }
                        @for provider in config.all_providers() { option { (provider.name) } }
                    }
                }
                label { "Model" input name="model" autocapitalize="off"; }
            }
        }
    }
}

/// It is empty unless a proposal is open.
pub fn accept_or_reject(session: &Session) -> Markup {
    let Some(proposal) = session.history.proposal() else {
        return html! {};
    };
    let fields = json!({"proposal": proposal.id});
    let blocks = text::count(proposal.reply.blocks().count(), "block");
    html! {
        div.card.attention {
            form.fields method="post" data-post=(session.route("accept")) data-fields=(fields)
                data-with-choice
            {
                p.actions { button.primary { "Run " (blocks) " in the sandbox" } }
                (form_status())
            }
            form.fields method="post" data-post=(session.route("reject")) data-fields=(fields)
                data-with-choice data-pinned
            {
                label { "Or say why not" input name="text"; }
                p.actions { button { "Reject" } }
                (form_status())
            }
        }
    }
}

pub fn commit_or_delete(config: &Config, session: &Session) -> Markup {
    html! {
        section.card {
            h2 { "Take it further" }
            (commit_as_task(session))
            @if !config.targets.is_empty() {
                @if let Some(blocks) = session.history.plan_blocks() {
                    (commit_as_plan(config, session, &blocks))
                }
            }
            details #delete {
                summary { "Delete this session" }
                div.actions {
                    "Its history and its sandbox go for good."
                    (action_button("Delete", &session.route("delete")))
                }
            }
        }
    }
}

fn commit_as_task(session: &Session) -> Markup {
    html! {
        details #as-task {
            summary { "Make it a task for an agent" }
            form.fields method="post" data-post=(session.route("task")) data-then="/tasks/{id}" {
                label { "The task's title" input name="title" required; }
                p.actions { button { "Commit the task" } }
                (form_status())
            }
        }
    }
}

fn commit_as_plan(config: &Config, session: &Session, proposal: &Proposal<'_>) -> Markup {
    let fields = json!({"blocks": proposal.id});
    html! {
        details #as-plan {
            summary { "Make its latest blocks a plan" }
            form.fields method="post" data-post=(session.route("plan")) data-then="/review"
                data-fields=(fields) data-pinned
            {
                @for (block, number) in proposal.reply.blocks().zip(1..) {
                    (labelled_block(&format!("Step {number}"), block))
                }
                label { "The plan's title" input name="title" required; }
                label {
                    "Target"
                    select name="target" {
                        @for name in config.targets.keys() { option { (name) } }
                    }
                }
                p.actions { button { "Commit it, unapproved" } }
                (form_status())
            }
        }
    }
}
