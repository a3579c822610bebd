//! The two ways to sign what a review shows.

use maud::{Markup, html};
use serde_json::json;

use crate::app::approve::ApprovalPreview;
use crate::base::text;
use crate::store::access::Passkey;
use crate::web::api::approvals::PreviewInput;
use crate::web::context::RequestContext;
use crate::web::pages::components::form_status;

pub fn passkey_form(
    context: &RequestContext,
    input: &PreviewInput,
    preview: &ApprovalPreview<'_>,
) -> Markup {
    if !has_approving_passkey(context) {
        return html! {
            p {
                "No passkey can approve from this address yet. "
                a href="/account" { "Enrol one" } "."
            }
        };
    }
    let next_address = if preview.draft.runs.is_empty() {
        "/?approved={commit}"
    } else {
        "/production"
    };
    let fields = json!({
        "task": input.task,
        "tasks": input.tasks,
        "heads": input.heads,
        "undo": input.undo,
        "promote": input.promote,
        "preview": input.preview,
        "endorse": input.endorse,
        "now": input.now,
        "skip": input.skip,
        "rerun": input.rerun,
        "offer": preview.id(),
    });
    html! {
        form.fields method="post" data-flow="approve" data-post="/api/v1/approvals"
            data-then=(next_address) data-fields=(fields)
        {
            @if !preview.findings.is_empty() {
                label.tick {
                    input type="checkbox" name="override" required;
                    "I accept it with its " (text::count(preview.findings.len(), "policy finding"))
                }
            }
            p.actions {
                button.primary { "Approve with a passkey" }
                @if !has_own_approving_passkey(context) {
                    a href="/account" { "None of yours approves yet. Enrol one" }
                }
            }
            (form_status())
        }
    }
}

fn has_approving_passkey(context: &RequestContext) -> bool {
    let Ok(origin) = context.caller.passkey_origin() else {
        return false;
    };
    let signers = &context.board.trunk.approved.signers;
    signers.passkeys(origin.host()).next().is_some()
}

fn has_own_approving_passkey(context: &RequestContext) -> bool {
    let signers = &context.board.trunk.approved.signers;
    let passkeys = context.database().and_then(|database| database.passkeys());
    let is_own_signer = |passkey: &Passkey| {
        *passkey.member == *context.caller.name() && signers.lists(&passkey.key)
    };
    passkeys.unwrap_or_default().iter().any(is_own_signer)
}

pub fn ssh_command(input: &PreviewInput, preview: &ApprovalPreview<'_>) -> Markup {
    let command = preview.action.command();
    let mut words = vec!["agentlab"];
    match &command {
        Some([name, argument]) => words.extend([&**name, argument]),
        None if preview.tasks.is_empty() => words.extend(["approve", "--trunk"]),
        None => words.push("approve"),
    }
    words.extend(preview.tasks.iter().map(|task| &*task.facts.id));
    if input.now {
        words.push("--now");
    }
    for line in &input.skip {
        words.extend(["--skip", line]);
    }
    for line in &input.rerun {
        words.extend(["--rerun", line]);
    }
    if !preview.findings.is_empty() {
        words.push("--override");
    }
    let command = shlex::try_join(words).unwrap_or_default();
    html! { p.muted { "To sign with your SSH key: " code { (text::line(&command)) } } }
}
