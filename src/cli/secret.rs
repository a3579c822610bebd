use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::json;

use super::terminal::{DIM, aside, paint, say, warn};
use super::{GlobalArgs, json};
use crate::base::problem::refuse;
use crate::model::names::Variable;
use crate::store::StateDir;
use crate::store::mask::MIN_SECRET_LENGTH;

/// Keep API keys and other secrets in an encrypted store on this machine. A running daemon sees a
/// change at once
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
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// `rm NAME` removes one
    Rm { name: Variable },
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let state_dir = global.state_dir()?;
    match args.action {
        Action::Set { name, value } => set(&state_dir, &name, &value)?,
        Action::Rm { name } => remove(&state_dir, &name)?,
        Action::List { json } => list(&state_dir, json)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn set(state_dir: &StateDir, name: &str, extra_arguments: &[String]) -> Result<()> {
    // Clap is not left to check these, since its error would repeat what may be a secret.
    let name = match name.parse::<Variable>() {
        Ok(name) if extra_arguments.is_empty() => name,
        _ => refuse!(
            "this takes only a name, such as DEPLOY_KEY; a value on the command line is seen by \
             other users",
            "run `agentlab secret set NAME`, and type the value or pipe it in"
        ),
    };
    let value = read_value(&name)?;
    if value.trim().len() < MIN_SECRET_LENGTH {
        warn(format!(
            "It has fewer than {MIN_SECRET_LENGTH} characters, so it cannot be told from ordinary \
             text in logs and diffs."
        ));
    }
    match state_dir.change_secrets(|secrets| secrets.insert(name.clone(), value))? {
        Some(_) => say!("Replaced {name}."),
        None => say!("Stored {name}."),
    }
    Ok(())
}

fn remove(state_dir: &StateDir, name: &Variable) -> Result<()> {
    if !state_dir.stored_secrets()?.contains_key(name) {
        refuse!(
            "the store has no {name}",
            "`agentlab secret list` shows what it has"
        );
    }
    state_dir.change_secrets(|secrets| secrets.remove(name))?;
    say!("Removed {name}.");
    Ok(())
}

fn list(state_dir: &StateDir, as_json: bool) -> Result<()> {
    let names: Vec<Variable> = state_dir.stored_secrets()?.into_keys().collect();
    if as_json {
        json::print(&json!({"version": json::VERSION, "secrets": names}));
        return Ok(());
    }
    if names.is_empty() {
        let note = "The store is empty. Add to it with: agentlab secret set NAME";
        aside(&paint(DIM, note));
    }
    for name in names {
        say!("{name}");
    }
    Ok(())
}

/// A value of one line loses its line ending. One of several, such as a private key, keeps it.
fn read_value(name: &Variable) -> Result<String> {
    let text = if std::io::stdin().is_terminal() {
        rpassword::prompt_password(format!("{name} (not shown): "))?
    } else {
        std::io::read_to_string(std::io::stdin())
            .context("the value is not UTF-8 text; encode it with base64")?
    };
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() || text.contains('\0') {
        refuse!(
            "the value is empty or is not text, so nothing was stored",
            "pipe it in, as in `agentlab secret set {name} <FILE`"
        );
    }
    let trimmed = text.trim_end_matches(['\r', '\n']);
    if trimmed.contains('\n') {
        Ok(text.into())
    } else {
        Ok(trimmed.into())
    }
}
