//! An agent's intake folder: what is in it, and the form that adds to it.

use maud::{Markup, html};
use serde_json::json;

use crate::base::text;
use crate::model::names::Name;
use crate::protocol::INTAKE_DIR;
use crate::web::api::uploads::{
    MAX_UPLOAD_BYTES, MAX_UPLOAD_MIB, PART_PREFIX, intake_folder, remove_abandoned_parts,
};
use crate::web::context::RequestContext;
use crate::web::error::ErrorBody;
use crate::web::pages::components::{action_button_with, folded, form_status, sentence};
use crate::web::pages::file_list::files_in;

const MAX_FILES_SHOWN: usize = 50;
/// A folder of any size can be an intake.
const MAX_FILES_LISTED: usize = 1000;

pub fn files_and_form(context: &RequestContext, agent: &Name) -> Markup {
    html! {
        h3 { "Intake" }
        div.live #(format!("intake-{agent}")) { (files(context, agent)) }
        @if context.caller.is_operator() { (upload_form(agent)) }
    }
}

fn files(context: &RequestContext, agent: &Name) -> Markup {
    let folder = match intake_folder(context, agent) {
        Ok(Some(folder)) => folder,
        Ok(None) => return html! {},
        Err(error) => return html! { p { (sentence(&ErrorBody::of(&error).error)) } },
    };
    remove_abandoned_parts(&folder);
    let paths = files_in(&folder, MAX_FILES_LISTED);
    let whole_files = paths.iter().filter(|path| !path.starts_with(PART_PREFIX));
    let items: Vec<Markup> = whole_files
        .map(|path| file_item(context, agent, path))
        .collect();
    let list = |items| html! { ul.plain { (items) } };
    html! {
        (folded(&format!("more-intake-{agent}"), &items, MAX_FILES_SHOWN, list))
        @if paths.len() == MAX_FILES_LISTED { p.muted { "Only " (MAX_FILES_LISTED) " files are listed." } }
    }
}

fn file_item(context: &RequestContext, agent: &Name, path: &str) -> Markup {
    let name = html! { code { (text::line(path)) } };
    if !context.caller.is_operator() || path.contains('/') || path.starts_with('.') {
        return html! { li { (name) } };
    }
    let route = format!("/api/v1/agents/{agent}/remove-from-intake");
    html! {
        li {
            details {
                summary { (name) }
                (action_button_with("Delete it for good", &route, &json!({"name": path})))
            }
        }
    }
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
