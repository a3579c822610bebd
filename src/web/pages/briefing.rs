//! All that a run's agent was told.

use anyhow::Result;
use maud::html;

use super::components::code_block;
use super::{Page, Tab};
use crate::app::report::Brief;
use crate::web::context::RequestContext;
use crate::web::input::RunInput;

pub fn page(context: &RequestContext, input: RunInput) -> Result<Page> {
    let task = context.board.find_exactly(&input.id)?;
    let brief = Brief::of(&context.control, &context.board, task, input.run)?;
    let content = html! {
        div.heading {
            h1 { "The briefing" }
            a.button href={ "/tasks/" (task.facts.id) } { "Back to the task" }
        }
        (code_block(&brief.briefing))
    };
    Ok(Page::new(context, Tab::Board, "The briefing", content))
}
