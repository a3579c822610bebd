//! Passes each connection that a process in the workspace makes on to the host's broker.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use crate::protocol::mux::Opener;

/// Past the pipe's own limit on streams the whole pipe would close, so further connections queue.
const MAX_CONNECTIONS: usize = 120;
const BUFFER_SIZE: usize = 64 << 10;
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// Returns when the pipe has closed.
pub async fn run(listener: &TcpListener, opener: &Opener) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let mut socket = accept(listener).await;
        let Ok(mut stream) = opener.open().await else {
            return;
        };
        tokio::spawn(async move {
            let _ = socket.set_nodelay(true);
            let _ =
                copy_bidirectional_with_sizes(&mut socket, &mut stream, BUFFER_SIZE, BUFFER_SIZE)
                    .await;
            drop(permit);
        });
    }
}

/// Waits for a connection, and tries again after an error such as too many open files.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(_) => tokio::time::sleep(ACCEPT_RETRY_INTERVAL).await,
        }
    }
}
