//! The file of an invalid task, in a form that mends it.

use anyhow::Result;
use maud::{Markup, html};
use serde_json::json;

use crate::base::text;
use crate::model;
use crate::model::task_status::{State, TaskStatus};
use crate::web::context::RequestContext;
use crate::web::pages::components::{code_block, form_status};

pub fn section(context: &RequestContext, task: &TaskStatus) -> Result<Markup> {
    let (Some(path), State::Invalid, false) = (&task.facts.path, task.state, context.is_limited())
    else {
        return Ok(html! {});
    };
    let repo = &context.control.repo;
    let entry = repo.entry(context.board.trunk.tree, path)?;
    let Some(file) = entry.filter(|entry| entry.is_regular()) else {
        return Ok(html! {});
    };
    // The task's reason already says that a file is too large, or is not text.
    let Ok(content) = repo.parse(file.id, model::decode)? else {
        return Ok(html! {});
    };
    if !context.caller.is_operator() {
        return Ok(code_block(&content));
    }
    Ok(html! {
        form.fields.graph method="post" data-post={ "/api/v1/tasks/" (task.facts.id) "/mend" }
            data-fields=(json!({"replaces": file.id})) data-pinned data-then="/tasks/{id}"
        {
            label {
                (text::line(path))
                // A browser drops the line break that a text area begins with.
                textarea name="text" rows="14" spellcheck="false" required { "\n" (content) }
            }
            p.actions { button.primary { "Commit the mended file" } }
            (form_status())
        }
    })
}
