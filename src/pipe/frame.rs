//! Length-prefixed frames. A reader takes exactly one, so raw bytes may follow on the same stream.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Room for the largest briefing, even if JSON escapes every byte of it.
pub const MAX_FRAME: usize = 8 << 20;

pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    send_bytes(to, &serde_json::to_vec(message)?).await
}

pub async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    Ok(serde_json::from_slice(&receive_bytes(from).await?)?)
}

pub async fn send_bytes(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    let length = within_limit(bytes.len())? as u32;
    to.write_all(&[&length.to_be_bytes(), bytes].concat()).await?;
    to.flush().await
}

pub async fn receive_bytes(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; within_limit(from.read_u32().await? as usize)?];
    from.read_exact(&mut bytes).await?;
    Ok(bytes)
}

fn within_limit(length: usize) -> io::Result<usize> {
    if length > MAX_FRAME {
        return Err(io::Error::other(format!("a frame of {length} bytes is over the limit of {MAX_FRAME}")));
    }
    Ok(length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_frame_leaves_what_follows_it_unread() {
        let mut wire = Vec::new();
        send(&mut wire, &"hello").await.unwrap();
        wire.extend(b"PACK");
        let mut rest = wire.as_slice();
        assert_eq!(receive::<String>(&mut rest).await.unwrap(), "hello");
        assert_eq!(rest, b"PACK");
    }

    #[tokio::test]
    async fn an_oversized_or_cut_frame_is_an_error() {
        let huge = receive_bytes(&mut [0xff; 4].as_slice()).await.unwrap_err();
        assert!(huge.to_string().contains("over the limit"));
        let cut = receive_bytes(&mut [0, 0, 0, 9, b'x'].as_slice()).await.unwrap_err();
        assert_eq!(cut.kind(), io::ErrorKind::UnexpectedEof);
    }
}
