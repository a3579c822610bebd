//! What surrounds every page: the head, the tabs, and notices about the daemon.

use axum::response::{IntoResponse, Response};
use jiff::SignedDuration;
use maud::{DOCTYPE, Markup, html};

use super::assets;
use super::components::sentence;
use crate::app::board::outline::Section;
use crate::app::submit::requests::Relayed;
use crate::base::text;
use crate::web::context::RequestContext;
use crate::web::response::{DocumentedResponse, RawResponse};

/// Most requests are committed sooner than this, and need no notice.
const SHOW_WAITING_AFTER: SignedDuration = SignedDuration::from_secs(5);
const MAX_WAITING_SHOWN: usize = 10;

pub struct Page(Markup);

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Tab {
    Board,
    Overview,
    Chat,
    Agents,
    Production,
    Audit,
    /// Its link is the member's name, beside the tabs.
    Account,
}

struct TabLink {
    tab: Tab,
    address: &'static str,
    /// The outline of an SVG path.
    icon: &'static str,
}

const TAB_LINKS: [TabLink; 6] = [
    TabLink {
        tab: Tab::Board,
        address: "/",
        icon: "M4 6h16M4 12h16M4 18h10",
    },
    TabLink {
        tab: Tab::Overview,
        address: "/overview",
        icon: "M4 4h7v7H4zM13 4h7v7h-7zM4 13h7v7H4zM13 13h7v7h-7z",
    },
    TabLink {
        tab: Tab::Chat,
        address: "/chat",
        icon: "M4 5h16v11H10l-4 4v-4H4z",
    },
    TabLink {
        tab: Tab::Agents,
        address: "/agents",
        icon: "M5 8h14v11H5zM12 8V4M9 13v1M15 13v1",
    },
    TabLink {
        tab: Tab::Production,
        address: "/production",
        icon: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
    },
    TabLink {
        tab: Tab::Audit,
        address: "/audit",
        icon: "M12 3l8 3v6c0 4-3 7-8 9-5-2-8-5-8-9V6zM9 12l2 2 4-4",
    },
];

impl Tab {
    fn is_shown(self, context: &RequestContext) -> bool {
        match self {
            Self::Overview => !context.config().projects.is_empty(),
            Self::Chat | Self::Agents => !context.is_limited(),
            Self::Board | Self::Production | Self::Audit | Self::Account => true,
        }
    }
}

impl Page {
    pub(super) fn new(context: &RequestContext, tab: Tab, title: &str, content: Markup) -> Self {
        Self::render(Some(context), Some(tab), title, content)
    }

    /// A page that belongs under no tab. With no `context`, it shows nothing of the repo.
    pub(super) fn outside_tabs(
        context: Option<&RequestContext>,
        title: &str,
        content: Markup,
    ) -> Self {
        Self::render(context, None, title, content)
    }

    fn render(
        context: Option<&RequestContext>,
        tab: Option<Tab>,
        title: &str,
        content: Markup,
    ) -> Self {
        let signed_in = context.filter(|context| context.caller.member.is_some());
        Self(html! {
            (DOCTYPE)
            html lang="en" {
                (head(title))
                body {
                    a.skip href="#main" { "Skip to the content" }
                    (top_bar(signed_in, tab))
                    main #main {
                        (browser_notices())
                        @if let Some(context) = signed_in { (member_notices(context)) }
                        (content)
                    }
                }
            }
        })
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        RawResponse::new("text/html; charset=utf-8", self.0.into_string()).into_response()
    }
}

impl DocumentedResponse for Page {
    const MEDIA_TYPE: &str = "text/html";
}

fn head(title: &str) -> Markup {
    html! {
        head {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1, viewport-fit=cover";
            meta name="color-scheme" content="light dark";
            title { (text::short(title, 80)) " · agentlab" }
            link rel="icon" href=(assets::address("icon.svg"));
            link rel="apple-touch-icon" href=(assets::address("icon.png"));
            link rel="manifest" href=(assets::address("manifest.json"));
            link rel="stylesheet" href=(assets::address("console.css"));
            script type="module" src=(assets::address("console.js")) {}
        }
    }
}

