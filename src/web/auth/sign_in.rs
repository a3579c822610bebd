//! Signing in with a link, a password or a passkey, and signing out.

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::account::require_person;
use super::assertion::EncodedAssertion;
use super::session_cookie::SessionCookie;
use crate::base::problem::{ErrorKind, refuse};
use crate::base::text;
use crate::gate::passkey;
use crate::store::access::CredentialKind;
use crate::web::context::RequestContext;
use crate::web::input::NoInput;
use crate::web::response::Json;

/// A wrong name is logged and remembered, so its length is limited.
const MAX_NAME_CHARS: usize = 50;

#[derive(Deserialize, JsonSchema)]
pub struct LinkInput {
    link: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct PasswordInput {
    #[serde(default)]
    name: String,
    password: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct PasskeyInput {
    challenge: String,
    assertion: EncodedAssertion,
}

// The OpenAPI document has been published with this name for it.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Challenge2")]
pub struct SignInChallenge {
    challenge: String,
}

pub fn with_link(context: &RequestContext, input: LinkInput) -> Result<SessionCookie> {
    let database = context.database()?;
    // Of two requests with the same link, only one succeeds in revoking it.
    if let Some(member) = database.authenticate(CredentialKind::Link, &input.link, context.now)?
        && database.revoke_credential(&input.link)?
    {
        return SessionCookie::start_session(context, &member.name);
    }
    refuse!(
        Unauthenticated,
        "this link has been used, or is over 15 minutes old",
        "`agentlab console` prints another"
    )
}

pub fn with_password(context: &RequestContext, input: PasswordInput) -> Result<SessionCookie> {
    let name = text::short(&input.name.to_lowercase(), MAX_NAME_CHARS);
    let passwords = &context.state.auth.passwords;
    passwords.verify(context.database()?, &name, &input.password, || {
        SessionCookie::start_session(context, &name)
    })
}

pub fn challenge(context: &RequestContext, _: NoInput) -> Result<Json<SignInChallenge>> {
    let challenge = context.state.auth.challenges.issue(context.now)?;
    Ok(Json(SignInChallenge {
        challenge: BASE64_URL_SAFE_NO_PAD.encode(challenge),
    }))
}

pub fn with_passkey(context: &RequestContext, input: PasskeyInput) -> Result<SessionCookie> {
    let assertion = input.assertion.decode()?;
    let origin = context.caller.passkey_origin()?;
    let challenge = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(input.challenge)?)?;

    let passkeys = context.database()?.passkeys()?;
    let signer = passkeys.iter().find(|known| {
        passkey::relying_party(&known.key) == Some(origin.host()) && assertion.is_by(&known.key)
    });
    let Some(signer) = signer else {
        return Err(passkey_error("that passkey is not known here"));
    };
    if let Err(cause) = assertion.verify(&signer.key, challenge.as_bytes(), Some(origin)) {
        return Err(passkey_error(&cause.to_string()));
    }
    let challenges = &context.state.auth.challenges;
    if !challenges.redeem(&challenge, context.now) {
        return Err(passkey_error("that challenge is used up"));
    }
    SessionCookie::start_session(context, &signer.member)
}

pub fn sign_out(context: &RequestContext, _: NoInput) -> Result<SessionCookie> {
    let person = require_person(context)?;
    let database = context.database()?;
    database.revoke_credential(&person.session.secret)?;
    SessionCookie::clear(context)
}

fn passkey_error(cause: &str) -> anyhow::Error {
    ErrorKind::Unauthenticated.error(cause, "try again, or run `agentlab console` for a link")
}
