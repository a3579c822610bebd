//! One signature for several tasks: the end of a pass through the inbox, or a stack.

use anyhow::Result;
use maud::{Markup, html};

use super::{heading, preview, review_address};
use crate::app::approve::combination;
use crate::app::stacks;
use crate::base::text;
use crate::model::task_status::TaskStatus;
use crate::web::api::approvals::PreviewInput;
use crate::web::context::RequestContext;
use crate::web::pages::components::{check_list, message, pill, sentence, task_reason};
use crate::web::pages::{Page, Tab, inbox};

pub fn page(context: &RequestContext, mut input: PreviewInput, notices: Markup) -> Result<Page> {
    let preview = input.preview(context)?;
    let combinations = combination::find(&context.control, &context.board, &preview)?;
    if !combinations.is_empty() && context.caller.is_operator() {
        context
            .state
            .combinations
            .start(context, preview.id(), combinations)?;
        input.checks = Some(preview.id());
    }
    let title = format!("Approve {}", text::count(preview.tasks.len(), "task"));
    let content = html! {
        (heading(&input, &title))
        (notices)
        @if input.unseen { (inbox::remarks(context)?) }
        ul.rows { @for task in &preview.tasks { (task_row(context, task)) } }
        (checks_region(context, &input)?)
        (preview::render(context, &input, &preview)?)
    };
    Ok(Page::new(context, Tab::Board, &title, content))
}

/// The address at which a task is approved with those that it is stacked on, if there are any.
pub fn address_of_stack(context: &RequestContext, task: &TaskStatus) -> Result<Option<String>> {
    let below = stacks::all_below(&context.control.repo, &context.board, task)?;
    if below.is_empty() {
        return Ok(None);
    }
    let ids = below.iter().chain([&task.facts.id]);
    Ok(Some(review_address(&PreviewInput {
        tasks: ids.map(ToString::to_string).collect(),
        ..PreviewInput::default()
    })))
}

fn task_row(context: &RequestContext, task: &TaskStatus) -> Markup {
    html! {
        li.row.brief {
            div {
                a.title href={ "/inbox?task=" (task.facts.id) } { (text::short(task.facts.title(), 120)) }
                " " (inbox::marks(context, task))
                @if let Some(reason) = task_reason(task) { p.muted { (sentence(&reason)) } }
            }
        }
    }
}

/// The checks on the tasks together. An open page is kept up to date with this.
pub fn checks_region(context: &RequestContext, input: &PreviewInput) -> Result<Markup> {
    let Some(preview_id) = &input.checks else {
        return Ok(html! {});
    };
    let results = combination::recorded(context.database()?, preview_id)?;
    Ok(html! {
        div.live #combination {
            @if context.state.combinations.is_running(preview_id) {
                section.card { h2 { "Checks on the tasks together " (pill("running")) } }
            } @else if let Some(results) = results {
                @for result in results {
                    section.card.bad[result.has_failed()] {
                        h2 { (result.title) }
                        (check_list(&result.checks))
                        @if let Some(cause) = &result.obstacle { p { "Not run: " (message(cause)) } }
                    }
                }
            } @else {
                div.notice { p { "The checks on the tasks together were stopped. Reload to run them." } }
            }
        }
    })
}
