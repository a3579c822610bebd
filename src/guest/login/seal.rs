//! Moves a login out of its CLI's reach before the first tool call, and back before the next run.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, ensure};

use crate::files;

/// The guard's hook connects to this to have the login sealed.
const SOCKET: &str = "/tmp/agentlab-seal.sock";
/// Any other answer on the socket is an error's message.
const SUCCESS: &str = "sealed";
/// This file is in the sealed folder once the login is out of reach. No confined process can make
/// it, and it is removed before each run.
const MARKER: &str = "complete";
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Starts a thread that seals the login when the guard asks.
pub fn listen(credential: &Path) -> Result<()> {
    files::remove(Path::new(SOCKET))?;
    let listener = UnixListener::bind(SOCKET)?;
    let credential = credential.to_owned();
    thread::spawn(move || answer_requests(&listener, &credential));
    Ok(())
}

/// Returns once the login is sealed.
pub fn request() -> Result<()> {
    let mut socket = match UnixStream::connect(SOCKET) {
        Ok(socket) => socket,
        Err(error) if has_no_listener(&error) => return Ok(()),
        Err(error) => return Err(error.into()),
    };
    let mut answer = String::new();
    socket.read_to_string(&mut answer)?;
    ensure!(answer == SUCCESS, "the login could not be sealed: {answer}");
    Ok(())
}

/// Waits for the seal, and does not ask for it.
pub async fn until_sealed(credential: &Path) {
    let folder = credential.parent().unwrap_or(credential);
    let marker = sealed_folder(folder).join(MARKER);
    while !files::is_plain_file(&marker) {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Nothing listens if the CLI has no login, or if the agent has ended the listener. That takes a
/// tool call, so the login is sealed by then.
fn has_no_listener(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::ConnectionRefused
    )
}

/// Puts back the files that an earlier run sealed. No process of that run may be left.
pub fn undo(folder: &Path, names: &[String]) -> Result<()> {
    for name in names {
        let sealed = sealed_folder(folder).join(name);
        if files::is_plain_file(&sealed) {
            fs::create_dir_all(folder)?;
            files::remove(&folder.join(name))?;
            fs::rename(&sealed, folder.join(name))?;
        }
    }
    Ok(())
}

fn answer_requests(listener: &UnixListener, credential: &Path) {
    // It is sealed only once, since afterwards the agent can change what is at that path.
    let mut first_answer = None;
    for mut hook in listener.incoming().flatten() {
        let answer = first_answer.get_or_insert_with(|| match seal(credential) {
            Ok(()) => SUCCESS.to_owned(),
            Err(error) => error.to_string(),
        });
        let _ = hook.write_all(answer.as_bytes());
    }
}

/// Leaves a link in the login's place. A CLI that looks there sees the same file with the same
/// times, and so does not try to read it again.
fn seal(credential: &Path) -> io::Result<()> {
    let folder = credential.parent().ok_or(ErrorKind::InvalidInput)?;
    let name = credential.file_name().ok_or(ErrorKind::InvalidInput)?;
    let sealed = sealed_folder(folder);
    fs::create_dir_all(&sealed)?;
    if credential.exists() {
        fs::hard_link(credential, sealed.join(name))?;
        let link = sealed.join("link");
        symlink(sealed.join(name), &link)?;
        fs::rename(link, credential)?;
    }
    fs::write(sealed.join(MARKER), "")
}

pub(super) fn sealed_folder(folder: &Path) -> PathBuf {
    folder.with_added_extension("sealed")
}
