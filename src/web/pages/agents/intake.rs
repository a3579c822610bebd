//! An agent's intake folder: what is in it, and the form that adds to it.

use maud::{Markup, html};

use crate::base::text;
use crate::model::names::Name;
use crate::protocol::INTAKE_DIR;
use crate::web::api::uploads::{MAX_UPLOAD_BYTES, MAX_UPLOAD_MIB, intake_folder};
use crate::web::context::RequestContext;
use crate::web::error::ErrorBody;
use crate::web::pages::components::{form_status, sentence};
use crate::web::pages::file_list::files_in;

const MAX_FILES_SHOWN: usize = 50;

pub fn files_and_form(context: &RequestContext, agent: &Name) -> Markup {
    html! {
        h3 { "Intake" }
        div.live #(format!("intake-{agent}")) { (files(context, agent)) }
        @if context.caller.is_operator() { (upload_form(agent)) }
    }
}

fn files(context: &RequestContext, agent: &Name) -> Markup {
    let paths = match intake_folder(context, agent) {
        Ok(Some(folder)) => files_in(&folder, MAX_FILES_SHOWN),
        Ok(None) => Vec::new(),
        Err(error) => return html! { p { (sentence(&ErrorBody::of(&error).error)) } },
    };
    html! { ul.plain { @for path in &paths { li { code { (text::line(path)) } } } } }
}

fn upload_form(agent: &Name) -> Markup {
    html! {
        form.fields method="post" data-flow="upload"
            data-post={ "/api/v1/agents/" (agent) "/intake/" } data-limit=(MAX_UPLOAD_BYTES)
        {
            label {
                "Files for " (agent) " to read in " (INTAKE_DIR)
                ", up to " (MAX_UPLOAD_MIB) " MiB each"
                input type="file" multiple required;
            }
            p.actions { button { "Upload" } }
            (form_status())
        }
    }
}
