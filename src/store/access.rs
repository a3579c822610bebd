//! Who may use the console and the API. None of it can approve anything.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use rusqlite::{OptionalExtension, Row, params};
use serde::{Deserialize, Serialize};
use ssh_key::PublicKey;

use super::Database;
use super::database::parsed;
use crate::base::problem::refuse;
use crate::base::text;
use crate::model::names::Name;
use crate::model::values::keywords;

const REMOVED: &str = "removed passkey";

#[derive(Clone)]
pub struct Member {
    pub name: Name,
    pub role: Role,
    /// It has a token, and cannot sign in.
    pub is_program: bool,
    /// Its hash.
    pub password: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Passkey {
    /// The authenticator's own, in base64url.
    pub id: String,
    pub member: Name,
    #[serde(with = "openssh")]
    pub key: PublicKey,
    pub added_at: Timestamp,
}

keywords!(Role { Viewer = "viewer", Operator = "operator" });
keywords!(
    /// A random secret that stands for a member. Only its digest is kept.
    Pass { Link = "link", Session = "session", Token = "token" }
);

impl Pass {
    pub fn lifetime(self) -> SignedDuration {
        match self {
            Self::Link => SignedDuration::from_mins(15),
            Self::Session => SignedDuration::from_hours(30 * 24),
            Self::Token => SignedDuration::MAX,
        }
    }
}

impl Passkey {
    /// For `allowed_signers`.
    pub fn signer_line(&self) -> String {
        format!(
            "{} namespaces=\"git\" {}",
            self.member,
            self.key.to_openssh().unwrap_or_default()
        )
    }
}

impl Database {
    /// Adds a member, or changes the role of one. `usual` is for a new one with no `role`.
    pub fn admit(
        &self,
        name: &Name,
        (role, usual): (Option<Role>, Role),
        is_program: bool,
    ) -> Result<Role> {
        let known = self.member(name)?;
        if known
            .as_ref()
            .is_some_and(|known| known.is_program != is_program)
        {
            let what = if is_program { "a person" } else { "a token" };
            refuse!("{name} is the name of {what}", "choose another");
        }
        let role = role.or(known.map(|known| known.role)).unwrap_or(usual);
        self.0.execute(
            "INSERT INTO members VALUES (?1, ?2, ?3, NULL) ON CONFLICT DO UPDATE SET role = ?2",
            params![&**name, role.word(), is_program],
        )?;
        Ok(role)
    }

    pub fn members(&self) -> Result<Vec<Member>> {
        Ok(self
            .0
            .prepare("SELECT * FROM members ORDER BY name")?
            .query_map([], member)?
            .collect::<Result<_, _>>()?)
    }

    pub fn member(&self, name: &str) -> Result<Option<Member>> {
        Ok(self
            .0
            .query_row("SELECT * FROM members WHERE name = ?", [name], member)
            .optional()?)
    }

    /// With every way in that they have. `false`: there is nobody of that name.
    pub fn expel(&self, name: &str) -> Result<bool> {
        self.atomically(|| {
            self.void_passes(name)?;
            for passkey in self
                .passkeys()?
                .iter()
                .filter(|passkey| *passkey.member == *name)
            {
                self.retire_passkey(passkey)?;
            }
            Ok(self
                .0
                .execute("DELETE FROM members WHERE name = ?", [name])?
                == 1)
        })
    }

    pub fn set_password(&self, name: &str, hash: &str) -> Result<()> {
        Ok(self
            .0
            .execute(
                "UPDATE members SET password = ? WHERE name = ?",
                [hash, name],
            )
            .map(drop)?)
    }

    /// Returns the secret.
    pub fn issue(&self, kind: Pass, name: &str, now: Timestamp) -> Result<String> {
        let secret = format!("agentlab_{}", text::random_hex(24)?);
        let expires = now.as_second().saturating_add(kind.lifetime().as_secs());
        self.0
            .execute("DELETE FROM passes WHERE expires < ?", [now.as_second()])?;
        self.0.execute(
            "INSERT INTO passes VALUES (?, ?, ?, ?)",
            params![text::digest([&secret]), kind.word(), name, expires],
        )?;
        Ok(secret)
    }

