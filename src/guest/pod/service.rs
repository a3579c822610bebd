//! The first process of a service's container, which runs as root.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::signal::unix::{SignalKind, signal};

use crate::ctime::Ctime;
use crate::files;
use crate::process::ProcessGroup;
use crate::protocol::pod::{EXIT_STOPPED, SERVICE_START_FILE, SERVICE_USER_VARIABLE};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// These are in memory, or are the kernel's.
const UNCOUNTED_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];

/// Returns the service's exit code.
pub async fn supervise(argv: &[&str]) -> Result<u8> {
    let mut told_to_stop = signal(SignalKind::terminate())?;
    let run = async {
        while !Path::new(SERVICE_START_FILE).exists() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let service = ProcessGroup::spawn(command(argv)?);
        let service = service.with_context(|| format!("cannot start {argv:?}"))?;
        Ok(service.wait().await?.shell_code())
    };
    tokio::select! {
        code = run => code,
        _ = told_to_stop.recv() => Ok(EXIT_STOPPED),
    }
}

/// A command that runs as the service's user.
pub fn command(argv: &[&str]) -> Result<Command> {
    let [program, arguments @ ..] = argv else {
        bail!("the service has no command");
    };
    let mut command = Command::new(program);
    command.args(arguments);
    let setting = std::env::var(SERVICE_USER_VARIABLE).unwrap_or_default();
    let (user, group) = setting.split_once(':').unwrap_or((&setting, ""));
    if user.is_empty() {
        return Ok(command);
    }
    let mut gid = 0;
    if let Some([_, _, uid, own_group, _, home, ..]) = entry_in("/etc/passwd", user).as_deref() {
        command.uid(uid.parse()?);
        gid = own_group.parse()?;
        if std::env::var("HOME").is_ok_and(|home| home == "/root") {
            command.env("HOME", home);
        }
    } else {
        command.uid(
            user.parse()
                .with_context(|| format!("the image has no user {user}"))?,
        );
    }
    if let Some([_, _, id, ..]) = entry_in("/etc/group", group).as_deref() {
        gid = id.parse()?;
    } else if !group.is_empty() {
        gid = group
            .parse()
            .with_context(|| format!("the image has no group {group}"))?;
    }
    command.gid(gid);
    Ok(command)
}

/// The fields of the line that has this name or id.
fn entry_in(path: &str, name_or_id: &str) -> Option<Vec<String>> {
    let text = fs::read_to_string(path).ok()?;
    let mut entries = text.lines().map(|line| line.split(':').collect::<Vec<_>>());
    let found =
        entries.find(|fields| fields[0] == name_or_id || fields.get(2) == Some(&name_or_id));
    Some(found?.into_iter().map(String::from).collect())
}

/// Prints how many bytes the files take that have changed since the service started.
pub fn print_bytes_written() -> Result<()> {
    let started = Ctime::of_path(Path::new(SERVICE_START_FILE));
    let mut total = 0;
    let mut folders = vec![Path::new("/").to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in files::readable_entries(&folder) {
            let Ok(metadata) = entry.metadata() else {
                continue;
            };
            let path = entry.path();
            if metadata.is_dir() && !UNCOUNTED_FOLDERS.iter().any(|top| path == Path::new(top)) {
                folders.push(path);
            } else if Some(Ctime::of(&metadata)) >= started {
                total += metadata.blocks() * 512;
            }
        }
    }
    Ok(writeln!(std::io::stdout(), "{total}")?)
}
