use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::json;

use super::terminal::{DIM, YELLOW, aside, paint, say};
use super::{GlobalArgs, json};
use crate::base::problem::refuse;
use crate::model::names::Variable;
use crate::store::mask::MIN_SECRET_LENGTH;

/// Keep API keys and other secrets in an encrypted store on this machine. A running daemon sees a change at once
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// `set NAME` asks for the value, or reads it from standard input
    Set {
        name: String,
        #[arg(hide = true)]
        value: Vec<String>,
    },
    /// `list [--json]` prints the names, never the values
    List {
        #[arg(long, help = "Print JSON")]
        json: bool,
    },
    /// `rm NAME` removes one
    Rm { name: Variable },
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let home = place.home()?;
    match args.action {
        Action::Set { name, value } => {
            // Read here, since clap's error would repeat what may be a secret.
            let (Ok(name), []) = (name.parse::<Variable>(), &value[..]) else {
                refuse!(
                    "this takes only a name, such as DEPLOY_KEY; a value on the command line is seen by other users",
                    "run `agentlab secret set NAME`, and type the value or pipe it in"
                );
            };
            let value = read_value(&name)?;
            if value.trim().len() < MIN_SECRET_LENGTH {
                aside(&paint(
                    YELLOW,
                    format!(
                        "It has fewer than {MIN_SECRET_LENGTH} characters, so it cannot be told from ordinary text in logs and diffs."
                    ),
                ));
            }
            let before = home.change_secrets(|secrets| secrets.insert(name.clone(), value))?;
            say!(
                "{} {name}.",
                if before.is_some() {
                    "Replaced"
                } else {
                    "Stored"
                }
            );
        }
        Action::Rm { name } => {
            if !home.stored_secrets()?.contains_key(&name) {
                refuse!(
                    "the store has no {name}",
                    "`agentlab secret list` shows what it has"
                );
            }
            home.change_secrets(|secrets| secrets.remove(&name))?;
            say!("Removed {name}.");
        }
        Action::List { json } => {
            let names: Vec<Variable> = home.stored_secrets()?.into_keys().collect();
            match (json, names.is_empty()) {
                (true, _) => json::print(&json!({"version": json::VERSION, "secrets": names})),
                (_, true) => aside(&paint(
                    DIM,
                    "The store is empty. Add to it with: agentlab secret set NAME",
                )),
                _ => names.iter().for_each(|name| say!("{name}")),
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// One line loses its line ending. Several, as in a private key, are kept as they are.
fn read_value(name: &Variable) -> Result<String> {
    let text = match std::io::stdin().is_terminal() {
        true => rpassword::prompt_password(format!("{name} (not shown): "))?,
        false => std::io::read_to_string(std::io::stdin())
            .context("the value is not UTF-8 text; encode it with base64")?,
    };
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() || text.contains('\0') {
        refuse!(
            "the value is empty or is not text, so nothing was stored",
            "pipe it in, as in `agentlab secret set {name} <FILE`"
        );
    }
    let line = text.trim_end_matches(['\r', '\n']);
    Ok(if line.contains('\n') { text } else { line }.into())
}