    pub fn holder(&self, kind: Pass, secret: &str, now: Timestamp) -> Result<Option<Member>> {
        let query = "SELECT members.* FROM members JOIN passes ON name = member WHERE digest = ? AND kind = ? AND expires > ?";
        Ok(self
            .0
            .query_row(
                query,
                params![text::digest([secret]), kind.word(), now.as_second()],
                member,
            )
            .optional()?)
    }

    /// `false`: it was void already.
    pub fn void_pass(&self, secret: &str) -> Result<bool> {
        Ok(self.0.execute(
            "DELETE FROM passes WHERE digest = ?",
            [text::digest([secret])],
        )? == 1)
    }

    pub fn void_passes(&self, name: &str) -> Result<()> {
        Ok(self
            .0
            .execute("DELETE FROM passes WHERE member = ?", [name])
            .map(drop)?)
    }

    pub fn passkeys(&self) -> Result<Vec<Passkey>> {
        let read = |row: &Row<'_>| {
            let added_at = Timestamp::from_second(row.get(3)?).unwrap_or_default();
            Ok(Passkey {
                id: row.get(0)?,
                member: parsed(row, 1)?,
                key: parsed(row, 2)?,
                added_at,
            })
        };
        Ok(self
            .0
            .prepare("SELECT * FROM passkeys ORDER BY rowid")?
            .query_map([], read)?
            .collect::<Result<_, _>>()?)
    }

    pub fn add_passkey(
        &self,
        Passkey {
            id,
            member,
            key,
            added_at,
        }: &Passkey,
    ) -> Result<()> {
        let values = params![id, &**member, key.to_openssh()?, added_at.as_second()];
        let added = self
            .0
            .execute("INSERT OR IGNORE INTO passkeys VALUES (?, ?, ?, ?)", values)?;
        anyhow::ensure!(added == 1, "that passkey has been added already");
        self.forget(REMOVED, &key.to_openssh()?)
    }

    /// Any of the member's sessions may be on the passkey's device, so it ends all but `own_session`.
    ///
    /// `false`: the member has no such passkey.
    pub fn remove_passkey(&self, id: &str, name: &str, own_session: &str) -> Result<bool> {
        self.atomically(|| {
            let passkeys = self.passkeys()?;
            let found = passkeys
                .iter()
                .find(|passkey| passkey.id == id && *passkey.member == *name);
            let Some(passkey) = found else {
                return Ok(false);
            };
            self.retire_passkey(passkey)?;
            let others = "DELETE FROM passes WHERE member = ? AND digest != ?";
            self.0
                .execute(others, [name, &text::digest([own_session])])?;
            Ok(true)
        })
    }

    /// These sign nobody in, but each can sign an approval for as long as `allowed_signers` lists it.
    pub fn removed_passkeys(&self) -> Result<Vec<Passkey>> {
        Ok(self.notes(REMOVED)?.into_values().collect())
    }

    fn retire_passkey(&self, passkey: &Passkey) -> Result<()> {
        self.0
            .execute("DELETE FROM passkeys WHERE id = ?", [&passkey.id])?;
        self.note(REMOVED, &passkey.key.to_openssh()?, passkey)
    }

    /// Where the daemon last listened.
    pub fn address(&self) -> Result<Option<std::net::SocketAddr>> {
        Ok(self.notes("daemon")?.remove("address").flatten())
    }

    pub fn set_address(&self, address: Option<std::net::SocketAddr>) -> Result<()> {
        self.note("daemon", "address", &address)
    }
}

fn member(row: &Row<'_>) -> rusqlite::Result<Member> {
    Ok(Member {
        name: parsed(row, 0)?,
        role: parsed(row, 1)?,
        is_program: row.get(2)?,
        password: row.get(3)?,
    })
}

/// Stores a key as its line in OpenSSH's format.
mod openssh {
    use serde::{Deserialize, Deserializer, Serializer, de, ser};
    use ssh_key::PublicKey;

    pub fn serialize<S: Serializer>(key: &PublicKey, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&key.to_openssh().map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PublicKey, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}
