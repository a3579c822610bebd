//! The files that a run left in its output folder.

use maud::{Markup, html};

use crate::base::text;
use crate::model::names::TaskId;
use crate::model::records::Run;
use crate::model::task_status::TaskStatus;
use crate::web::api::downloads;
use crate::web::context::RequestContext;
use crate::web::pages::components::address_with_query;
use crate::web::pages::file_list::files_in;

/// A run can leave no more than this.
const MAX_FILES: usize = 1000;
/// Any further ones are links, like other files.
const MAX_PICTURES: usize = 24;

/// The latest output, with its screenshots shown.
pub fn section(context: &RequestContext, task: &TaskStatus) -> Markup {
    let Some(run) = task.facts.last_output(None) else {
        return html! {};
    };
    let id = &task.facts.id;
    let mut files = files_in(&context.control.output_of(id, run), MAX_FILES);
    let is_picture = |path: &mut String| downloads::picture_type(path).is_some();
    let pictures: Vec<String> = files
        .extract_if(.., is_picture)
        .take(MAX_PICTURES)
        .collect();
    html! {
        section.card {
            h2 { "Output of " (run.name()) }
            div.pictures {
                @for path in &pictures {
                    figure {
                        figcaption { a href=(address(id, run, path)) { (text::line(path)) } }
                        img src=(address(id, run, path)) alt=(text::line(path)) loading="lazy";
                    }
                }
            }
            @for path in &files { p { a href=(address(id, run, path)) { (text::line(path)) } } }
            @if pictures.is_empty() && files.is_empty() { p.muted { "This machine does not have the files." } }
        }
    }
}

/// A link to each file of one run.
pub fn links(context: &RequestContext, task: &TaskId, run: &Run) -> Markup {
    if run.end.as_ref().is_none_or(|end| end.output.is_empty()) {
        return html! {};
    }
    html! {
        @for path in files_in(&context.control.output_of(task, run), MAX_FILES) {
            p { "Output: " a href=(address(task, run, &path)) { (text::line(&path)) } }
        }
    }
}

fn address(task: &TaskId, run: &Run, path: &str) -> String {
    let route = format!("/api/v1/tasks/{task}/output");
    address_with_query(&route, &[("run", &*run.number.to_string()), ("path", path)])
}
