//! Who may use the console and the API. None of it can approve anything.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};
use ssh_key::PublicKey;

use super::Database;
use super::database::parsed;
use crate::base::problem::refuse;
use crate::base::text;
use crate::model::names::Name;
use crate::model::values::keywords;

const REMOVED_PASSKEY_NOTES: &str = "removed passkey";

#[derive(Clone)]
pub struct Member {
    pub name: Name,
    pub role: Role,
    /// A program has a token, and cannot sign in.
    pub is_program: bool,
    /// The password's hash.
    pub password: Option<String>,
    /// The only client whose work they see. Only a viewer has one.
    pub client: Option<Name>,
}

/// What is to become of a member's limit to one client.
pub enum ClientLimit {
    Only(Name),
    Lifted,
    Unchanged,
}

impl Member {
    /// Such as "operator" or "viewer of acme".
    pub fn describe_role(&self) -> String {
        match &self.client {
            Some(client) => format!("{} of {client}", self.role),
            None => self.role.to_string(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Passkey {
    /// The id that the authenticator gave it, in base64url.
    pub id: String,
    pub member: Name,
    #[serde(with = "openssh")]
    pub key: PublicKey,
    pub added_at: Timestamp,
}

keywords!(Role { Viewer = "viewer", Operator = "operator" });
keywords!(
    /// A credential is a random secret that stands for a member. Only its digest is stored.
    CredentialKind { Link = "link", Session = "session", Token = "token" }
);

impl CredentialKind {
    pub fn lifetime(self) -> SignedDuration {
        match self {
            Self::Link => SignedDuration::from_mins(15),
            Self::Session => SignedDuration::from_hours(30 * 24),
            Self::Token => SignedDuration::MAX,
        }
    }
}

impl Passkey {
    /// Returns the line that makes this passkey a signer in `allowed_signers`.
    pub fn signer_line(&self) -> String {
        format!(
            "{} namespaces=\"git\" {}",
            self.member,
            self.key.to_openssh().unwrap_or_default()
        )
    }
}

impl Database {
    /// Adds a member or changes one, and returns them as they now are.
    ///
    /// With no `role`, a known member keeps theirs, a new person is an operator and a new program
    /// is a viewer. Whoever is given a limit becomes a viewer.
    pub fn save_member(
        &self,
        name: &Name,
        role: Option<Role>,
        limit: ClientLimit,
        is_program: bool,
    ) -> Result<Member> {
        let mut member = self.member(name)?.unwrap_or(Member {
            name: name.clone(),
            role: if is_program {
                Role::Viewer
            } else {
                Role::Operator
            },
            is_program,
            password: None,
            client: None,
        });
        if member.is_program != is_program {
            let what = if member.is_program {
                "a token"
            } else {
                "a person"
            };
            refuse!("{name} is the name of {what}", "choose another");
        }
        match limit {
            ClientLimit::Only(client) => {
                member.client = Some(client);
                member.role = Role::Viewer;
            }
            ClientLimit::Lifted => member.client = None,
            ClientLimit::Unchanged => {}
        }
        member.role = role.unwrap_or(member.role);
        if let Some(client) = &member.client
            && member.role != Role::Viewer
        {
            refuse!(
                "only a viewer can be limited to {client}",
                "leave --role out, or give --all-clients"
            );
        }
        self.execute(
            "INSERT INTO members VALUES (?1, ?2, ?3, NULL, ?4)
             ON CONFLICT DO UPDATE SET role = ?2, client = ?4",
            params![
                &**name,
                member.role.word(),
                is_program,
                member.client.as_deref()
            ],
        )?;
        Ok(member)
    }

    pub fn members(&self) -> Result<Vec<Member>> {
        self.query_all("SELECT * FROM members ORDER BY name", [], read_member)
    }

    pub fn member(&self, name: &str) -> Result<Option<Member>> {
        self.query_first("SELECT * FROM members WHERE name = ?", [name], read_member)
    }

    /// Removes a member with all of their credentials. Returns `false` if there is no such member.
    pub fn remove_member(&self, name: &str) -> Result<bool> {
        self.atomically(|| {
            self.revoke_credentials(name)?;
            for passkey in self.passkeys()? {
                if *passkey.member == *name {
                    self.retire_passkey(&passkey)?;
                }
            }
            let removed = self.execute("DELETE FROM members WHERE name = ?", [name])?;
            Ok(removed == 1)
        })
    }

    pub fn set_password(&self, name: &str, hash: &str) -> Result<()> {
        self.execute(
            "UPDATE members SET password = ? WHERE name = ?",
            [hash, name],
        )?;
        Ok(())
    }

    /// Makes a new credential for a member, and returns its secret.
    pub fn issue_credential(
        &self,
        kind: CredentialKind,
        name: &str,
        now: Timestamp,
    ) -> Result<String> {
        let secret = format!("agentlab_{}", text::random_hex(24)?);
        let expires = now.as_second().saturating_add(kind.lifetime().as_secs());
        self.execute("DELETE FROM passes WHERE expires < ?", [now.as_second()])?;
        self.execute(
            "INSERT INTO passes VALUES (?, ?, ?, ?)",
            params![text::digest([&secret]), kind.word(), name, expires],
        )?;
        Ok(secret)
    }

    /// Returns the member whom a credential stands for, unless it is unknown or has expired.
    pub fn authenticate(
        &self,
        kind: CredentialKind,
        secret: &str,
        now: Timestamp,
    ) -> Result<Option<Member>> {
        self.query_first(
            "SELECT members.* FROM members JOIN passes ON name = member
             WHERE digest = ? AND kind = ? AND expires > ?",
            params![text::digest([secret]), kind.word(), now.as_second()],
            read_member,
        )
    }

    /// Returns `false` if the credential was unknown or already revoked.
    pub fn revoke_credential(&self, secret: &str) -> Result<bool> {
        let digest = text::digest([secret]);
        let removed = self.execute("DELETE FROM passes WHERE digest = ?", [digest])?;
        Ok(removed == 1)
    }

    /// Revokes all of a member's links, sessions and tokens.
    pub fn revoke_credentials(&self, name: &str) -> Result<()> {
        self.execute("DELETE FROM passes WHERE member = ?", [name])?;
        Ok(())
    }

    pub fn passkeys(&self) -> Result<Vec<Passkey>> {
        let query = "SELECT id, member, key, at FROM passkeys ORDER BY rowid";
        self.query_all(query, [], |row| {
            Ok(Passkey {
                id: row.get(0)?,
                member: parsed(row, 1)?,
                key: parsed(row, 2)?,
                added_at: Timestamp::from_second(row.get(3)?).unwrap_or_default(),
            })
        })
    }

    pub fn add_passkey(&self, passkey: &Passkey) -> Result<()> {
        let key = passkey.key.to_openssh()?;
        let added = self.execute(
            "INSERT OR IGNORE INTO passkeys VALUES (?, ?, ?, ?)",
            params![
                passkey.id,
                &*passkey.member,
                key,
                passkey.added_at.as_second()
            ],
        )?;
        anyhow::ensure!(added == 1, "that passkey has been added already");
        self.forget(REMOVED_PASSKEY_NOTES, &key)
    }

    /// Removes a passkey, and ends all of the member's sessions but `own_session`, since any of
    /// them may be on the passkey's device. Returns `false` if the member has no such passkey.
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
            self.execute(
                "DELETE FROM passes WHERE member = ? AND digest != ?",
                [name, &text::digest([own_session])],
            )?;
            Ok(true)
        })
    }

    /// These sign nobody in, but each can sign an approval while `allowed_signers` lists it.
    pub fn removed_passkeys(&self) -> Result<Vec<Passkey>> {
        Ok(self.notes(REMOVED_PASSKEY_NOTES)?.into_values().collect())
    }

    fn retire_passkey(&self, passkey: &Passkey) -> Result<()> {
        self.execute("DELETE FROM passkeys WHERE id = ?", [&passkey.id])?;
        self.note(REMOVED_PASSKEY_NOTES, &passkey.key.to_openssh()?, passkey)
    }
}

fn read_member(row: &Row<'_>) -> Result<Member> {
    let client: Option<String> = row.get(4)?;
    let client = client.map(|name| name.parse()).transpose();
    Ok(Member {
        client: client.map_err(anyhow::Error::msg)?,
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
