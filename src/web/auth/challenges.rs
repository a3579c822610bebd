//! The challenges that a passkey signs in order to sign in.
//!
//! A challenge is `sign in NONCE SECONDS MAC`. It carries a MAC instead of being stored, so that
//! asking for many fills no memory.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use hmac::Mac;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::base::{http, text};

const LIFETIME_SECONDS: i64 = 300;
/// A used challenge is remembered until long after it has expired.
const REMEMBER_USED_FOR: Duration = Duration::from_mins(15);

#[derive(Default)]
pub struct Challenges {
    /// It is made at first use, so a restart ends every challenge.
    mac_key: OnceLock<String>,
    used: Mutex<Vec<UsedChallenge>>,
}

struct UsedChallenge {
    challenge: String,
    at: Instant,
}

impl Challenges {
    pub fn issue(&self, now: Timestamp) -> Result<String> {
        let fresh_key = text::random_hex(32)?;
        let key = self.mac_key.get_or_init(|| fresh_key);
        let message = format!("sign in {} {}", text::random_hex(16)?, now.as_second());
        let mac = http::mac(key, message.as_bytes()).finalize().into_bytes();
        Ok(format!("{message} {}", hex::encode(mac)))
    }

    /// Marks a challenge as used. Returns `false` if it was not issued here, has expired, or has
    /// been used before.
    pub fn redeem(&self, challenge: &str, now: Timestamp) -> bool {
        let Some(issued_at) = self.issued_at(challenge) else {
            return false;
        };
        if issued_at + LIFETIME_SECONDS < now.as_second() {
            return false;
        }
        let mut used = self.used.lock();
        used.retain(|earlier| earlier.at.elapsed() < REMEMBER_USED_FOR);
        if used.iter().any(|earlier| earlier.challenge == challenge) {
            return false;
        }
        used.push(UsedChallenge {
            challenge: challenge.to_owned(),
            at: Instant::now(),
        });
        true
    }

    /// Returns the challenge's time in seconds, if its MAC is right.
    fn issued_at(&self, challenge: &str) -> Option<i64> {
        let (message, mac) = challenge.rsplit_once(' ')?;
        let expected = http::mac(self.mac_key.get()?, message.as_bytes());
        expected.verify_slice(&hex::decode(mac).ok()?).ok()?;
        let (_, seconds) = message.rsplit_once(' ')?;
        seconds.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    #[test]
    fn a_challenge_works_once() {
        let challenges = Challenges::default();
        let challenge = challenges.issue(NOW).unwrap();
        assert!(challenges.redeem(&challenge, NOW));
        assert!(!challenges.redeem(&challenge, NOW));
    }

    #[test]
    fn a_challenge_expires() {
        let challenges = Challenges::default();
        let challenge = challenges.issue(NOW).unwrap();
        let too_late = NOW + SignedDuration::from_secs(LIFETIME_SECONDS + 1);
        assert!(!challenges.redeem(&challenge, too_late));
    }

    #[test]
    fn another_daemons_challenge_is_refused() {
        let challenges = Challenges::default();
        challenges.issue(NOW).unwrap();
        let foreign = Challenges::default().issue(NOW).unwrap();
        assert!(!challenges.redeem(&foreign, NOW));
    }
}
