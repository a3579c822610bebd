//! Gives a CLI with a login, and none of its commands, the way to its vendor's hosts.
//!
//! The host's proxy opens those hosts for a password. The CLI is not given it, since its file tools can read its
//! environment. It is given this proxy, which adds the password to the connections that the CLI itself makes.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::protocol::RELAY_ADDRESS;

const MAX_REQUEST_LINE: u64 = 1024;

/// Returns its address. `credentials` are `USER:PASSWORD`.
pub async fn start(credentials: &str) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let header = format!(
        "Proxy-Authorization: Basic {}\r\n",
        BASE64_STANDARD.encode(credentials)
    );
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(relay(client, header.clone()))),
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
            }
        }
    });
    Ok(address)
}

/// Marks this process and all that it starts as not the CLI.
///
/// The mark is a limit that Linux no longer enforces. It is inherited, and no process can raise it again.
pub fn mark_as_command() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{Resource, Rlimit, setrlimit};
        setrlimit(
            Resource::Locks,
            Rlimit {
                current: Some(0),
                maximum: Some(0),
            },
        )?;
    }
    Ok(())
}

async fn relay(client: TcpStream, header: String) -> io::Result<()> {
    let is_cli = socket_name(client.peer_addr()?, client.local_addr()?)
        .is_some_and(|name| is_held_by_cli(&name));
    let mut host = TcpStream::connect(RELAY_ADDRESS).await?;
    client.set_nodelay(true)?;
    host.set_nodelay(true)?;
    let mut client = BufReader::new(client);
    if is_cli {
        let mut line = Vec::new();
        (&mut client)
            .take(MAX_REQUEST_LINE)
            .read_until(b'\n', &mut line)
            .await?;
        // The host heeds the first such header, and passes none on.
        if line.starts_with(b"CONNECT ") && line.ends_with(b"\n") {
            line.extend(header.as_bytes());
        }
        host.write_all(&line).await?;
    }
    tokio::io::copy_bidirectional(&mut client, &mut host)
        .await
        .map(drop)
}

/// What the client's end of a connection is called among a process's open files.
fn socket_name(client: SocketAddr, server: SocketAddr) -> Option<String> {
    // The table has each address as a number in the machine's byte order.
    let in_table = |address| match address {
        SocketAddr::V4(address) => Some(format!(
            "{:08X}:{:04X}",
            u32::from_ne_bytes(address.ip().octets()),
            address.port()
        )),
        SocketAddr::V6(_) => None,
    };
    let ends = format!(" {} {} ", in_table(client)?, in_table(server)?);
    let table = fs::read_to_string("/proc/net/tcp").ok()?;
    let inode = table
        .lines()
        .find(|row| row.contains(&ends))?
        .split_whitespace()
        .nth(9)?;
    Some(format!("socket:[{inode}]"))
}

fn is_held_by_cli(socket: &str) -> bool {
    let holds_it = |process: &Path| {
        let mut files = fs::read_dir(process.join("fd"))
            .into_iter()
            .flatten()
            .flatten();
        files.any(|file| fs::read_link(file.path()).is_ok_and(|name| name == Path::new(socket)))
    };
    let mut processes = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    processes.any(|process| is_unmarked(&process) && holds_it(&process))
}

fn is_unmarked(process: &Path) -> bool {
    let limits = fs::read_to_string(process.join("limits")).unwrap_or_default();
    let locks = limits
        .lines()
        .find_map(|line| line.strip_prefix("Max file locks"));
    locks
        .and_then(|figures| figures.split_whitespace().next())
        .is_some_and(|limit| limit != "0")
}