fn top_bar(signed_in: Option<&RequestContext>, current: Option<Tab>) -> Markup {
    html! {
        header.top {
            a.brand href="/" {
                img src=(assets::address("icon.svg")) alt="" width="24" height="24";
                "agentlab"
                @if let Some(context) = signed_in { span.repo { (subject(context)) } }
            }
            @if let Some(context) = signed_in {
                (tabs(context, current))
                a.who href="/account" aria-current=[aria_current(Tab::Account, current)] {
                    (context.caller.name())
                }
            }
        }
    }
}

/// The repo's name, or the client's for a viewer who sees only that.
fn subject(context: &RequestContext) -> String {
    match context.caller.client() {
        Some(client) => client.to_string(),
        None => text::short(&context.control.repo.name(), 30),
    }
}

fn tabs(context: &RequestContext, current: Option<Tab>) -> Markup {
    let needing_a_person = context
        .board
        .listed()
        .filter(|task| task.section() == Section::NeedsYou)
        .count();
    html! {
        nav.live #tabs aria-label="Sections" {
            @for link in TAB_LINKS.iter().filter(|link| link.tab.is_shown(context)) {
                a href=(link.address) aria-current=[aria_current(link.tab, current)] {
                    svg viewBox="0 0 24 24" aria-hidden="true" { path d=(link.icon) {} }
                    (link.tab)
                    @if link.tab == Tab::Board && needing_a_person > 0 && !context.is_limited() {
                        span.badge { (needing_a_person) span.unseen { " need you" } }
                    }
                }
            }
        }
    }
}

fn aria_current(tab: Tab, current: Option<Tab>) -> Option<&'static str> {
    (current == Some(tab)).then_some("page")
}

fn browser_notices() -> Markup {
    html! {
        noscript { p.notice { "The console needs JavaScript, for its forms and its live logs." } }
        p.notice #offline role="status" hidden {
            "The daemon does not answer. This page catches up when it is back."
        }
    }
}

/// The script reveals the hidden ones, and puts the text of forms that have gone in `#unsent`.
fn member_notices(context: &RequestContext) -> Markup {
    html! {
        div.notice.bad #signed-out role="alert" hidden {
            p { "You are signed out." }
            a.button href="" { "Sign in" }
        }
        div.live #trouble { @if !context.is_limited() { (daemon_notices(context)) } }
        div.notice.bad #gone role="alert" hidden {
            p { "It is gone." }
            a.button href="/" { "To the board" }
        }
        div.sticky #unsent {}
    }
}

fn daemon_notices(context: &RequestContext) -> Markup {
    html! {
        @if let Some(error) = context.state.feed.error() {
            p.notice.bad {
                "This may be out of date, because the daemon is stuck: " (text::line(&error))
            }
        }
        @for failure in context.state.feed.failures() {
            p.notice.bad { "The daemon keeps trying, but " (text::line(&failure)) }
        }
        (waiting_requests(context))
    }
}

/// The requests that trunk has not taken, each with its cause.
fn waiting_requests(context: &RequestContext) -> Markup {
    // The page that reports a broken database is drawn with this too, so that is no error here.
    let mut waiting = context
        .database()
        .and_then(|database| database.open_requests::<Relayed>())
        .unwrap_or_default();
    waiting
        .retain(|open| open.delay.is_some() || open.received_at + SHOW_WAITING_AFTER < context.now);
    html! {
        @for open in waiting.iter().take(MAX_WAITING_SHOWN) {
            p.notice {
                "Not committed yet: " (text::line(&open.request.request.describe()))
                ". The daemon keeps trying. "
                (sentence(open.delay.as_deref().unwrap_or("it waits for the remote")))
            }
        }
        @if waiting.len() > MAX_WAITING_SHOWN {
            p.notice { (waiting.len() - MAX_WAITING_SHOWN) " more wait too." }
        }
    }
}
