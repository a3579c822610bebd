//! A server on loopback, which answers everything as a provider would a call that costs nothing.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

const READ_TIMEOUT: Duration = Duration::from_secs(1);
const REPLY: &[u8] = b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 2\r\n\r\n{}";

pub struct Listener {
    pub address: SocketAddr,
    connections: Arc<AtomicUsize>,
    /// Dropping it stops the server.
    _server: JoinSet<()>,
}

impl Listener {
    pub async fn start() -> Result<Self> {
        let socket = TcpListener::bind("127.0.0.1:0").await?;
        let address = socket.local_addr()?;
        let connections = Arc::<AtomicUsize>::default();
        let mut server = JoinSet::new();
        server.spawn(serve(socket, connections.clone()));
        Ok(Self {
            address,
            connections,
            _server: server,
        })
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

async fn serve(socket: TcpListener, connections: Arc<AtomicUsize>) {
    while let Ok((mut client, _)) = socket.accept().await {
        connections.fetch_add(1, Ordering::SeqCst);
        let mut request = [0; 4096];
        let _ = tokio::time::timeout(READ_TIMEOUT, client.read(&mut request)).await;
        let _ = client.write_all(REPLY).await;
    }
}
