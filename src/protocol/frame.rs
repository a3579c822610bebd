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
    to.write_all(&[&length.to_be_bytes(), bytes].concat())
        .await?;
    to.flush().await
}

pub async fn receive_bytes(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; within_limit(from.read_u32().await? as usize)?];
    from.read_exact(&mut bytes).await?;
    Ok(bytes)
}

fn within_limit(length: usize) -> io::Result<usize> {
    if length > MAX_FRAME {
        return Err(io::Error::other(format!(
            "a frame of {length} bytes is over the limit of {MAX_FRAME}"
        )));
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
        let cut = receive_bytes(&mut [0, 0, 0, 9, b'x'].as_slice())
            .await
            .unwrap_err();
        assert_eq!(cut.kind(), io::ErrorKind::UnexpectedEof);
    }
}

#[cfg(test)]
mod properties {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::message::{Event, Request};

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

        #[test]
        fn frames_arrive_whole_however_the_stream_is_cut(frames: Vec<Vec<u8>>, size in 1_usize..9, rest: Vec<u8>) {
            let mut wire = Vec::new();
            frames.iter().for_each(|frame| send_bytes(&mut wire, frame).now_or_never().unwrap().unwrap());
            wire.extend(&rest);
            let mut stream = tokio_util::io::StreamReader::new(futures_util::stream::iter(wire.chunks(size).map(io::Result::Ok)));
            for frame in frames {
                prop_assert_eq!(receive_bytes(&mut stream).now_or_never().unwrap().unwrap(), frame);
            }
            let mut left = Vec::new();
            stream.read_to_end(&mut left).now_or_never().unwrap().unwrap();
            prop_assert_eq!(left, rest);
        }

        #[test]
        fn noise_is_refused_in_bounded_memory(claimed in prop::option::of(any::<u32>()), shift in 0_u32..32, noise in r#"[\[\]{}":,a-z0-9]{0,300}"#) {
            let wire = [&claimed.map_or(noise.len() as u32, |length| length >> shift).to_be_bytes(), noise.as_bytes()].concat();
            let held = allocation_counter::measure(|| {
                assert!(receive::<Event>(&mut &wire[..]).now_or_never().unwrap().is_err());
                assert!(receive::<Request>(&mut &wire[..]).now_or_never().unwrap().is_err());
            });
            prop_assert!(held.bytes_max as usize <= MAX_FRAME + 4096);
        }
    }
}
