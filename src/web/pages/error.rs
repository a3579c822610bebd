//! The page that is shown in place of one which cannot be.

use maud::html;

use super::Page;
use super::components::sentence;
use crate::web::context::RequestContext;
use crate::web::error::ErrorBody;

pub fn page(context: Option<&RequestContext>, error: &anyhow::Error) -> Page {
    let body = ErrorBody::of(error);
    let content = html! {
        div.empty {
            h1 { (sentence(&body.error)) }
            p { (sentence(&body.hint.unwrap_or_default())) }
            a.button href="/" { "To the board" }
        }
    };
    Page::outside_tabs(context, "Not possible", content)
}
