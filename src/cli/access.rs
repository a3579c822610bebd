use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::terminal::{BOLD, DIM, aside, paint, say};
use super::viewer_limit::LimitArgs;
use super::{GlobalArgs, json};
use crate::base::clock;
use crate::base::problem::refuse;
use crate::gate::signers::Signers;
use crate::model::layout::SIGNERS;
use crate::model::names::Name;
use crate::store::access::{ClientLimit, CredentialKind, Passkey, Role};
use crate::store::{Database, StateDir};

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
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a new token for the API. One of the same name stops working
    Token {
        name: Name,
        /// viewer or operator [default: as it was, or viewer for a new one]
        #[arg(long)]
        role: Option<Role>,
        #[command(flatten)]
        limit: LimitArgs,
    },
    /// Remove a person or a token, with every session, password and passkey
    Revoke { name: Name },
}

/// The members' passkeys, and which of them the approved signers list.
struct Passkeys<'a> {
    signers: &'a Signers,
    enrolled: Vec<Passkey>,
    /// Those that were removed from the console, and that the signers still list.
    removed: Vec<Passkey>,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let mut control = global.open_offline()?;
    let trunk = control.trunk()?;
    let database = control.state_dir.create_database()?;
    let passkeys = Passkeys::read(&database, &trunk.approved.signers)?;
    match args.action {
        Action::List { json: true } => print_json(&database, &passkeys)?,
        Action::List { json: false } => print_members(&database, &passkeys)?,
        Action::Token { name, role, limit } => {
            let limit = limit.resolve(&trunk.approved.config)?;
            issue_token(&database, &name, role, limit)?;
            control.state_dir.wake_daemon()?;
        }
        Action::Revoke { name } => revoke(&control.state_dir, &database, &passkeys, &name)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl<'a> Passkeys<'a> {
    fn read(database: &Database, signers: &'a Signers) -> Result<Self> {
        let mut removed = database.removed_passkeys()?;
        removed.retain(|passkey| signers.lists(&passkey.key));
        Ok(Self {
            signers,
            enrolled: database.passkeys()?,
            removed,
        })
    }

    fn of(&self, member: &Name) -> impl Iterator<Item = &Passkey> {
        let enrolled = self.enrolled.iter();
        enrolled.filter(move |passkey| passkey.member == *member)
    }

    fn approves(&self, passkey: &Passkey) -> bool {
        self.signers.lists(&passkey.key)
    }
}

fn print_json(database: &Database, passkeys: &Passkeys<'_>) -> Result<()> {
    let describe = |passkey: &Passkey| {
        let approves = passkeys.approves(passkey);
        json!({"line": passkey.signer_line(), "approves": approves})
    };
    let mut members = Vec::new();
    for member in database.members()? {
        members.push(json!({
            "name": member.name,
            "role": member.role,
            "client": member.client,
            "is_token": member.is_program,
            "has_password": member.password.is_some(),
            "passkeys": passkeys.of(&member.name).map(describe).collect::<Vec<_>>(),
        }));
    }
    let removed: Vec<String> = passkeys.removed.iter().map(Passkey::signer_line).collect();
    json::print(&json!({
        "version": json::VERSION,
        "members": members,
        "removed_passkeys": removed,
    }));
    Ok(())
}

fn print_members(database: &Database, passkeys: &Passkeys<'_>) -> Result<()> {
    let members = database.members()?;
    if members.is_empty() {
        say!("Nobody has access. `agentlab console` prints a link to sign in with.");
    }
    for member in members {
        let credential = if member.is_program {
            ", a token"
        } else if member.password.is_some() {
            ", with a password"
        } else {
            ""
        };
        say!(
            "{}  {}{credential}",
            paint(BOLD, &member.name),
            member.describe_role()
        );
        for passkey in passkeys.of(&member.name) {
            let label = if passkeys.approves(passkey) {
                "a passkey, which approves:".into()
            } else {
                format!("a passkey, which approves once its line is in {SIGNERS}:")
            };
            say!("  {}\n  {}", paint(DIM, label), passkey.signer_line());
        }
    }
    for passkey in &passkeys.removed {
        say!("A removed passkey can still sign, until this line is out of {SIGNERS}:");
        say!("  {}", passkey.signer_line());
    }
    Ok(())
}

fn issue_token(
    database: &Database,
    name: &Name,
    role: Option<Role>,
    limit: ClientLimit,
) -> Result<()> {
    let role = database
        .save_member(name, role, limit, true)?
        .describe_role();
    database.revoke_credentials(name)?;
    aside(&format!(
        "Send this as `Authorization: Bearer TOKEN`. Its role is {role}, and it is not shown again."
    ));
    let token = database.issue_credential(CredentialKind::Token, name, clock::now())?;
    say!("{token}");
    Ok(())
}

fn revoke(
    state_dir: &StateDir,
    database: &Database,
    passkeys: &Passkeys<'_>,
    name: &Name,
) -> Result<()> {
    if !database.remove_member(name)? {
        refuse!(
            "there is nobody called {name}",
            "`agentlab access list` names them"
        );
    }
    state_dir.wake_daemon()?;
    say!("{name} has no access now.");
    let mut all = passkeys.enrolled.iter().chain(&passkeys.removed);
    if all.any(|passkey| passkey.member == *name && passkeys.approves(passkey)) {
        say!("Their passkey can still sign: take its line out of {SIGNERS}, and approve that.");
    }
    Ok(())
}
