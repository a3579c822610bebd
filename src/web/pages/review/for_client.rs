//! A task's work as a viewer who is limited to one client sees it: only what changes in the project.

use anyhow::Result;
use maud::html;

use super::{evidence, findings_section, project};
use crate::app::review::TaskReview;
use crate::base::problem::refuse;
use crate::base::text;
use crate::web::context::RequestContext;
use crate::web::pages::{Page, Tab};

pub fn page(context: &RequestContext, id: Option<&str>) -> Result<Page> {
    let Some(id) = id else {
        refuse!(
            Forbidden,
            "a viewer of one client cannot review trunk",
            "open a task from the board"
        );
    };
    let task = context.board.find_exactly(id)?;
    let mut review = TaskReview::new(&context.control, &context.board, task)?;
    review.keep_only_the_project();
    let title = task.facts.title();
    let content = html! {
        div.heading { h1 { (text::line(title)) } }
        (evidence::render(context, task))
        (findings_section(&review.work.findings))
        @if let Some(work) = &review.project {
            (project::work(work)?)
        } @else {
            div.empty { p { "It changes nothing in the project." } }
        }
    };
    Ok(Page::new(context, Tab::Board, title, content))
}
