//! Many streams, opened from either end, over one exec's stdin and stdout.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use tokio::io::{AsyncRead, AsyncWrite, BufReader, BufWriter};
use tokio::sync::{mpsc, oneshot};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
pub use yamux::Mode;

pub type Stream = Compat<yamux::Stream>;

/// The streams that the other end opens. It ends when the pipe closes.
pub type Incoming = mpsc::Receiver<Stream>;

/// Opens streams. Dropping the last clone closes the pipe.
#[derive(Clone)]
pub struct Opener(mpsc::Sender<oneshot::Sender<Stream>>);

// Together these bound the memory that the other end can make this one hold.
const MAX_STREAMS: usize = 256;
const RECEIVE_WINDOW: usize = 80 << 20;
/// This holds a whole frame.
const BUFFER_SIZE: usize = 32 << 10;

pub fn start(
    reader: impl AsyncRead + Send + Unpin + 'static,
    writer: impl AsyncWrite + Send + Unpin + 'static,
    mode: Mode,
) -> (Opener, Incoming) {
    let mut config = yamux::Config::default();
    config
        .set_max_num_streams(MAX_STREAMS)
        .set_max_connection_receive_window(Some(RECEIVE_WINDOW));
    // yamux reads and writes a frame's header apart from its body. Without buffers, the two would
    // cross the engine's pipe one after the other.
    let reader = BufReader::with_capacity(BUFFER_SIZE, reader);
    let writer = BufWriter::with_capacity(BUFFER_SIZE, writer);
    let mut connection =
        yamux::Connection::new(tokio::io::join(reader, writer).compat(), config, mode);
    let (opener, mut requests) = mpsc::channel::<oneshot::Sender<Stream>>(MAX_STREAMS);
    let (arrived, incoming) = mpsc::channel(MAX_STREAMS / 2);
    let mut waiting = None;

    tokio::spawn(poll_fn(move |context| {
        loop {
            if waiting.is_none() {
                match requests.poll_recv(context) {
                    Poll::Ready(None) => return Poll::Ready(()),
                    Poll::Ready(request) => waiting = request,
                    Poll::Pending => {}
                }
            }
            if let Some(request) = waiting.take() {
                match connection.poll_new_outbound(context) {
                    Poll::Ready(Ok(stream)) => {
                        let _ = request.send(stream.compat());
                        continue;
                    }
                    Poll::Ready(Err(_)) => return Poll::Ready(()),
                    Poll::Pending => waiting = Some(request),
                }
            }
            match connection.poll_next_inbound(context) {
                // A stream that nobody is taking is dropped, which resets it.
                Poll::Ready(Some(Ok(stream))) => drop(arrived.try_send(stream.compat())),
                Poll::Ready(_) => return Poll::Ready(()),
                Poll::Pending => return Poll::Pending,
            }
        }
    }));
    (Opener(opener), incoming)
}

impl Opener {
    pub async fn open(&self) -> io::Result<Stream> {
        let (request, stream) = oneshot::channel();
        // A failed send drops `request`, which the line after reports.
        let _ = self.0.send(request).await;
        stream
            .await
            .map_err(|_| io::Error::new(io::ErrorKind::BrokenPipe, "the pipe has closed"))
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    pub async fn closed(&self) {
        self.0.closed().await;
    }
}
