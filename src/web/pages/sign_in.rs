//! The forms for signing in.

use anyhow::Result;
use maud::html;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Page;
use super::components::form_status;
use crate::web::context::RequestContext;

#[derive(Deserialize, JsonSchema)]
pub struct SignInInput {
    link: Option<String>,
}

pub fn page(_: &RequestContext, input: SignInInput) -> Result<Page> {
    match input.link {
        Some(link) => Ok(link_form(&link)),
        None => Ok(passkey_and_password_forms("/")),
    }
}

/// Signing in with this reloads the address that was asked for.
pub fn in_place_of_page() -> Page {
    passkey_and_password_forms("")
}

/// It takes a button to use a link up, so that a messenger's preview of the link does not.
fn link_form(link: &str) -> Page {
    let content = html! {
        form.card.fields.gate method="post" data-post="/session/link" data-then="/" {
            h1 { "Welcome" }
            p {
                "This link signs one browser in. "
                "Afterwards, add a passkey or a password under your name, at the top."
            }
            input type="hidden" name="link" value=(link);
            button.primary autofocus { "Sign in" }
            (form_status())
            a href="/sign-in" { "Use a passkey or a password instead" }
        }
    };
    Page::outside_tabs(None, "Sign in", content)
}

fn passkey_and_password_forms(next_address: &str) -> Page {
    let content = html! {
        div.card.gate {
            h1 { "Sign in" }
            form.fields method="post" data-flow="sign-in" data-post="/session/passkey"
                data-then=(next_address)
            {
                button.primary { "Use a passkey" }
                (form_status())
            }
            form.fields method="post" data-post="/session/password" data-then=(next_address) {
                label {
                    "Name"
                    input name="name" required autocomplete="username" autocapitalize="off";
                }
                label {
                    "Password"
                    input type="password" name="password" required autocomplete="current-password";
                }
                button { "Use the password" }
                (form_status())
            }
            p.muted {
                "The first time, run " code { "agentlab console" }
                " on the daemon's machine. It prints a link."
            }
        }
    };
    Page::outside_tabs(None, "Sign in", content)
}
