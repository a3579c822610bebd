//! Runs a vendor's CLI so that it has its login and the agent does not.
//!
//! A CLI's file tools run in its own process, so what the CLI can read the agent can read too. The
//! CLI therefore has the login only while it starts. Before its first tool call the login is
//! sealed: it is moved to a folder that the CLI is confined out of, and the CLI goes on with the
//! token that it has in memory. Commands are confined again, which keeps them out of that memory.

pub mod cli;
mod confine;
mod links;
pub mod loan;
pub mod pause;
mod proxy;
pub mod seal;
pub mod shims;

use std::fs;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use self::confine::Role;
use crate::protocol::{GUEST, LOGIN_HOME, USER_HOME};

/// Returns a command that cannot read a login, whether or not the agent still uses it.
pub fn command_without_login(program: &str) -> Command {
    if !is_present() {
        return Command::new(program);
    }
    let mut command = Command::new(GUEST);
    command.args(["confine", program]);
    command
}

/// The login's path, if this starts a CLI with one, at once or when a person has attached.
pub fn credential_in(argv: &[String]) -> Option<PathBuf> {
    argv.windows(3).find_map(|words| match words {
        [program, mode, path] if program == GUEST && mode == "with-login" => Some(path.into()),
        _ => None,
    })
}

/// Whether this is a CLI that confines itself, or a person's run, in which it does.
pub fn confines_itself(argv: &[String]) -> bool {
    match argv {
        [program, mode, ..] if program == GUEST => mode == "with-login" || mode == "hold",
        _ => false,
    }
}

/// Replaces this process with the program, confined. It returns only if it cannot.
pub fn exec_confined(program: &str, arguments: &[&str]) -> Result<()> {
    create_cache_folder();
    confine::restrict(Role::Outsider)?;
    // What the setup starts is still running when the CLI's proxy is.
    proxy::mark_as_command()?;
    let error = Command::new(program).args(arguments).exec();
    Err(error).with_context(|| format!("`{program}` could not start"))
}

/// In any doubt, there is a login.
fn is_present() -> bool {
    match fs::read_dir(LOGIN_HOME) {
        Ok(mut entries) => entries.next().is_some(),
        Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
    }
}

/// A confined process cannot create anything directly in the user's home.
fn create_cache_folder() {
    let _ = fs::create_dir(Path::new(USER_HOME).join(".cache"));
}
