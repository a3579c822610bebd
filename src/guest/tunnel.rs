//! Connects each stream that the host opens to one port on the workspace's loopback.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Result;
use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;

use crate::serve;

pub async fn run(port: u16) -> Result<()> {
    let addresses = [
        SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
        SocketAddr::from((Ipv6Addr::LOCALHOST, port)),
    ];
    let (_opener, mut streams) = serve::open_pipe()?;
    while let Some(mut stream) = streams.recv().await {
        tokio::spawn(async move {
            // The host sees a failure as a stream that ends early.
            if let Ok(mut socket) = TcpStream::connect(&addresses[..]).await {
                let _ = copy_bidirectional(&mut socket, &mut stream).await;
            }
            let _ = stream.shutdown().await;
        });
    }
    Ok(())
}
