//! The way in, and one's own passkeys and password.

use maud::html;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Page, parts};
use crate::gate::passkey;
use crate::model::layout::SIGNERS;
use crate::web::account::MIN_PASSWORD;
use crate::web::call::RequestContext;
use crate::web::route::{Nothing, Outcome};

#[derive(Deserialize, JsonSchema)]
pub struct Arrival {
    link: Option<String>,
}

/// A link is used up by a button, so that a messenger's preview of it does not.
pub fn sign_in(_: &RequestContext, Arrival { link }: Arrival) -> Outcome<Page> {
    let Some(link) = link else {
        return Ok(sign_in_form(Some("/")));
    };
    let content = html! {
        form.card.fields.gate method="post" data-post="/session/link" data-then="/" {
            h1 { "Welcome" }
            p { "This link signs one browser in. Afterwards, add a passkey or a password under your name, at the top." }
            input type="hidden" name="link" value=(link);
            button.primary autofocus { "Sign in" }
            (parts::verdict())
        }
    };
    Ok(Page::new(None, "", "Sign in", content))
}

/// With no `next`, it leads to the page that it stands in for.
pub fn sign_in_form(next: Option<&str>) -> Page {
    let next = next.unwrap_or_default();
    let content = html! {
        div.card.gate {
            h1 { "Sign in" }
            form.fields method="post" data-flow="sign-in" data-post="/session/passkey" data-then=(next) {
                button.primary { "Use a passkey" }
                (parts::verdict())
            }
            form.fields method="post" data-post="/session/password" data-then=(next) {
                label { "Name" input name="name" required autocomplete="username" autocapitalize="off"; }
                label { "Password" input type="password" name="password" required autocomplete="current-password"; }
                button { "Use the password" }
                (parts::verdict())
            }
            p.muted { "The first time, run " code { "agentlab console" } " on the daemon's machine. It prints a link." }
        }
    };
    Page::new(None, "", "Sign in", content)
}

pub fn own(call: &RequestContext, _: Nothing) -> Outcome<Page> {
    let (signers, passkeys) = (
        &call.board.trunk.approved.signers,
        call.database()?.passkeys()?,
    );
    let removed = call.database()?.removed_passkeys()?;
    let content = html! {
        div.heading {
            h1 { "Your account " span.muted { "Role: " (call.member.as_ref().map_or("", |member| member.role.word())) } }
            form.inline method="post" data-post="/session/end" data-then="/" { button { "Sign out" } (parts::verdict()) }
        }
        section.card.narrow {
            h2 { "Passkeys" }
            p { "A passkey signs you in. It also approves, once its line is in " code { (SIGNERS) } " and you have approved that with a key that is there already." }
            div.live #passkeys {
                @for key in passkeys.iter().filter(|key| *key.member == *call.name()) {
                    div.key {
                        div.heading {
                            p { (parts::pill(if signers.lists(&key.key) { "approves" } else { "signs in" })) " " (passkey::relying_party(&key.key).unwrap_or_default()) " · " (parts::time(key.added_at)) }
                            form.inline method="post" data-post="/account/passkeys/remove" { input type="hidden" name="id" value=(key.id); button { "Remove" } (parts::verdict()) }
                        }
                        @if signers.lists(&key.key) {
                            p.muted { "Removing it here signs your other browsers out. To stop it approving by other ways than this console, take out its line." }
                        } @else if call.may_act() {
                            p { "To let it approve, check that you added it at that time, and run this in a clone that has your SSH key. " code { "agentlab access list" } " prints the same line." }
                            (parts::code(&format!(
                                "echo '{}' >>{SIGNERS}\ngit commit -m 'Enrol a passkey' {SIGNERS}\n{}agentlab approve --trunk",
                                key.signer_line(),
                                if call.control.repo.upstream.is_some() { "git push\n" } else { "" }
                            )))
                        }
                    }
                }
                @for key in removed.iter().filter(|key| *key.member == *call.name() && signers.lists(&key.key)) {
                    div.key {
                        p { (parts::pill("removed")) " " (passkey::relying_party(&key.key).unwrap_or_default()) " · " (parts::time(key.added_at)) }
                        p { "It can still sign, though this console refuses it. Take this line out of " code { (SIGNERS) } ", and approve that." }
                        (parts::code(&key.signer_line()))
                    }
                }
            }
            @match call.passkey_origin() {
                Ok(_) => form.fields method="post" data-flow="add-passkey" data-post="/account/passkeys" data-user={ (call.name()) " at " (call.control.repo.name()) } {
                    p.actions { button.primary { "Add a passkey" } }
                    (parts::verdict())
                },
                Err(refused) => div.notice { p { (parts::sentence(&crate::base::problem::one_line(&refused.1))) } },
            }
        }
        form.card.fields.narrow method="post" data-post="/account/password" data-done="It is set, and your other browsers are signed out." {
            h2 { "Password" }
            input name="name" value=(call.name()) autocomplete="username" hidden;
            label { "A new password, of " (MIN_PASSWORD) " characters or more" input type="password" name="password" required minlength=(MIN_PASSWORD) autocomplete="new-password"; }
            p.actions { button { "Set the password" } }
            (parts::verdict())
        }
    };
    Ok(Page::new(Some(call), "Account", "Account", content))
}
