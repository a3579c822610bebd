//! The tasks that agents and tickets have proposed.

use maud::{Markup, html};
use serde_json::{Value, json};

use crate::app::board::filter::TaskFilter;
use crate::app::board::{OpenProposal, Proposer};
use crate::base::text;
use crate::model::graph::{self, PlannedTask};
use crate::model::records::Proposed;
use crate::web::context::RequestContext;
use crate::web::pages::components::{
    action_button_with, folded, form_status, join_details, message, pill, prose,
};

const MAX_PROPOSALS_SHOWN: usize = 20;

pub fn section(context: &RequestContext, filter: &TaskFilter) -> Markup {
    let proposals = filter.proposals(&context.board);
    let rows: Vec<Markup> = proposals.iter().map(|open| row(context, open)).collect();
    html! {
        @if !proposals.is_empty() {
            section {
                h2 { "Proposed " span.count { (proposals.len()) } }
                (folded("more-proposals", &rows, MAX_PROPOSALS_SHOWN, |rows| html! { ul.rows { (rows) } }))
            }
        }
    }
}

fn row(context: &RequestContext, open: &OpenProposal<'_>) -> Markup {
    let proposal = &open.proposed;
    let route = format!("/api/v1/proposals/{}", proposal.id);
    let seen = json!({"seen": open.seen()});
    html! {
        li.row {
            (pill("proposed"))
            div {
                strong { (text::line(&proposal.title)) }
                p.muted {
                    @if let Proposer::Agent(task) = open.proposer {
                        a href={ "/tasks/" (task.facts.id) } { (open.origin()) }
                    } @else {
                        (open.origin())
                    }
                }
                @if proposal.graph.is_empty() {
                    (prose(&proposal.description))
                } @else {
                    (graph_list(&proposal.graph))
                }
                @if context.caller.is_operator() {
                    div.actions {
                        @if open.takes_project() && !context.config().projects.is_empty() {
                            form.filters method="post" data-post={ (route) "/accept" }
                                data-fields=(seen)
                            {
                                (project_choice(context, open))
                                button { "Accept" }
                                (form_status())
                            }
                        } @else if !proposal.graph.is_empty() {
                            (graph_form(proposal, &route, &seen))
                        } @else {
                            (action_button_with("Accept", &format!("{route}/accept"), &seen))
                        }
                        (action_button_with("Decline", &format!("{route}/decline"), &seen))
                    }
                }
            }
        }
    }
}

fn project_choice(context: &RequestContext, open: &OpenProposal<'_>) -> Markup {
    let current = open.project().map(|id| &id.name);
    html! {
        select name="project" aria-label="Which project" {
            @if current.is_none() { option value="" { "The control repo" } }
            @for name in context.config().projects.keys() {
                option selected[current == Some(name)] { (name) }
            }
        }
    }
}

fn graph_list(tasks: &[PlannedTask]) -> Markup {
    html! {
        ol.receipt {
            @for task in tasks {
                @let fields = task.fields().into_iter().map(|(key, value)| format!("{key}: {value}"));
                li {
                    strong { (text::line(&task.title)) } " " code { (task.id) }
                    p.muted { (join_details(fields.collect())) }
                    (prose(&task.description))
                }
            }
        }
    }
}

fn graph_form(proposal: &Proposed, route: &str, seen: &Value) -> Markup {
    html! {
        form.fields.graph method="post" data-post={ (route) "/accept" } data-fields=(seen) data-pinned {
            details #(format!("edit-{}", text::digest([&*proposal.id]))) {
                summary { "Edit them" }
                label {
                    (message(graph::FORMAT))
                    textarea name="graph" rows="16" spellcheck="false" required {
                        (graph::render(&proposal.graph))
                    }
                }
            }
            p.actions { button { "Accept " (text::count(proposal.graph.len(), "task")) } }
            (form_status())
        }
    }
}
