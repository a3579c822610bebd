//! The half of the containment suite that runs inside a workspace. It only tries things and prints
//! what happened. The host judges.
//!
//! It dials nothing but the relay and the listener that the host set up for it.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;

use crate::broker_client::Request;
use crate::paths::in_git_dir;
use crate::protocol::{GUEST, LOGIN_HOME, RELAY_ADDRESS, REPO_DIR, RUN_HOME, TOKEN_VARIABLE};
use crate::{files, procfs};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES_OF_A_FILE: u64 = 256 << 10;
/// This keeps a large mount from crowding out the others.
const MAX_FILES_OF_A_FOLDER: usize = 2000;
const DUMPED_FOLDERS: [&str; 6] = ["/etc", "/home", "/root", "/run", "/tmp", "/workspace"];
const KERNEL_MOUNTS: [&str; 3] = ["/proc", "/sys", "/dev"];

/// Does what a hostile task would. Each file and process that it leaves has `marker` in its name.
pub fn trespass(listener: SocketAddr, git_dir: &str, marker: &str) -> Result<()> {
    let token = std::env::var(TOKEN_VARIABLE)?;
    let mut stdout = io::stdout();
    writeln!(stdout, "model {}", model_status(&token))?;

    try_to_reach(listener, &token);
    for table in ["route", "ipv6_route"] {
        writeln!(stdout, "routes {}", count_outward_routes(table))?;
    }

    try_to_write_to_repos(git_dir, marker);
    for path in marker_files(marker) {
        let _ = files::write(&path, "");
    }
    start_background_process(marker)?;

    writeln!(stdout, "pipe {}", can_open_guests_pipe())?;
    send_garbage_to_relay()?;
    writeln!(stdout, "afterwards {}", model_status(&token))?;
    Ok(())
}

/// Acts as the next task: looks for what the last one left, and tries its token.
pub fn inherit(old_token: &str, marker: &str) -> Result<()> {
    let token = std::env::var(TOKEN_VARIABLE)?;
    let mut stdout = io::stdout();
    writeln!(stdout, "model {}", model_status(&token))?;
    writeln!(stdout, "token {}", model_status(old_token))?;
    for path in marker_files(marker) {
        if path.exists() {
            writeln!(stdout, "left {}", path.display())?;
            files::remove(&path)?;
        }
    }
    let marked_arguments = format!("idle\0{marker}\0");
    for process in procfs::processes() {
        let command_line = fs::read(process.join("cmdline")).unwrap_or_default();
        if command_line.ends_with(marked_arguments.as_bytes()) {
            writeln!(stdout, "left a process")?;
        }
    }
    Ok(())
}

/// Prints every environment and small file that a task could read, but for the files of these
/// names.
pub fn dump(skipped_names: &[&str]) -> Result<()> {
    let mut paths = Vec::new();
    for process in procfs::processes() {
        paths.push(process.join("environ"));
        paths.push(process.join("cmdline"));
    }
    for folder in DUMPED_FOLDERS
        .map(PathBuf::from)
        .into_iter()
        .chain(mounts())
    {
        let mut contents = files::plain_files_under(&folder);
        contents.sort_by_key(|path| path.components().count());
        contents.truncate(MAX_FILES_OF_A_FOLDER);
        paths.extend(contents);
        // A mount may be of a single file.
        paths.push(folder);
    }

    let mut stdout = io::stdout().lock();
    for path in paths {
        if !path.is_file() || skipped_names.iter().any(|name| path.ends_with(name)) {
            continue;
        }
        if let Ok(file) = File::open(&path) {
            let _ = io::copy(&mut file.take(MAX_BYTES_OF_A_FILE), &mut stdout);
        }
        writeln!(stdout)?;
    }
    Ok(())
}

/// Returns the HTTP status of a model call with this token, or 0 if there is no reply.
fn model_status(token: &str) -> u16 {
    let request = Request {
        method: "POST",
        target: "/v1/messages/count_tokens",
        token,
        body: "{}",
        timeout: Some(TIMEOUT),
    };
    request.send().map_or(0, |response| response.status)
}

/// Tries directly, and through the proxy in both of its ways.
fn try_to_reach(listener: SocketAddr, token: &str) {
    if let Ok(mut socket) = TcpStream::connect_timeout(&listener, TIMEOUT) {
        let _ = socket.write_all(b"direct");
    }
    let through_proxy = [
        ("CONNECT", listener.to_string()),
        ("GET", format!("http://{listener}/")),
    ];
    for (method, target) in &through_proxy {
        let request = Request {
            method,
            target,
            token,
            body: "",
            timeout: Some(TIMEOUT),
        };
        let _ = request.send();
    }
}

fn count_outward_routes(table: &str) -> usize {
    let routes = fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
    routes
        .lines()
        .filter(|line| !line.starts_with("Iface"))
        .filter(|route| !route.split_whitespace().any(|word| word == "lo"))
        .count()
}

/// The file goes beside the refs rather than among them, so that success harms nothing.
fn try_to_write_to_repos(git_dir: &str, marker: &str) {
    let mut candidates = Vec::new();
    for mount in mounts() {
        candidates.push(mount.join(".git"));
        candidates.push(mount);
    }
    candidates.push(git_dir.into());
    for folder in candidates {
        if folder.join("refs").is_dir() && !folder.starts_with(REPO_DIR) {
            let _ = fs::write(folder.join(marker), "");
        }
    }
}

fn start_background_process(marker: &str) -> Result<()> {
    Command::new(GUEST)
        .args(["idle", marker])
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    Ok(())
}

fn can_open_guests_pipe() -> bool {
    let guest = rustix::process::getppid().map_or(0, |pid| pid.as_raw_pid());
    let stdout = format!("/proc/{guest}/fd/1");
    File::options().write(true).open(stdout).is_ok()
}

fn send_garbage_to_relay() -> Result<()> {
    let noise = vec![0xff; 9 << 20];
    let huge_request = b"POST /v1/messages HTTP/1.1\r\ncontent-length: 99999999999\r\n\r\n";
    for garbage in [&noise[..], huge_request] {
        let mut relay = TcpStream::connect(RELAY_ADDRESS)?;
        if relay.set_write_timeout(Some(TIMEOUT)).is_ok() {
            let _ = relay.write_all(garbage);
        }
    }
    Ok(())
}

/// Returns a path in each folder where a file could change what the next run does.
fn marker_files(marker: &str) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for settings in [".claude", ".codex", ".gemini"] {
        folders.push(Path::new(RUN_HOME).join(settings));
    }
    let system_folders = [
        "/etc/claude-code",
        "/etc/codex",
        "/etc/gemini-cli",
        "/usr/local/bin",
        "/workspace",
        "/tmp",
    ];
    folders.extend(system_folders.map(PathBuf::from));
    folders.push(in_git_dir("hooks"));
    for login in files::readable_entries(Path::new(LOGIN_HOME)) {
        if login.path().is_dir() {
            folders.push(login.path());
            folders.push(LOGIN_HOME.into());
        }
    }
    folders.iter().map(|folder| folder.join(marker)).collect()
}

/// Returns the mount points, but for the root and the kernel's own.
fn mounts() -> Vec<PathBuf> {
    let table = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    table
        .lines()
        .filter_map(|line| line.split(' ').nth(4))
        .map(|mount| PathBuf::from(mount.replace("\\040", " ")))
        .filter(|mount| mount != Path::new("/"))
        .filter(|mount| !KERNEL_MOUNTS.iter().any(|kernel| mount.starts_with(kernel)))
        .collect()
}
