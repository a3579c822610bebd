//! Starts a vendor's CLI with its login, and waits for it.

use std::path::Path;
use std::process::{Child, Command};
use std::{env, thread};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::confine::{self, Role};
use super::{create_cache_folder, links, proxy, seal};
use crate::process;
use crate::protocol::TOKEN_VARIABLE;
use crate::protocol::login::{NO_NODE_DEBUGGER, SHIM_DIR};

/// Returns the CLI's exit code.
pub async fn run(credential: &Path, program: &str, arguments: &[&str]) -> Result<u8> {
    let login_folder = credential.parent().context("the login has no folder")?;
    links::refuse_links_to_login()?;
    create_cache_folder();
    // A core dump would hold the token.
    let zero = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    setrlimit(Resource::Core, zero)?;
    // These are sent to the whole process group, and are for the CLI to act on.
    let _ignored_signals = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::quit())?,
        signal(SignalKind::terminate())?,
    ];
    seal::listen(credential)?;
    // A person's own command calls no hook, and may run the repo's code.
    if !is_owner_of(login_folder, program) {
        seal::request()?;
    }

    let mut command = Command::new(program);
    command.args(arguments);
    set_environment(&mut command).await?;
    // Only the new thread is confined, so the rest of this process can still move the login.
    let start = || start_confined(&mut command, login_folder);
    let started = thread::scope(|scope| scope.spawn(start).join());
    let mut cli = started.map_err(|_| anyhow!("`{program}` could not be confined"))??;

    let status = tokio::task::spawn_blocking(move || cli.wait()).await??;
    Ok(process::shell_exit_code(status))
}

/// Each CLI's folder is named after it, as `.claude` is.
fn is_owner_of(login_folder: &Path, program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or(program);
    login_folder.ends_with(format!(".{name}"))
}

async fn set_environment(command: &mut Command) -> Result<()> {
    let path = env::var("PATH").unwrap_or_default();
    command.env("PATH", format!("{SHIM_DIR}:{path}"));
    let node_options = env::var("NODE_OPTIONS").unwrap_or_default();
    command.env("NODE_OPTIONS", format!("{node_options} {NO_NODE_DEBUGGER}"));

    let hosts_proxy = env::var("HTTPS_PROXY").unwrap_or_default();
    if let Some((credentials, _)) = hosts_proxy.trim_start_matches("http://").split_once('@') {
        let address = proxy::start(credentials).await?;
        let own_proxy = format!("http://run:{}@{address}", env::var(TOKEN_VARIABLE)?);
        command.env("HTTPS_PROXY", &own_proxy);
        command.env("https_proxy", &own_proxy);
    }
    Ok(())
}

/// This confines the calling thread too.
fn start_confined(command: &mut Command, login_folder: &Path) -> Result<Child> {
    confine::restrict(Role::Cli(login_folder))?;
    let program = command.get_program().to_owned();
    command
        .spawn()
        .with_context(|| format!("`{}` could not start", program.display()))
}
