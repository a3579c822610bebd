//! The form for a new task.

use anyhow::Result;
use maud::{Markup, html};

use super::components::form_status;
use super::{Page, Tab};
use crate::web::context::RequestContext;
use crate::web::input::NoInput;

pub fn page(context: &RequestContext, _: NoInput) -> Result<Page> {
    let content = html! {
        div.heading { h1 { "New task" } }
        form.card.fields.narrow method="post" data-post="/api/v1/tasks" data-then="/tasks/{id}" {
            (title_and_details())
            (project_choice(context))
            (agent_and_priority(context))
            label.tick {
                input type="checkbox" name="question";
                "It is a question: I want an answer, not a branch"
            }
            label.tick {
                input type="checkbox" name="plan";
                "It is a goal: I want it divided into tasks"
            }
            (rarer_options())
            p.actions {
                button.primary { "Commit the task" }
                a.button href="/" { "Back" }
            }
            (form_status())
        }
    };
    Ok(Page::new(context, Tab::Board, "New task", content))
}

fn title_and_details() -> Markup {
    let example = "Add a disk alert and reload Prometheus";
    let advice = "What done looks like, and anything that the agent cannot find in the repo";
    html! {
        label {
            "What to do, in a line"
            input name="title" required autofocus placeholder=(example);
        }
        label { "Details" textarea name="details" rows="7" placeholder=(advice) {} }
    }
}

fn project_choice(context: &RequestContext) -> Markup {
    let config = context.config();
    let ids = config
        .projects
        .keys()
        .filter_map(|name| config.project_id(name));
    html! {
        @if !config.projects.is_empty() {
            label {
                "Project"
                select name="projects" data-kind="list" {
                    option value="" { "None: the control repo" }
                    @for id in ids { option value=(id.name) { (id) } }
                }
            }
        }
    }
}

/// The script sends no field for an empty value, so the task gets the default.
fn agent_and_priority(context: &RequestContext) -> Markup {
    html! {
        div.pair {
            label {
                "Agent"
                select name="agent" {
                    option value="" { "Whoever fits" }
                    @for name in context.config().agents.keys() { option { (name) } }
                }
            }
            label {
                "Priority"
                select name="priority" {
                    option value="urgent" { "Urgent" }
                    option value="high" { "High" }
                    option value="" selected { "Medium" }
                    option value="low" { "Low" }
                }
            }
        }
    }
}

fn rarer_options() -> Markup {
    html! {
        details {
            summary { "Budget, order and schedule" }
            div.pair {
                label {
                    "Budget, in US dollars"
                    input name="budget" inputmode="decimal" placeholder="5";
                }
                label {
                    "Labels"
                    input name="labels" data-kind="list" placeholder="docs, monitoring";
                }
                label {
                    "After these tasks"
                    input name="after" data-kind="words" autocapitalize="off";
                }
                label {
                    "Repeat"
                    input name="schedule" placeholder="daily, or a cron line" autocapitalize="off";
                }
                label.tick {
                    input type="checkbox" name="stack";
                    "Stack: start from unmerged work that it comes after"
                }
            }
        }
    }
}
