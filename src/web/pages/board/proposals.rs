//! The tasks that agents have proposed.

use maud::{Markup, html};
use serde_json::json;

use crate::base::text;
use crate::model::records::Proposed;
use crate::model::task_status::TaskStatus;
use crate::web::context::RequestContext;
use crate::web::pages::components::{action_button_with, pill, prose};

const MAX_PROPOSALS_SHOWN: usize = 5;

pub fn section(context: &RequestContext) -> Markup {
    let proposals = context.board.proposals();
    html! {
        @if !proposals.is_empty() {
            section {
                h2 { "Proposed by agents " span.count { (proposals.len()) } }
                ul.rows {
                    @for open in proposals.iter().take(MAX_PROPOSALS_SHOWN) {
                        (row(context, open.proposer, &open.proposed))
                    }
                }
            }
        }
    }
}

fn row(context: &RequestContext, proposer: &TaskStatus, proposal: &Proposed) -> Markup {
    let route = format!("/api/v1/proposals/{}", proposal.id);
    let seen = json!({"seen": proposer.seen_proposal(proposal)});
    let proposer = &proposer.facts.id;
    html! {
        li.row {
            (pill("proposed"))
            div {
                strong { (text::line(&proposal.title)) }
                p.muted { "from " a href={ "/tasks/" (proposer) } { (proposer) } }
                (prose(&proposal.description))
                @if context.caller.is_operator() {
                    div.actions {
                        (action_button_with("Accept", &format!("{route}/accept"), &seen))
                        (action_button_with("Decline", &format!("{route}/decline"), &seen))
                    }
                }
            }
        }
    }
}
