//! Stand-ins for the programs that a CLI starts. Each confines itself, and then runs the real one.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::confine::{self, Role};
use super::{is_present, proxy};
use crate::files;
use crate::protocol::GUEST;
use crate::protocol::login::{NO_NODE_DEBUGGER, SHIM_DIR};

/// Every shell that a CLI can be asked for, and git, which runs programs that a clone's settings
/// name.
const PROGRAMS: [&str; 7] = ["sh", "bash", "zsh", "pwsh", "powershell", "cmd", "git"];

pub fn install() -> Result<()> {
    for program in PROGRAMS {
        let path = Path::new(SHIM_DIR).join(program);
        files::write(&path, format!("#!{GUEST} shim\n"))?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}

/// Replaces this process with the program that a shim stands for, without what only the CLI may
/// have. It returns only if it cannot.
pub fn exec(shim: &Path, arguments: &[&str]) -> Result<()> {
    let program = shim.file_name().context("the shim has no name")?;
    let mut command = Command::new(program);
    command.args(arguments);
    if let Some(path) = env::var_os("PATH") {
        let others = env::split_paths(&path).filter(|folder| folder != Path::new(SHIM_DIR));
        command.env("PATH", env::join_paths(others)?);
    }
    if is_present() {
        confine::restrict(Role::Command)?;
        proxy::mark_as_command()?;
        if let Ok(options) = env::var("NODE_OPTIONS") {
            command.env("NODE_OPTIONS", options.replace(NO_NODE_DEBUGGER, "").trim());
        }
    }
    let error = command.exec();
    Err(error).with_context(|| format!("`{}` could not start", program.display()))
}
