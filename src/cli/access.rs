use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::terminal::{BOLD, DIM, aside, paint, say};
use super::{GlobalArgs, json};
use crate::base::clock;
use crate::base::problem::refuse;
use crate::model::layout::SIGNERS;
use crate::model::names::Name;
use crate::store::access::{CredentialKind, Passkey, Role};

/// List who may use the console and the API, make a token, or shut somebody out
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List people and tokens, with each passkey's line for allowed_signers
    List {
        #[arg(long, help = "Print JSON")]
        json: bool,
    },
    /// Print a new token for the API. One of the same name stops working
    Token {
        name: Name,
        /// viewer or operator [default: as it was, or viewer for a new one]
        #[arg(long)]
        role: Option<Role>,
    },
    /// Remove a person or a token, with every session, password and passkey
    Revoke { name: Name },
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let mut control = place.open_offline()?;
    let (signers, database) = (
        control.trunk()?.approved.signers.clone(),
        control.home.create_database()?,
    );
    let passkeys = database.passkeys()?;
    let passkeys_of = |name: Name| {
        passkeys
            .iter()
            .filter(move |passkey| passkey.member == name)
    };
    let mut removed = database.removed_passkeys()?;
    removed.retain(|passkey| signers.lists(&passkey.key));
    match args.action {
        Action::List { json: true } => {
            let members = database.members()?.into_iter().map(|member| {
                let passkeys = passkeys_of(member.name.clone()).map(
                    |passkey| json!({"line": passkey.signer_line(), "approves": signers.lists(&passkey.key)}),
                );
                json!({
                    "name": member.name, "role": member.role, "is_token": member.is_program,
                    "has_password": member.password.is_some(), "passkeys": passkeys.collect::<Vec<_>>(),
                })
            });
            let removed: Vec<String> = removed.iter().map(Passkey::signer_line).collect();
            json::print(
                &json!({"version": json::VERSION, "members": members.collect::<Vec<_>>(), "removed_passkeys": removed}),
            );
        }
        Action::List { .. } => {
            let members = database.members()?;
            if members.is_empty() {
                say!("Nobody has access. `agentlab console` prints a link to sign in with.");
            }
            for member in members {
                let way = if member.is_program {
                    ", a token"
                } else {
                    member.password.map_or("", |_| ", with a password")
                };
                say!("{}  {}{way}", paint(BOLD, &member.name), member.role);
                for passkey in passkeys_of(member.name) {
                    let state = if signers.lists(&passkey.key) {
                        "approves".into()
                    } else {
                        format!("approves once its line is in {SIGNERS}")
                    };
                    say!(
                        "  {}\n  {}",
                        paint(DIM, format!("a passkey, which {state}:")),
                        passkey.signer_line()
                    );
                }
            }
            for passkey in &removed {
                say!("A removed passkey can still sign, until this line is out of {SIGNERS}:");
                say!("  {}", passkey.signer_line());
            }
        }
        Action::Token { name, role } => {
            let role = database.save_member(&name, role, true)?;
            database.revoke_credentials(&name)?;
            aside(&format!(
                "Send this as `Authorization: Bearer TOKEN`. Its role is {role}, and it is not shown again."
            ));
            say!(
                "{}",
                database.issue_credential(CredentialKind::Token, &name, clock::now())?
            );
        }
        Action::Revoke { name } => {
            if !database.remove_member(&name)? {
                refuse!(
                    "there is nobody called {name}",
                    "`agentlab access list` names them"
                );
            }
            control.home.ring()?;
            say!("{name} has no access now.");
            let has_removed = removed.iter().any(|passkey| passkey.member == name);
            if has_removed || passkeys_of(name).any(|passkey| signers.lists(&passkey.key)) {
                say!(
                    "Their passkey can still sign: take its line out of {SIGNERS}, and approve that."
                );
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
