//! Signing in and out, and one's own passkeys and password.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::Mac;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::approvals::Asserted;
use super::call::RequestContext;
use super::route::{Json, Nothing, Outcome, Refused};
use crate::base::{http, text};
use crate::gate::passkey;
use crate::model::names::Name;
use crate::store::access::{CredentialKind, Passkey};

pub const MIN_PASSWORD: usize = 12;
const WINDOW: Duration = Duration::from_secs(15 * 60);
const MAX_GUESSES: usize = 5;
const MAX_GUESSES_OVERALL: usize = 50;
const CHALLENGE_SECONDS: i64 = 300;

#[derive(Default)]
pub struct AuthState {
    /// Wrong passwords, by name. Links and passkeys cannot be guessed, so a guesser never locks those out.
    guesses: Mutex<Vec<(String, Instant)>>,
    /// Challenges are signed and not stored, so that asking for many fills nothing.
    key: OnceLock<String>,
    answered: Mutex<Vec<(String, Instant)>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Link {
    link: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Password {
    #[serde(default)]
    name: String,
    password: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Challenge {
    challenge: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Response {
    challenge: String,
    assertion: Asserted,
}

#[derive(Deserialize, JsonSchema)]
pub struct Credential {
    id: String,
    /// SubjectPublicKeyInfo, in base64url.
    #[serde(default)]
    public_key: String,
}

type Done = Outcome<Json<Nothing>>;

pub fn by_link(call: &RequestContext, Link { link }: Link) -> Done {
    let database = call.database()?;
    match database.authenticate(CredentialKind::Link, &link, call.now)? {
        Some(member) if database.revoke_credential(&link)? => let_in(call, &member.name),
        _ => Err(Refused::new(
            401,
            "this link has been used, or is over 15 minutes old",
            "`agentlab console` prints another",
        )),
    }
}

pub fn by_password(call: &RequestContext, Password { name, password }: Password) -> Done {
    // Held throughout: guesses cannot race the count, and only one hash takes memory at a time.
    let (name, mut guesses) = (
        text::short(&name.to_lowercase(), 50),
        call.site.door.guesses.lock(),
    );
    guesses.retain(|(_, at)| at.elapsed() < WINDOW);
    if guesses.len() >= MAX_GUESSES_OVERALL
        || guesses.iter().filter(|(tried, _)| *tried == name).count() >= MAX_GUESSES
    {
        return Err(Refused::new(
            429,
            "too many wrong passwords",
            "wait 15 minutes, or use a passkey or a link",
        ));
    }
    let hash = call
        .database()?
        .member(&name)?
        .and_then(|member| member.password);
    let is_right = match hash.and_then(|hash| PasswordHash::new(&hash).ok()) {
        Some(hash) => Argon2::default()
            .verify_password(password.as_bytes(), &hash)
            .is_ok(),
        // As slow as a real one, so that the time does not say which names exist.
        None => hashed(&password).map(|_| false)?,
    };
    if !is_right {
        tracing::warn!("a wrong password for {name}");
        guesses.push((name, Instant::now()));
        return Err(Refused::new(
            401,
            "that name and password do not match",
            "`agentlab console` prints a link that needs neither",
        ));
    }
    let_in(call, &name)
}

pub fn challenge(call: &RequestContext, _: Nothing) -> Outcome<Json<Challenge>> {
    let words = format!("sign in {} {}", text::random_hex(16)?, call.now.as_second());
    let seal = hex::encode(
        http::mac(call.site.door.key()?, words.as_bytes())
            .finalize()
            .into_bytes(),
    );
    Ok(Json(Challenge {
        challenge: BASE64_URL_SAFE_NO_PAD.encode(format!("{words} {seal}")),
    }))
}

pub fn by_passkey(
    call: &RequestContext,
    Response {
        challenge,
        assertion,
    }: Response,
) -> Done {
    let (assertion, door, origin) = (assertion.read()?, &call.site.door, call.passkey_origin()?);
    let (challenge, key) = (
        String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(challenge)?)?,
        door.key()?,
    );
    let issued = || {
        let (words, seal) = challenge.rsplit_once(' ')?;
        http::mac(key, words.as_bytes())
            .verify_slice(&hex::decode(seal).ok()?)
            .ok()?;
        words.rsplit(' ').next()?.parse::<i64>().ok()
    };
    let refuse = |cause: &str| {
        Refused::new(
            401,
            cause,
            "try again, or run `agentlab console` for a link",
        )
    };
    let is_theirs = |known: &Passkey| {
        passkey::relying_party(&known.key) == Some(origin.host()) && assertion.is_by(&known.key)
    };
    let known = call
        .database()?
        .passkeys()?
        .into_iter()
        .find(is_theirs)
        .ok_or_else(|| refuse("that passkey is not known here"))?;
    assertion
        .verify(&known.key, challenge.as_bytes(), Some(origin))
        .map_err(|cause| refuse(&cause.to_string()))?;
    let mut answered = door.answered.lock();
    answered.retain(|(_, at)| at.elapsed() < WINDOW);
    if issued().is_none_or(|at| at + CHALLENGE_SECONDS < call.now.as_second())
        || answered.iter().any(|(used, _)| *used == challenge)
    {
        return Err(refuse("that challenge is used up"));
    }
    answered.push((challenge, Instant::now()));
    let_in(call, &known.member)
}

pub fn sign_out(call: &RequestContext, _: Nothing) -> Done {
    person(call)?;
    call.pass
        .as_ref()
        .map(|(_, secret)| {
            call.database()?
                .revoke_credential(secret)
                .map_err(Refused::from)
        })
        .transpose()?;
    call.set_session(None);
    Ok(Json(Nothing {}))
}

/// It signs every other browser out.
pub fn set_password(call: &RequestContext, Password { password, .. }: Password) -> Done {
    let (name, database, _one_at_a_time) = (
        just_arrived(call)?,
        call.database()?,
        call.site.door.guesses.lock(),
    );
    if password.chars().count() < MIN_PASSWORD {
        return Err(Refused::new(
            422,
            format!("a password needs {MIN_PASSWORD} characters or more"),
            "a few unrelated words will do",
        ));
    }
    database.set_password(name, &hashed(&password)?)?;
    database.revoke_credentials(name)?;
    let_in(call, name)
}

pub fn add_passkey(call: &RequestContext, Credential { id, public_key }: Credential) -> Done {
    let key = passkey::public_key(
        &BASE64_URL_SAFE_NO_PAD.decode(public_key)?,
        call.passkey_origin()?.host(),
    )?;
    let (member, database) = (just_arrived(call)?.clone(), call.database()?);
    // Otherwise whoever claimed another's key first would have them signed in under the wrong name.
    if database
        .passkeys()?
        .iter()
        .any(|known| known.key.key_data() == key.key_data())
    {
        return Err(Refused::new(
            409,
            "that passkey has been added already",
            "sign in with it",
        ));
    }
    database.add_passkey(&Passkey {
        id,
        member,
        key,
        added_at: call.now,
    })?;
    Ok(Json(Nothing {}))
}

pub fn remove_passkey(call: &RequestContext, Credential { id, .. }: Credential) -> Done {
    let own_session = call.pass.as_ref().map_or("", |(_, secret)| secret);
    if !call
        .database()?
        .remove_passkey(&id, just_arrived(call)?, own_session)?
    {
        return Err(Refused::new(
            404,
            "you have no such passkey",
            "load the page again",
        ));
    }
    // The pages of the sessions that have ended learn of it at the next change.
    call.control.home.ring()?;
    Ok(Json(Nothing {}))
}

impl AuthState {
    fn key(&self) -> Outcome<&str> {
        let fresh = text::random_hex(32)?;
        Ok(self.key.get_or_init(|| fresh))
    }
}

fn let_in(call: &RequestContext, name: &str) -> Done {
    call.set_session(Some(&call.database()?.issue_credential(
        CredentialKind::Session,
        name,
        call.now,
    )?));
    tracing::info!("{name} signed in to the console");
    Ok(Json(Nothing {}))
}

fn person(call: &RequestContext) -> Outcome<&Name> {
    let member = call.member.as_ref().filter(|member| !member.is_program);
    member
        .map(|member| &member.name)
        .ok_or_else(|| Refused::new(403, "a token has no account", "sign in with a browser"))
}

/// A stolen cookie must not become a lasting way in, or put its own key up for enrolment.
fn just_arrived(call: &RequestContext) -> Outcome<&Name> {
    let (name, secret) = (
        person(call)?,
        call.pass.as_ref().map_or("", |(_, secret)| secret),
    );
    match call.database()?.authenticate(
        CredentialKind::Session,
        secret,
        call.now + CredentialKind::Session.lifetime() - WINDOW,
    )? {
        Some(_) => Ok(name),
        None => Err(Refused::new(
            403,
            "this needs a sign-in within the last 15 minutes",
            "sign out and in again, or use a new link",
        )),
    }
}

fn hashed(password: &str) -> Outcome<String> {
    Ok(Argon2::default()
        .hash_password(password.as_bytes())
        .map_err(|error| anyhow::anyhow!("{error}"))?
        .to_string())
}
