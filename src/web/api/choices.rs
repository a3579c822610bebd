//! Records what a person has chosen for a task in their inbox.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::inbox;
use crate::app::review::TaskReview;
use crate::app::review::inbox::{Choice, shown_digest};
use crate::app::submit::comments::{self, LineComment};
use crate::app::submit::requests::Request;
use crate::base::problem::refuse;
use crate::web::context::RequestContext;
use crate::web::pages;
use crate::web::response::{Done, Json};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChoiceInput {
    id: String,
    choice: Choice,
    /// Names the diff that the page showed.
    shown: String,
    /// For `send_back`: what to change.
    #[serde(default)]
    text: String,
    #[serde(default)]
    comments: Vec<LineComment>,
}

pub fn choose(context: &RequestContext, input: ChoiceInput) -> Result<Json<Done>> {
    let control = &context.control;
    let task = context.board.find_exactly(&input.id)?;
    if input.choice == Choice::Skip {
        pages::inbox::open(context)?.skip(task)?;
        return Ok(Json(Done {}));
    }
    let review = TaskReview::new(control, &context.board, task)?;
    if input.shown != shown_digest(control, &review) {
        let id = &task.facts.id;
        refuse!(
            Conflict,
            "{id} has moved since this was shown",
            "load the page again; your comments are kept"
        );
    }
    if input.choice == Choice::SendBack {
        let request = Request::Revise {
            id: input.id,
            text: comments::revision(control, &context.board, task, &input.text, &input.comments)?,
            update: false,
        };
        inbox::submit(context, request, None)?;
    }
    pages::inbox::open(context)?.choose(&review, input.choice)?;
    Ok(Json(Done {}))
}
