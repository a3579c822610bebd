//! Runs a vendor's CLI so that it has its login and the agent does not. The login is moved, and never opened.
//!
//! A CLI's file tools run in its own process, so what the CLI can read the agent can read too. The CLI
//! therefore has the login only while it starts. Before its first tool call the login is sealed: it is moved to
//! a folder that the CLI is confined out of, and the CLI goes on with the token that it has in memory. Commands
//! are confined again, which keeps them out of that memory.

use std::collections::HashSet;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::confine::{self, Role};
use crate::protocol::login::{NO_NODE_DEBUGGER, SHIM_DIR};
use crate::protocol::{GUEST, LOGIN_HOME, REPO_DIR, RUN_HOME, TOKEN_VARIABLE, USER_HOME};
use crate::{cli_proxy, files};

/// The guard's hook connects to this to have the login sealed.
const SEAL_SOCKET: &str = "/tmp/agentlab-seal.sock";
const SEALED: &str = "sealed";
/// Every shell that a CLI can be asked for, and git, which runs programs that a clone's settings name.
const SHIMS: [&str; 7] = ["sh", "bash", "zsh", "pwsh", "powershell", "cmd", "git"];

/// A command that cannot read a login, whether or not the agent still uses it.
pub fn command(program: &str) -> Command {
    if !is_present() {
        return Command::new(program);
    }
    // A confined process cannot make anything directly in the user's home.
    let _ = fs::create_dir(Path::new(USER_HOME).join(".cache"));
    let mut command = Command::new(GUEST);
    command.args(["confine", program]);
    command
}

/// Whether this is a CLI that confines itself, or a person's run, in which it does.
pub fn confines_itself(argv: &[String]) -> bool {
    matches!(argv, [program, mode, ..] if program == GUEST && (mode == "with-login" || mode == "hold"))
}

fn is_present() -> bool {
    match fs::read_dir(LOGIN_HOME) {
        Ok(mut entries) => entries.next().is_some(),
        Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
    }
}

/// Becomes the program. It returns only if it cannot.
pub fn exec_confined(program: &str, arguments: &[&str]) -> Result<()> {
    confine::restrict(&Role::Outsider)?;
    Err(Command::new(program).args(arguments).exec())
        .with_context(|| format!("`{program}` could not start"))
}

pub fn install_shims() -> Result<()> {
    for name in SHIMS {
        let path = Path::new(SHIM_DIR).join(name);
        files::write(&path, format!("#!{GUEST} shim\n"))?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// Becomes the program that a shim stands for, without what is the CLI's alone. It returns only if it cannot.
pub fn exec_shimmed(shim: &str, arguments: &[&str]) -> Result<()> {
    let program = Path::new(shim)
        .file_name()
        .context("the shim has no name")?;
    let mut command = Command::new(program);
    command.args(arguments);
    if let Some(path) = env::var_os("PATH") {
        let others = env::split_paths(&path).filter(|folder| folder != Path::new(SHIM_DIR));
        command.env("PATH", env::join_paths(others)?);
    }
    if is_present() {
        confine::restrict(&Role::Command)?;
        cli_proxy::mark_as_command()?;
        if let Ok(options) = env::var("NODE_OPTIONS") {
            command.env("NODE_OPTIONS", options.replace(NO_NODE_DEBUGGER, "").trim());
        }
    }
    Err(command.exec()).with_context(|| format!("`{}` could not start", program.display()))
}

/// Runs the CLI to its end, and returns its exit code.
pub async fn run_cli(credential: &Path, program: &str, arguments: &[&str]) -> Result<u8> {
    let folder = credential.parent().context("the login has no folder")?;
    refuse_links_to_the_login()?;
    let _ = fs::create_dir(Path::new(USER_HOME).join(".cache"));
    // A core dump would hold the token.
    setrlimit(
        Resource::Core,
        Rlimit {
            current: Some(0),
            maximum: Some(0),
        },
    )?;
    // These are sent to the whole process group, and are for the CLI to act on.
    let _ignored = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::quit())?,
        signal(SignalKind::terminate())?,
    ];

    files::remove(Path::new(SEAL_SOCKET))?;
    let listener = UnixListener::bind(SEAL_SOCKET)?;
    let to_seal = credential.to_owned();
    thread::spawn(move || seal_when_asked(&listener, &to_seal));

    let mut command = Command::new(program);
    command
        .args(arguments)
        .env(
            "PATH",
            format!("{SHIM_DIR}:{}", env::var("PATH").unwrap_or_default()),
        )
        .env(
            "NODE_OPTIONS",
            format!(
                "{} {NO_NODE_DEBUGGER}",
                env::var("NODE_OPTIONS").unwrap_or_default()
            ),
        );
    let proxy = env::var("HTTPS_PROXY").unwrap_or_default();
    if let Some((credentials, _)) = proxy.trim_start_matches("http://").split_once('@') {
        let address = cli_proxy::start(credentials).await?;
        let proxy = format!("http://run:{}@{address}", env::var(TOKEN_VARIABLE)?);
        command
            .env("HTTPS_PROXY", &proxy)
            .env("https_proxy", &proxy);
    }
    // On a thread of its own, so that the rest of this process can still move the login.
    let start = || {
        confine::restrict(&Role::Cli(folder))?;
        command
            .spawn()
            .with_context(|| format!("`{program}` could not start"))
    };
    let started = thread::scope(|scope| scope.spawn(start).join());
    let mut cli = started.map_err(|_| anyhow!("`{program}` could not be confined"))??;
    let status = tokio::task::spawn_blocking(move || cli.wait()).await??;
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.and_then(|code| code.try_into().ok()).unwrap_or(1))
}

