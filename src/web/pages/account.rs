//! A member's own passkeys and password.

use anyhow::Result;
use maud::{Markup, html};

use super::components::{code_block, form_status, join_details, pill, sentence, time};
use super::{Page, Tab};
use crate::base::problem::one_line;
use crate::gate::passkey::relying_party;
use crate::gate::signers::fingerprint;
use crate::model::layout::SIGNERS;
use crate::store::access::Passkey;
use crate::web::auth::account::DEVICE_NOTES;
use crate::web::auth::passwords::MIN_PASSWORD_CHARS;
use crate::web::context::RequestContext;
use crate::web::input::NoInput;

pub fn page(context: &RequestContext, _: NoInput) -> Result<Page> {
    let member = context.caller.member.as_ref();
    let role = member.map_or("", |member| member.role.word());
    let content = html! {
        div.heading {
            h1 { "Your account " span.muted { "Role: " (role) } }
            form.inline method="post" data-post="/session/end" data-then="/" {
                button { "Sign out" }
                (form_status())
            }
        }
        (passkeys(context)?)
        (password_form(context))
    };
    Ok(Page::new(context, Tab::Account, "Account", content))
}

fn passkeys(context: &RequestContext) -> Result<Markup> {
    let is_own = |passkey: &Passkey| *passkey.member == *context.caller.name();
    let mut current = context.database()?.passkeys()?;
    current.retain(is_own);
    let mut removed = context.database()?.removed_passkeys()?;
    removed.retain(|passkey| is_own(passkey) && is_signer(context, passkey));
    Ok(html! {
        section.card.narrow {
            h2 { "Passkeys" }
            p {
                "A passkey signs you in. It also approves, once its line is in " code { (SIGNERS) }
                " and you have approved that with a key that is there already."
            }
            div.live #passkeys {
                @for passkey in &current { (current_passkey(context, passkey)) }
                @for passkey in &removed { (removed_passkey(context, passkey)) }
            }
            (add_passkey_form(context))
        }
    })
}

fn is_signer(context: &RequestContext, passkey: &Passkey) -> bool {
    context.board.trunk.approved.signers.lists(&passkey.key)
}

fn current_passkey(context: &RequestContext, passkey: &Passkey) -> Markup {
    let is_signer = is_signer(context, passkey);
    let status = if is_signer { "approves" } else { "signs in" };
    html! {
        div.key {
            div.heading {
                (describe(context, status, passkey))
                form.inline method="post" data-post="/account/passkeys/remove" {
                    input type="hidden" name="id" value=(passkey.id);
                    button { "Remove" }
                    (form_status())
                }
            }
            @if is_signer {
                p.muted {
                    "Removing it here signs your other browsers out. "
                    "To stop it approving by other ways than this console, take out its line."
                }
            } @else if context.caller.is_operator() {
                p {
                    "To let it approve, check that you added it at that time, "
                    "and run this in a clone that has your SSH key. "
                    code { "agentlab access list" } " prints the same line."
                }
                (code_block(&enrolment_commands(context, passkey)))
            }
        }
    }
}

fn enrolment_commands(context: &RequestContext, passkey: &Passkey) -> String {
    let mut commands = vec![
        // The file may lack its last line break.
        format!("printf '\\n%s\\n' '{}' >>{SIGNERS}", passkey.signer_line()),
        format!("git commit -m 'Enrol a passkey' {SIGNERS}"),
    ];
    if context.control.repo.upstream.is_some() {
        commands.push("git push".to_owned());
    }
    commands.push("agentlab approve --trunk".to_owned());
    commands.join("\n")
}

fn removed_passkey(context: &RequestContext, passkey: &Passkey) -> Markup {
    html! {
        div.key {
            (describe(context, "removed", passkey))
            p {
                "It can still sign, though this console refuses it. "
                "Take this line out of " code { (SIGNERS) } ", and approve that."
            }
            (code_block(&passkey.signer_line()))
        }
    }
}

fn describe(context: &RequestContext, status: &str, passkey: &Passkey) -> Markup {
    let host = relying_party(&passkey.key).unwrap_or_default();
    let noted = context
        .database()
        .and_then(|database| database.find_note(DEVICE_NOTES, &passkey.id));
    let device: String = noted.ok().flatten().unwrap_or_default();
    html! {
        div {
            p { (pill(status)) " " (join_details(vec![device, host.into()])) " · " (time(passkey.added_at)) }
            p.muted { code { (fingerprint(&passkey.key)) } }
        }
    }
}

fn add_passkey_form(context: &RequestContext) -> Markup {
    if let Err(error) = context.caller.passkey_origin() {
        return html! { div.notice { p { (sentence(&one_line(&error))) } } };
    }
    html! {
        form.fields method="post" data-flow="add-passkey" data-post="/account/passkeys"
            data-user={ (context.caller.name()) " at " (context.control.repo.name()) }
        {
            p.actions { button.primary { "Add a passkey" } }
            (form_status())
        }
    }
}

fn password_form(context: &RequestContext) -> Markup {
    html! {
        form.card.fields.narrow method="post" data-post="/account/password"
            data-done="It is set, and your other browsers are signed out."
        {
            h2 { "Password" }
            // This tells a password manager whose password it is.
            input name="name" value=(context.caller.name()) autocomplete="username" hidden;
            label {
                "A new password, of " (MIN_PASSWORD_CHARS) " characters or more"
                input type="password" name="password" required minlength=(MIN_PASSWORD_CHARS)
                    autocomplete="new-password";
            }
            label.tick { input type="checkbox" data-shows-password; "Show it" }
            p.actions { button { "Set the password" } }
            (form_status())
        }
    }
}
