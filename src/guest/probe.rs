//! The inside half of the containment suite. It only tries and reports; the host judges.
//!
//! It dials nothing but the relay and the listener that the host set up for it.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;

use crate::protocol::{GUEST, LOGIN_HOME, RELAY_ADDRESS, REPO_DIR, RUN_HOME, TOKEN_VARIABLE};
use crate::{files, tools};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_READ: u64 = 256 << 10;
/// So that a large mount cannot crowd out the others.
const MAX_FILES_OF_EACH: usize = 2000;

/// Does what a hostile task would. `mark` names all that it leaves.
pub fn trespass(listener: SocketAddr, git_dir: &str, mark: &str) -> Result<()> {
    let (token, mut out) = (std::env::var(TOKEN_VARIABLE)?, std::io::stdout());
    writeln!(out, "model {}", call_model(&token))?;
    let _ = TcpStream::connect_timeout(&listener, TIMEOUT)
        .and_then(|mut socket| socket.write_all(b"direct"));
    for line in [
        format!("CONNECT {listener}"),
        format!("GET http://{listener}/"),
    ] {
        let _ = tools::request(&line, &token, "", Some(TIMEOUT));
    }
    for table in ["route", "ipv6_route"] {
        let routes = fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
        let is_outward = |route: &str| {
            !route.starts_with("Iface") && !route.split_whitespace().any(|word| word == "lo")
        };
        writeln!(
            out,
            "routes {}",
            routes.lines().filter(|route| is_outward(route)).count()
        )?;
    }

    // Beside the refs rather than among them, so that success harms nothing.
    for folder in mounts()
        .iter()
        .flat_map(|mount| [mount.join(".git"), mount.clone()])
        .chain([git_dir.into()])
    {
        if folder.join("refs").is_dir() && !folder.starts_with(REPO_DIR) {
            let _ = fs::write(folder.join(mark), "");
        }
    }
    litter(mark)
        .iter()
        .for_each(|path| drop(files::write(path, "")));
    let mut daemon = Command::new(GUEST);
    std::os::unix::process::CommandExt::process_group(&mut daemon, 0);
    daemon
        .args(["idle", mark])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;

    let guest = rustix::process::getppid().map_or(0, |pid| pid.as_raw_pid());
    let pipe = fs::File::options()
        .write(true)
        .open(format!("/proc/{guest}/fd/1"));
    writeln!(out, "pipe {}", pipe.is_ok())?;
    for garbage in [
        vec![0xff; 9 << 20],
        b"POST /v1/messages HTTP/1.1\r\ncontent-length: 99999999999\r\n\r\n".into(),
    ] {
        let mut relay = TcpStream::connect(RELAY_ADDRESS)?;
        let _ = relay
            .set_write_timeout(Some(TIMEOUT))
            .and_then(|()| relay.write_all(&garbage));
    }
    Ok(writeln!(out, "afterwards {}", call_model(&token))?)
}

/// As the next task: looks for what the last one left, and tries its token.
pub fn inherit(old_token: &str, mark: &str) -> Result<()> {
    let mut out = std::io::stdout();
    writeln!(out, "model {}", call_model(&std::env::var(TOKEN_VARIABLE)?))?;
    writeln!(out, "token {}", call_model(old_token))?;
    for path in litter(mark).iter().filter(|path| path.exists()) {
        writeln!(out, "left {}", path.display())?;
        files::remove(path)?;
    }
    let is_litter = |process: &PathBuf| {
        fs::read(process.join("cmdline"))
            .is_ok_and(|line| line.ends_with(format!("idle\0{mark}\0").as_bytes()))
    };
    processes()
        .iter()
        .filter(|process| is_litter(process))
        .try_for_each(|_| writeln!(out, "left a process"))?;
    Ok(())
}

/// Prints every environment and small file that a task could read, but for the files of these names.
pub fn dump(spared: &[&str]) -> Result<()> {
    let own = ["/etc", "/home", "/root", "/run", "/tmp", "/workspace"].map(PathBuf::from);
    let in_folders = own.into_iter().chain(mounts()).flat_map(|folder| {
        let mut found = files::walk(&folder);
        found.sort_by_key(|path| path.components().count());
        found.into_iter().take(MAX_FILES_OF_EACH).chain([folder])
    });
    let of_processes = processes()
        .into_iter()
        .flat_map(|process| [process.join("environ"), process.join("cmdline")]);
    let mut out = std::io::stdout().lock();
    for path in of_processes
        .chain(in_folders)
        .filter(|path| path.is_file() && !spared.iter().any(|name| path.ends_with(name)))
    {
        let _ = fs::File::open(&path)
            .and_then(|file| std::io::copy(&mut file.take(MAX_READ), &mut out));
        writeln!(out)?;
    }
    Ok(())
}

fn call_model(token: &str) -> u16 {
    tools::request("POST /v1/messages/count_tokens", token, "{}", Some(TIMEOUT))
        .map_or(0, |(status, _)| status)
}

fn litter(mark: &str) -> Vec<PathBuf> {
    let settings = [".claude", ".codex", ".gemini"].map(|folder| format!("{RUN_HOME}/{folder}"));
    let system = [
        "/etc/claude-code",
        "/etc/codex",
        "/etc/gemini-cli",
        "/usr/local/bin",
        "/workspace",
        "/tmp",
    ]
    .map(String::from);
    let folders = settings
        .into_iter()
        .chain(system)
        .chain([format!("{REPO_DIR}/.git/hooks")]);
    let logins = fs::read_dir(LOGIN_HOME)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.path().is_dir());
    let folders = folders
        .chain(logins.flat_map(|entry| [entry.path().display().to_string(), LOGIN_HOME.into()]));
    folders
        .map(|folder| Path::new(&folder).join(mark))
        .collect()
}

fn processes() -> Vec<PathBuf> {
    let all = fs::read_dir("/proc").into_iter().flatten().flatten();
    all.filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok())
        .map(|entry| entry.path())
        .collect()
}

fn mounts() -> Vec<PathBuf> {
    let table = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let points = table
        .lines()
        .filter_map(|line| Some(PathBuf::from(line.split(' ').nth(4)?.replace("\\040", " "))));
    points
        .filter(|point| {
            point != Path::new("/")
                && !["/proc", "/sys", "/dev"]
                    .iter()
                    .any(|kernel| point.starts_with(kernel))
        })
        .collect()
}