fn seal_when_asked(listener: &UnixListener, credential: &Path) {
    // Only once: afterwards the agent has had a hand in what is at that path.
    let mut outcome = None;
    for mut hook in listener.incoming().flatten() {
        let answer = outcome.get_or_insert_with(|| match seal(credential) {
            Ok(()) => SEALED.to_owned(),
            Err(error) => error.to_string(),
        });
        let _ = hook.write_all(answer.as_bytes());
    }
}

/// Leaves a link in the login's place. A CLI that looks there sees the same file with the same times, and so
/// does not try to read it again.
fn seal(credential: &Path) -> io::Result<()> {
    let (Some(folder), Some(name)) = (credential.parent(), credential.file_name()) else {
        return Err(ErrorKind::InvalidInput.into());
    };
    if !credential.exists() {
        return Ok(());
    }
    let sealed = sealed_folder(folder);
    fs::create_dir_all(&sealed)?;
    fs::hard_link(credential, sealed.join(name))?;
    let link = sealed.join("link");
    symlink(sealed.join(name), &link)?;
    fs::rename(link, credential)
}

/// Puts back what an earlier run sealed. No process of that run may be left.
pub fn unseal(folder: &Path, names: &[String]) -> Result<()> {
    for name in names {
        let sealed = sealed_folder(folder).join(name);
        if fs::symlink_metadata(&sealed).is_ok_and(|found| found.is_file()) {
            fs::create_dir_all(folder)?;
            files::remove(&folder.join(name))?;
            fs::rename(&sealed, folder.join(name))?;
        }
    }
    Ok(())
}

fn sealed_folder(folder: &Path) -> PathBuf {
    folder.with_added_extension(SEALED)
}

/// Returns once the login is sealed.
pub fn ask_to_seal() -> Result<()> {
    // Nothing listens if the CLI has no login, or if the agent has ended the listener, which takes a tool call.
    let mut socket = match UnixStream::connect(SEAL_SOCKET) {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::ConnectionRefused
            ) =>
        {
            return Ok(());
        }
        connected => connected?,
    };
    let mut answer = String::new();
    socket.read_to_string(&mut answer)?;
    ensure!(answer == SEALED, "the login could not be sealed: {answer}");
    Ok(())
}

/// As it starts, and so while it can still read its login, a CLI reads files such as AGENTS.md into its prompt.
fn refuse_links_to_the_login() -> Result<()> {
    let mut folders = vec![PathBuf::from(REPO_DIR), PathBuf::from(RUN_HOME)];
    let mut known: HashSet<PathBuf> = folders.iter().cloned().collect();
    while let Some(folder) = folders.pop() {
        for entry in files::tree(&folder)
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()))
        {
            let link = entry.path();
            let target = match link.canonicalize() {
                Ok(target) => target,
                // It may name a file of the CLI's process, which is not there yet.
                Err(_) => end_of_links(&link),
            };
            // A process's folder in /proc leads to its environment, its memory and the whole file system.
            let is_of_a_process = target.starts_with("/proc") && !target.ends_with("mounts");
            ensure!(
                !is_of_a_process
                    && !target.starts_with(LOGIN_HOME)
                    && !Path::new(LOGIN_HOME).starts_with(&target),
                "{} is a link to {}, through which the CLI could read its login; remove the link",
                link.display(),
                target.display()
            );
            if target.is_dir() && !target.ancestors().any(|above| known.contains(above)) {
                known.insert(target.clone());
                folders.push(target);
            }
        }
    }
    Ok(())
}

/// The last folder that exists on the way that a broken link leads.
fn end_of_links(link: &Path) -> PathBuf {
    let target = link
        .parent()
        .unwrap_or(link)
        .join(fs::read_link(link).unwrap_or_default());
    let existing = target
        .ancestors()
        .find_map(|above| above.canonicalize().ok())
        .unwrap_or_default();
    // The missing part is named, so that a broken link is not taken for a link to that folder.
    existing.join("…")
}
