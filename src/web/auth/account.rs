//! A person's changes to their own password and passkeys.

use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Credential;
use super::session_cookie::SessionCookie;
use crate::base::problem::refuse;
use crate::base::text;
use crate::gate::passkey;
use crate::model::names::Name;
use crate::store::access::{CredentialKind, Passkey};
use crate::web::context::RequestContext;
use crate::web::input::NoInput;
use crate::web::response::{Done, Json};

/// For this long after signing in, a session may change the password and the passkeys.
const RECENT_SIGN_IN: Duration = Duration::from_mins(15);

/// The kind of the notes that name the device of each passkey, by its id.
pub const DEVICE_NOTES: &str = "passkey device";
const MAX_DEVICE_CHARS: usize = 40;

/// A caller who is signed in with a browser.
pub(super) struct Person<'a> {
    pub name: &'a Name,
    pub session: &'a Credential,
}

#[derive(Deserialize, JsonSchema)]
pub struct NewPassword {
    password: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct NewPasskey {
    id: String,
    /// SubjectPublicKeyInfo, in base64url.
    #[serde(default)]
    public_key: String,
    /// What the browser says that it runs on.
    #[serde(default)]
    device: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct PasskeyId {
    id: String,
}

/// This signs every other browser out.
pub fn set_password(context: &RequestContext, input: NewPassword) -> Result<SessionCookie> {
    let person = require_recent_sign_in(context)?;
    let passwords = &context.state.auth.passwords;
    passwords.set(context.database()?, person.name, &input.password)?;
    SessionCookie::start_session(context, person.name)
}

/// A browser asks this first, or a refusal would leave a useless passkey on the device.
pub fn check_new_passkey(context: &RequestContext, _: NoInput) -> Result<Json<Done>> {
    context.caller.passkey_origin()?;
    require_recent_sign_in(context)?;
    Ok(Json(Done {}))
}

pub fn add_passkey(context: &RequestContext, input: NewPasskey) -> Result<Json<Done>> {
    let der = BASE64_URL_SAFE_NO_PAD.decode(input.public_key)?;
    let key = passkey::public_key(&der, context.caller.passkey_origin()?.host())?;
    let person = require_recent_sign_in(context)?;
    let database = context.database()?;

    // Otherwise whoever added another person's key first would have that person signed in under the
    // wrong name.
    for known in database.passkeys()? {
        if known.key.key_data() == key.key_data() {
            refuse!(
                Conflict,
                "that passkey has been added already",
                "sign in with it"
            );
        }
    }
    database.note(
        DEVICE_NOTES,
        &input.id,
        &text::short(&input.device, MAX_DEVICE_CHARS),
    )?;
    database.add_passkey(&Passkey {
        id: input.id,
        member: person.name.clone(),
        key,
        added_at: context.now,
    })?;
    Ok(Json(Done {}))
}

/// This signs every other browser out.
pub fn remove_passkey(context: &RequestContext, input: PasskeyId) -> Result<Json<Done>> {
    let person = require_recent_sign_in(context)?;
    let database = context.database()?;
    if !database.remove_passkey(&input.id, person.name, &person.session.secret)? {
        refuse!(NotFound, "you have no such passkey", "load the page again");
    }
    // A new board makes the other browsers reload, and so find that they are signed out.
    context.state.state_dir.wake_daemon()?;
    Ok(Json(Done {}))
}

pub(super) fn require_person(context: &RequestContext) -> Result<Person<'_>> {
    match (&context.caller.member, &context.caller.credential) {
        (Some(member), Some(session)) if !member.is_program => Ok(Person {
            name: &member.name,
            session,
        }),
        _ => refuse!(
            Forbidden,
            "a token has no account",
            "sign in with a browser"
        ),
    }
}

/// A stolen cookie must not become a lasting way in, or put its own key up for enrolment.
fn require_recent_sign_in(context: &RequestContext) -> Result<Person<'_>> {
    let person = require_person(context)?;
    // Only a session's expiry is stored. It began recently if it has nearly all its life left.
    let kind = CredentialKind::Session;
    let nearly_expiry = context.now + kind.lifetime() - RECENT_SIGN_IN;
    let database = context.database()?;
    let owner = database.authenticate(kind, &person.session.secret, nearly_expiry)?;
    if owner.is_none() {
        refuse!(
            Forbidden,
            "this needs a sign-in within the last 15 minutes",
            "sign in again at /sign-in, or with a new link from `agentlab console`"
        );
    }
    Ok(person)
}
