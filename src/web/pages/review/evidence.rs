//! What a task's runs say of their work: the summary, the checks, a second opinion and the reach.

use maud::{Markup, html};

use crate::app::review::{Evidence, SecondOpinion};
use crate::base::text;
use crate::model::task_status::TaskStatus;
use crate::web::context::RequestContext;
use crate::web::pages::components::{
    check_list, join_details, left_behind_list, pill, reach_list, sentence, task_reason,
};
use crate::web::pages::markdown;
use crate::web::pages::task;

pub fn render(context: &RequestContext, task: &TaskStatus) -> Markup {
    let Some(evidence) = Evidence::of(&context.control, context.config(), task) else {
        return html! {};
    };
    let mut details = vec![evidence.authorship(), evidence.cost.clone()];
    // Only the reason says that a base has moved, or where the work was delivered.
    let mut reason = None;
    if let Some(project) = &task.facts.project {
        details.insert(0, project.to_string());
        reason = task_reason(task);
    }
    let details = join_details(details);
    html! {
        p.lead {
            (pill(task.state.word())) " " span.muted { (details) " · " }
            a href={ "/tasks/" (task.facts.id) } { "Log and timeline" }
        }
        @if let Some(reason) = reason { div.notice { p { (sentence(&reason)) } } }
        div.cards {
            @if let Some(summary) = evidence.summary {
                section.card { h2 { (evidence.run.agent) " says" } (markdown::render(summary)) }
            }
            @for left in &evidence.left_behind {
                section.card { h2 { (left.title()) } (left_behind_list(left)) }
            }
            @if !evidence.checks.is_empty() {
                section.card {
                    h2 { "Checks" (evidence.outdated_note()) }
                    (check_list(evidence.checks))
                }
            }
            (second_opinion(&evidence))
            (grants_and_reach(&evidence))
        }
        (task::output::section(context, task))
    }
}

fn second_opinion(evidence: &Evidence<'_>) -> Markup {
    let SecondOpinion::Begun(opinion) = &evidence.second_opinion else {
        return html! {};
    };
    html! {
        section.card {
            h2 {
                "A second opinion" (evidence.outdated_note()) ": " (opinion.agent) " "
                (text::line(&opinion.outcome.to_string()))
            }
            (markdown::render(opinion.summary.unwrap_or_default()))
        }
    }
}

fn grants_and_reach(evidence: &Evidence<'_>) -> Markup {
    let grants = &evidence.run.grants;
    html! {
        @if !evidence.reach.is_empty() || !grants.is_empty() {
            section.card {
                h2 { "Beyond the workspace" }
                @for grant in grants { p.muted { "Granted " (text::line(grant)) } }
                (reach_list(&evidence.reach))
            }
        }
    }
}
