//! The forms that search the board, and that narrow it to a client, a project or a label.

use maud::{Markup, html};

use super::task_lists::Filter;
use crate::model::names::Name;
use crate::web::context::RequestContext;

/// It keeps the choices of the other form.
pub fn search(filter: &Filter) -> Markup {
    let chosen = filter.of_tasks();
    html! {
        form.find role="search" {
            input type="search" name="find" value=(filter.find) placeholder="Find a task"
                aria-label="Find a task";
            @if let Some(name) = &chosen.client { input type="hidden" name="client" value=(name); }
            @if let Some(name) = &chosen.project { input type="hidden" name="project" value=(name); }
            @for label in &chosen.labels { input type="hidden" name="label" value=(label); }
        }
    }
}

/// There is none in a repo with no projects, unless the address names a label.
pub fn choices(context: &RequestContext, filter: &Filter) -> Markup {
    let config = context.config();
    let chosen = filter.of_tasks();
    if config.projects.is_empty() && chosen.is_empty() {
        return html! {};
    }
    let clients: Vec<&Name> = config.client_names().into_iter().collect();
    let projects: Vec<&Name> = config.projects.keys().collect();
    html! {
        form.filters aria-label="Filter the tasks" {
            @if !context.is_limited() { (select("client", &clients, chosen.client.as_deref())) }
            (select("project", &projects, chosen.project.as_deref()))
            @for label in &chosen.labels { (label_input(label)) }
            @if chosen.labels.is_empty() { (label_input("")) }
            @if !filter.find.is_empty() { input type="hidden" name="find" value=(filter.find); }
            button { "Filter" }
        }
    }
}

fn select(field: &str, names: &[&Name], chosen: Option<&str>) -> Markup {
    html! {
        @if !names.is_empty() {
            select name=(field) aria-label={ "Which " (field) } {
                option value="" { "Any " (field) }
                @for name in names { option selected[chosen == Some(&***name)] { (name) } }
            }
        }
    }
}

fn label_input(label: &str) -> Markup {
    html! {
        input name="label" value=(label) placeholder="Any label" aria-label="Which label"
            autocapitalize="off";
    }
}
