//! Buttons, links and the elements that the script fills in.

use maud::{Markup, html};
use serde::Serialize;
use serde_json::Value;

pub fn address_with_query(path: &str, query: &impl Serialize) -> String {
    let query = serde_html_form::to_string(query).unwrap_or_default();
    format!("{path}?{query}")
}

/// Where the script says how a form's request went. Every form that posts needs one.
pub fn form_status() -> Markup {
    html! { output role="alert" {} }
}

/// A button that posts to `route`.
pub fn action_button(label: &str, route: &str) -> Markup {
    html! {
        form.inline method="post" data-post=(route) {
            button { (label) }
            (form_status())
        }
    }
}

/// A button that posts these `fields` to `route`.
pub fn action_button_with(label: &str, route: &str, fields: &Value) -> Markup {
    html! {
        form.inline method="post" data-post=(route) data-fields=(fields) {
            button { (label) }
            (form_status())
        }
    }
}

/// The script fills this from the stream at `route`.
pub fn live_log(route: &str) -> Markup {
    html! {
        div.log role="log" aria-label="Log" aria-live="off" tabindex="0" data-stream=(route) {}
    }
}

/// Pages are numbered from 0.
pub fn pagination(page: u16, is_last: bool, address_of: impl Fn(u16) -> String) -> Markup {
    html! {
        p.actions {
            @if page > 0 { a.button href=(address_of(page - 1)) { "Previous" } }
            @if !is_last { a.button href=(address_of(page.saturating_add(1))) { "Next" } }
        }
    }
}

/// Shows the first `limit` items, and the others on request. The script keeps that open by its `id`.
pub fn folded(id: &str, items: &[Markup], limit: usize, wrap: impl Fn(Markup) -> Markup) -> Markup {
    let (first, others) = items.split_at(limit.min(items.len()));
    let list = |items: &[Markup]| wrap(html! { @for item in items { (item) } });
    html! {
        (list(first))
        @if !others.is_empty() {
            details #(id) { summary { "Show " (others.len()) " more" } (list(others)) }
        }
    }
}
