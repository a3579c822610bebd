//! Hashes and checks passwords, and limits wrong guesses.
//!
//! Links and passkeys cannot be guessed and are not limited, so a guesser locks nobody out.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use parking_lot::Mutex;

use crate::base::problem::refuse;
use crate::store::Database;

pub const MIN_PASSWORD_CHARS: usize = 12;
const GUESS_WINDOW: Duration = Duration::from_mins(15);
const MAX_GUESSES_FOR_ONE_NAME: usize = 5;
const MAX_GUESSES_FOR_ALL_NAMES: usize = 50;

#[derive(Default)]
pub struct Passwords {
    /// The lock is held while a password is hashed. So guesses cannot race the count, and only one
    /// hash takes memory at a time.
    wrong_guesses: Mutex<Vec<WrongGuess>>,
}

struct WrongGuess {
    name: String,
    at: Instant,
}

impl Passwords {
    /// Calls `sign_in` if this is the member's password. The password cannot be changed meanwhile,
    /// so no session that was started with the old one outlives the change.
    pub fn verify<T>(
        &self,
        database: &Database,
        name: &str,
        password: &str,
        sign_in: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut guesses = self.wrong_guesses.lock();
        guesses.retain(|guess| guess.at.elapsed() < GUESS_WINDOW);
        let for_this_name = guesses.iter().filter(|guess| guess.name == name).count();
        if for_this_name >= MAX_GUESSES_FOR_ONE_NAME || guesses.len() >= MAX_GUESSES_FOR_ALL_NAMES {
            refuse!(
                RateLimited,
                "too many wrong passwords",
                "wait 15 minutes, or use a passkey or a link"
            );
        }
        let stored_hash = database.member(name)?.and_then(|member| member.password);
        if matches_hash(password, stored_hash.as_deref())? {
            return sign_in();
        }
        tracing::warn!("a wrong password for {name}");
        guesses.push(WrongGuess {
            name: name.to_owned(),
            at: Instant::now(),
        });
        refuse!(
            Unauthenticated,
            "that name and password do not match",
            "`agentlab console` prints a link that needs neither"
        )
    }

    /// Sets the member's password, and ends all of their sessions.
    pub fn set(&self, database: &Database, name: &str, password: &str) -> Result<()> {
        if password.chars().count() < MIN_PASSWORD_CHARS {
            refuse!(
                "a password needs {MIN_PASSWORD_CHARS} characters or more",
                "a few unrelated words will do"
            );
        }
        let _one_hash_at_a_time = self.wrong_guesses.lock();
        database.set_password(name, &hash(password)?)?;
        database.revoke_credentials(name)
    }
}

fn matches_hash(password: &str, stored_hash: Option<&str>) -> Result<bool> {
    let Some(stored_hash) = stored_hash.and_then(|hash| PasswordHash::new(hash).ok()) else {
        // This is as slow as a real check, so that the time does not say which names exist.
        hash(password)?;
        return Ok(false);
    };
    let verified = Argon2::default().verify_password(password.as_bytes(), &stored_hash);
    Ok(verified.is_ok())
}

fn hash(password: &str) -> Result<String> {
    match Argon2::default().hash_password(password.as_bytes()) {
        Ok(hash) => Ok(hash.to_string()),
        Err(error) => Err(anyhow!("{error}")),
    }
}
