//! Many streams, opened from either end, over one exec's stdin and stdout.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, BufReader, BufWriter, Join};
use tokio::sync::{mpsc, oneshot};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
pub use yamux::Mode;

pub type Stream = Compat<yamux::Stream>;

/// The streams that the other end opens. It ends when the pipe closes.
pub type Incoming = mpsc::Receiver<Stream>;

/// Opens streams. Dropping the last clone closes the pipe.
#[derive(Clone)]
pub struct Opener(mpsc::Sender<OpenRequest>);

/// Where a new stream is to be sent once it is open.
type OpenRequest = oneshot::Sender<Stream>;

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
    let pipe = tokio::io::join(reader, writer).compat();
    let (opener, open_requests) = mpsc::channel(MAX_STREAMS);
    let (arrivals, incoming) = mpsc::channel(MAX_STREAMS / 2);
    let mut driver = Driver {
        connection: yamux::Connection::new(pipe, config, mode),
        open_requests,
        waiting_request: None,
        arrivals,
    };
    tokio::spawn(poll_fn(move |context| driver.poll(context)));
    (Opener(opener), incoming)
}

/// Moves the data of all streams, and opens and accepts new ones.
struct Driver<R, W> {
    connection: yamux::Connection<Compat<Join<R, W>>>,
    open_requests: mpsc::Receiver<OpenRequest>,
    /// A request for which yamux could not yet open a stream.
    waiting_request: Option<OpenRequest>,
    arrivals: mpsc::Sender<Stream>,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Driver<R, W> {
    /// It is ready when the pipe has closed, or the last [`Opener`] has been dropped.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        loop {
            if self.poll_open_requests(context).is_ready() {
                return Poll::Ready(());
            }
            let Some(Ok(stream)) = ready!(self.connection.poll_next_inbound(context)) else {
                return Poll::Ready(());
            };
            // A stream that nobody is taking is dropped, which resets it.
            let _ = self.arrivals.try_send(stream.compat());
        }
    }

    /// Opens as many streams as it can. It is ready when no more can ever be opened.
    fn poll_open_requests(&mut self, context: &mut Context<'_>) -> Poll<()> {
        loop {
            let request = match self.waiting_request.take() {
                Some(request) => request,
                None => match ready!(self.open_requests.poll_recv(context)) {
                    Some(request) => request,
                    None => return Poll::Ready(()),
                },
            };
            match self.connection.poll_new_outbound(context) {
                Poll::Ready(Ok(stream)) => {
                    let _ = request.send(stream.compat());
                }
                Poll::Ready(Err(_)) => return Poll::Ready(()),
                Poll::Pending => {
                    self.waiting_request = Some(request);
                    return Poll::Pending;
                }
            }
        }
    }
}

impl Opener {
    pub async fn open(&self) -> io::Result<Stream> {
        let (request, stream) = oneshot::channel();
        // A failed send drops `request`, so that waiting for the stream fails too.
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
