//! The console's pages. maud escapes every value; `parts` also spells out what would reorder or hide text.
//!
//! `console.js` acts on three marks: `data-post` on a form, `data-stream` on a log, and the class `live` on a
//! region, which is replaced whenever the server's version of it changes. What was typed in the region is kept. A
//! form marked `data-pinned` also keeps the `data-fields` that it had when the typing began, so that the server can
//! refuse words that were meant for something else.

pub mod account;
pub mod agents;
pub mod board;
pub mod chat;
mod diff;
mod markdown;
mod parts;
pub mod production;
pub mod review;
pub mod task;

use std::sync::LazyLock;

use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;

use super::call::RequestContext;
use super::route::{Answer, Bytes, Outcome, Refused};
use crate::app::board::outline::Section;
use crate::app::submit::requests::Relayed;
use crate::base::text;

const SHOW_WAITING_AFTER: jiff::SignedDuration = jiff::SignedDuration::from_secs(5);
const MAX_WAITING_SHOWN: usize = 10;

const ASSETS: [(&str, &str, &str); 3] = [
    (
        "console.css",
        "text/css; charset=utf-8",
        include_str!("../assets/console.css"),
    ),
    (
        "console.js",
        "text/javascript; charset=utf-8",
        include_str!("../assets/console.js"),
    ),
    (
        "icon.svg",
        "image/svg+xml",
        include_str!("../assets/icon.svg"),
    ),
];
static EDITION: LazyLock<String> =
    LazyLock::new(|| text::digest(ASSETS.map(|(.., text)| text))[..10].into());

/// Each with its address and the path of its icon.
const TABS: [(&str, &str, &str); 5] = [
    ("Board", "/", "M4 6h16M4 12h16M4 18h10"),
    ("Chat", "/chat", "M4 5h16v11H10l-4 4v-4H4z"),
    ("Agents", "/agents", "M5 8h14v11H5zM12 8V4M9 13v1M15 13v1"),
    (
        "Production",
        "/production",
        "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
    ),
    (
        "Audit",
        "/audit",
        "M12 3l8 3v6c0 4-3 7-8 9-5-2-8-5-8-9V6zM9 12l2 2 4-4",
    ),
];

pub struct Page(Markup);

#[derive(Deserialize, JsonSchema)]
pub struct Asset {
    name: String,
}

pub fn asset(_: &RequestContext, Asset { name }: Asset) -> Outcome<Bytes> {
    let found = ASSETS.into_iter().find(|(known, ..)| *known == name);
    let (_, media, text) =
        found.ok_or_else(|| Refused::new(404, "there is no such file", "load the page again"))?;
    let Bytes(mut response) = Bytes::of(media, text);
    response.headers_mut().insert(
        header::CACHE_CONTROL,
        HeaderValue::from_static("max-age=31536000, immutable"),
    );
    Ok(Bytes(response))
}

pub fn trouble(call: Option<&RequestContext>, refused: &Refused) -> Page {
    let words = refused.words();
    let content = html! {
        div.empty {
            h1 { (parts::sentence(&words.error)) }
            p { (parts::sentence(&words.hint.unwrap_or_default())) }
            a.button href="/" { "To the board" }
        }
    };
    Page::new(call, "", "Not possible", content)
}

impl Page {
    /// `tab` is the one that it belongs under.
    fn new(call: Option<&RequestContext>, tab: &str, title: &str, content: Markup) -> Self {
        let call = call.filter(|call| call.member.is_some());
        let asset = |name: &str| format!("/assets/{name}?{}", *EDITION);
        Self(html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1, viewport-fit=cover";
                    meta name="color-scheme" content="light dark";
                    title { (text::short(title, 80)) " · agentlab" }
                    link rel="icon" href=(asset("icon.svg"));
                    link rel="stylesheet" href=(asset("console.css"));
                    script type="module" src=(asset("console.js")) {}
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    header.top {
                        a.brand href="/" {
                            img src=(asset("icon.svg")) alt="" width="24" height="24";
                            "agentlab"
                            @if let Some(call) = call { span.repo { (text::short(&call.control.repo.name(), 30)) } }
                        }
                        @if let Some(call) = call {
                            (navigation(call, tab))
                            a.who href="/account" aria-current=[(tab == "Account").then_some("page")] { (call.name()) }
                        }
                    }
                    main #main {
                        noscript { p.notice { "The console needs JavaScript, for its forms and its live logs." } }
                        p.notice #offline role="status" hidden { "The daemon does not answer. This page catches up when it is back." }
                        @if let Some(call) = call {
                            div.notice.bad #signed-out role="alert" hidden { p { "You are signed out." } a.button href="" { "Sign in" } }
                            div.live #trouble {
                                @if let Some(trouble) = &call.site.feed.error() { p.notice.bad { "This may be out of date, because the daemon is stuck: " (text::line(trouble)) } }
                                @for failure in call.site.feed.failures() { p.notice.bad { "The daemon keeps trying, but " (text::line(&failure)) } }
                                (waiting_requests(call))
                            }
                            div.notice.bad #gone role="alert" hidden { p { "It is gone." } a.button href="/" { "To the board" } }
                            div.sticky #unsent {}
                        }
                        (content)
                    }
                }
            }
        })
    }
}

/// The requests that trunk has not taken, each with its cause.
fn waiting_requests(call: &RequestContext) -> Markup {
    // The page that reports a broken database is drawn with this too, so that is no error here.
    let open = call
        .database()
        .ok()
        .and_then(|database| database.open_requests::<Relayed>().ok());
    let mut late = open.unwrap_or_default();
    late.retain(|open| open.delay.is_some() || open.received_at + SHOW_WAITING_AFTER < call.now);
    html! {
        @for open in late.iter().take(MAX_WAITING_SHOWN) {
            p.notice {
                "Not committed yet: " (text::line(&open.request.request.describe())) ". The daemon keeps trying. "
                (parts::sentence(open.delay.as_deref().unwrap_or("it waits for the remote")))
            }
        }
        @if late.len() > MAX_WAITING_SHOWN { p.notice { (late.len() - MAX_WAITING_SHOWN) " more wait too." } }
    }
}

fn navigation(call: &RequestContext, current: &str) -> Markup {
    let waiting = call
        .board
        .listed()
        .filter(|card| card.section() == Section::NeedsYou)
        .count();
    html! {
        nav.live #tabs aria-label="Sections" {
            @for (name, address, icon) in TABS {
                a href=(address) aria-current=[(name == current).then_some("page")] {
                    svg viewBox="0 0 24 24" aria-hidden="true" { path d=(icon) {} }
                    (name)
                    @if name == "Board" && waiting > 0 { span.badge { (waiting) span.unseen { " need you" } } }
                }
            }
        }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Bytes::of("text/html; charset=utf-8", self.0.into_string()).0
    }
}

impl Answer for Page {
    const MEDIA: &str = "text/html";
}
