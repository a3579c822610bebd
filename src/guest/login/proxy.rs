//! Gives a CLI with a login, and none of its commands, the way to its vendor's hosts.
//!
//! The host's proxy opens those hosts for a password. The CLI is not given it, since its file tools
//! can read its environment. It is given this proxy, which adds the password to the connections
//! that the CLI itself makes.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::protocol::RELAY_ADDRESS;
use crate::{procfs, relay};

const MAX_REQUEST_LINE: u64 = 1024;
/// The column of `/proc/net/tcp` that holds a socket's inode, counted from 0.
const INODE_COLUMN: usize = 9;

/// Returns the proxy's address. `credentials` are `USER:PASSWORD`.
pub async fn start(credentials: &str) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let encoded = BASE64_STANDARD.encode(credentials);
    let header = format!("Proxy-Authorization: Basic {encoded}\r\n");
    tokio::spawn(async move {
        loop {
            let client = relay::accept(&listener).await;
            tokio::spawn(forward(client, header.clone()));
        }
    });
    Ok(address)
}

/// Marks this process and all that it starts as not the CLI.
///
/// The mark is a limit that Linux no longer enforces. It is inherited, and no process can raise it.
pub fn mark_as_command() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{Resource, Rlimit, setrlimit};
        let zero = Rlimit {
            current: Some(0),
            maximum: Some(0),
        };
        setrlimit(Resource::Locks, zero)?;
    }
    Ok(())
}

async fn forward(client: TcpStream, header: String) -> io::Result<()> {
    let socket = socket_name(client.peer_addr()?, client.local_addr()?);
    let is_from_cli = socket.is_some_and(|name| is_held_by_cli(&name));
    let mut host = TcpStream::connect(RELAY_ADDRESS).await?;
    client.set_nodelay(true)?;
    host.set_nodelay(true)?;
    let mut client = BufReader::new(client);
    if is_from_cli {
        let mut line = Vec::new();
        let mut start_of_request = (&mut client).take(MAX_REQUEST_LINE);
        start_of_request.read_until(b'\n', &mut line).await?;
        // The host reads only the first such header, and passes none on.
        if line.starts_with(b"CONNECT ") && line.ends_with(b"\n") {
            line.extend(header.as_bytes());
        }
        host.write_all(&line).await?;
    }
    tokio::io::copy_bidirectional(&mut client, &mut host).await?;
    Ok(())
}

/// Returns what the client's end of a connection is called among a process's open files.
fn socket_name(client: SocketAddr, server: SocketAddr) -> Option<String> {
    let ends = format!(" {} {} ", as_in_table(client)?, as_in_table(server)?);
    let table = fs::read_to_string("/proc/net/tcp").ok()?;
    let row = table.lines().find(|row| row.contains(&ends))?;
    let inode = row.split_whitespace().nth(INODE_COLUMN)?;
    Some(format!("socket:[{inode}]"))
}

/// `/proc/net/tcp` has each address as a number in the machine's byte order.
fn as_in_table(address: SocketAddr) -> Option<String> {
    let SocketAddr::V4(address) = address else {
        return None;
    };
    let ip = u32::from_ne_bytes(address.ip().octets());
    Some(format!("{ip:08X}:{:04X}", address.port()))
}

fn is_held_by_cli(socket: &str) -> bool {
    procfs::processes()
        .iter()
        .any(|process| is_known_to_be_unmarked(process) && has_open(process, socket))
}

fn has_open(process: &Path, socket: &str) -> bool {
    procfs::descriptors(process)
        .iter()
        .filter_map(|descriptor| fs::read_link(descriptor).ok())
        .any(|name| name == Path::new(socket))
}

fn is_known_to_be_unmarked(process: &Path) -> bool {
    let limits = fs::read_to_string(process.join("limits")).unwrap_or_default();
    let soft_limit = limits
        .lines()
        .find_map(|line| line.strip_prefix("Max file locks"))
        .and_then(|values| values.split_whitespace().next());
    soft_limit.is_some_and(|limit| limit != "0")
}
