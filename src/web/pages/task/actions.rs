//! The buttons and forms that act on a task.

use maud::{Markup, html};
use serde_json::{Value, json};

use crate::app::board::Proposer;
use crate::app::board::filter::TaskFilter;
use crate::app::submit::questions::Question;
use crate::base::text;
use crate::model::task_status::{State, TaskStatus};
use crate::web::context::RequestContext;
use crate::web::pages::components::{action_button_with, form_status};
use crate::web::pages::markdown;

pub fn all(context: &RequestContext, task: &TaskStatus) -> Markup {
    let may_edit = context.caller.is_operator() && task.facts.task.is_ok();
    html! {
        @if let Some(question) = task.open_question() {
            (question_section(task, &question, may_edit))
        }
        div.actions {
            (review_link(task))
            @if task.state == State::Running && !context.is_limited() {
                a.button href={ "/tasks/" (task.facts.id) "/changes" } { "Changes so far" }
            }
            @if may_edit {
                (retry_button(task))
                (cancel_button(context, task))
                (undo_link(task))
            }
        }
        @if may_edit && task.state == State::Running { (note_form(task)) }
        @if may_edit { (revise_form(task)) }
    }
}

pub fn note_form(task: &TaskStatus) -> Markup {
    html! {
        form.fields.narrow method="post" data-post=(route(task, "say"))
            data-done="It gets this at its next turn."
        {
            label { "Tell the agent something, without stopping it" textarea name="text" rows="2" required {} }
            p.actions { button { "Say it" } }
            (form_status())
        }
    }
}

pub fn revise_form(task: &TaskStatus) -> Markup {
    let work_state = task.facts.project_work_state();
    let is_base_gone = work_state.is_some_and(|state| state.is_base_gone);
    let has_conflicts = !task.facts.conflicts.is_empty() || is_base_gone;
    let project = task.facts.project.as_ref();
    let upstream = project.map_or("trunk", |project| &project.name);
    html! {
        details #revise open[has_conflicts] {
            summary { "Ask for changes" }
            form.fields method="post" data-post=(route(task, "revise")) data-then="/tasks/{id}"
                data-fields=(seen_field(task)) data-comments=(task.facts.id)
            {
                div.drafted {}
                label {
                    "What should change?"
                    textarea name="text" rows="4" {}
                }
                @if task.facts.work.is_some() || task.facts.awaited_delivery().is_some() {
                    label.tick {
                        input type="checkbox" name="update" checked[has_conflicts];
                        "Merge " (upstream) " in first, and resolve any conflicts"
                    }
                }
                p.actions { button { "Send it back" } }
                (form_status())
            }
        }
    }
}

fn question_section(task: &TaskStatus, question: &Question<'_>, may_answer: bool) -> Markup {
    html! {
        section.card.attention {
            h2 { "The agent asks " span.muted { "Question " (question.number) } }
            (markdown::render(question.text))
            @if may_answer {
                form.fields method="post" data-post=(route(task, "answer"))
                    data-fields=(seen_field(task)) data-pinned
                {
                    label { "Your answer" textarea name="text" rows="3" required {} }
                    p.actions { button.primary { "Answer" } }
                    (form_status())
                }
            }
        }
    }
}

fn review_link(task: &TaskStatus) -> Markup {
    let has_finished_branch = task.facts.work.is_some() && task.state != State::Running;
    let has_landed = task.facts.landing.is_some();
    let is_signed = matches!(task.state, State::Delivered | State::Done);
    html! {
        @if has_finished_branch || has_landed {
            a.button.primary[task.state == State::Review] href={ "/review?task=" (task.facts.id) } {
                @if is_signed { "See the work" } @else { "Review" }
            }
        }
    }
}

fn undo_link(task: &TaskStatus) -> Markup {
    let is_possible = task.facts.landing.is_some()
        && task.facts.awaited_delivery().is_none()
        && !matches!(task.state, State::Reverted | State::Running);
    html! { @if is_possible { a.button href={ "/review?undo=" (task.facts.id) } { "Undo it" } } }
}

fn retry_button(task: &TaskStatus) -> Markup {
    let pending_run = task.pending_run.as_ref();
    let is_delayed = pending_run.is_some_and(|run| run.delay.is_some());
    let label = match task.state {
        State::Waiting if is_delayed => "Run now",
        State::Failed | State::Cancelled | State::Review => "Retry",
        _ => return html! {},
    };
    action_button_with(label, &route(task, "retry"), &seen_field(task))
}

fn cancel_button(context: &RequestContext, task: &TaskStatus) -> Markup {
    let is_on_trunk_for_good =
        task.state == State::Merged && task.facts.awaited_delivery().is_none();
    if task.state.is_finished() || is_on_trunk_for_good {
        return html! {};
    }
    let mut proposals = TaskFilter::default().proposals(&context.board);
    proposals.retain(
        |open| matches!(open.proposer, Proposer::Agent(by) if by.facts.id == task.facts.id),
    );
    let mut label = "Cancel the task".to_owned();
    if !proposals.is_empty() {
        label += &format!(
            ", and drop its {}",
            text::count(proposals.len(), "proposal")
        );
    }
    action_button_with(&label, &route(task, "cancel"), &seen_field(task))
}

fn route(task: &TaskStatus, action: &str) -> String {
    format!("/api/v1/tasks/{}/{action}", task.facts.id)
}

/// With this field, a request is refused if the task has changed since the page was drawn.
fn seen_field(task: &TaskStatus) -> Value {
    json!({"seen": task.seen()})
}
