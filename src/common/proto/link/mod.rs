//! The link: one connection between a workspace's broker and its supervisor, with any number of
//! channels that either side may open. Each has its own flow control, so none holds up another.
//!
//! The supervisor sends its `Greeting` and the broker answers `SessionRequest::Link`, both as frames. From then on the
//! connection speaks yamux. A channel begins with a `ToGuest` or a `ToHost`, and the other side's `Answer`.

pub mod caller;
mod channel;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod gateway;
mod message;
mod read_ahead;
mod sockets;
#[cfg(test)]
mod tests;
mod tunnel;

use std::collections::VecDeque;
use std::fmt::Display;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufStream};
use tokio::runtime::Builder;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::LocalSet;
use tokio_util::compat::TokioAsyncReadCompatExt;
pub use yamux::Mode;

pub use self::channel::Channel;
pub use self::message::{Answer, Dialed, Killed, Published, Server, ToGuest, ToHost, Waits, Watch};
use self::read_ahead::ReadAhead;
pub use self::sockets::{LOOPBACKS, abort, accept, accept_if, is_the_user_on_the_host, socket_for};
pub use self::tunnel::{Socket, join};
use super::frames;
use crate::common::model::logs::OrLog;
use crate::common::sys::limits;

/// How many channels each side may have open. A further one waits until another has closed.
const MAX_CHANNELS: usize = 8000;
/// How much all channels' windows together may grow beyond yamux's 256 KiB each.
const WINDOW_GROWTH: usize = 4 << 20;
/// The largest size of a message at the start of a channel.
const MAX_HEAD: usize = 128 << 10;
pub const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Link {
    requests: mpsc::UnboundedSender<oneshot::Sender<yamux::Stream>>,
    room: Arc<Semaphore>,
}

/// The channels that the other side opens. The receiver closes when the link ends.
pub type Incoming = mpsc::UnboundedReceiver<Channel>;

/// Runs one end of a link on this thread alone. The process must not fork from here on.
pub fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    Ok(LocalSet::new().block_on(&Builder::new_current_thread().enable_all().build()?, work))
}

/// Starts a task. Nobody would see its error, so work that can fail must go through `logged`.
#[expect(clippy::disallowed_methods, reason = "this task has no error to drop")]
pub fn spawn(work: impl Future<Output = ()> + 'static) -> tokio::task::JoinHandle<()> {
    tokio::task::spawn_local(work)
}

/// Does the work, and logs its error as "cannot `doing`".
pub async fn logged<T, E: Display>(doing: &str, work: impl Future<Output = Result<T, E>>) {
    work.await.or_log(doing);
}

impl Link {
    pub fn start(connection: impl AsyncRead + AsyncWrite + Unpin + 'static, mode: Mode) -> (Self, Incoming) {
        limits::keep_freed_memory();
        // The limit has room for channels that are closed on one side and not yet on the other, because exceeding it
        // would end the link.
        let streams = 3 * MAX_CHANNELS;
        let mut config = yamux::Config::default();
        config.set_max_connection_receive_window(Some(streams * yamux::DEFAULT_CREDIT as usize + WINDOW_GROWTH));
        config.set_max_num_streams(streams).set_split_send_size(tunnel::CHUNK + tunnel::HEADER);
        let (connection, reader) = ReadAhead::pair(connection);
        // A frame's header and its chunk leave in one write.
        let buffered = BufStream::with_capacity(8 << 10, 128 << 10, connection);
        let mut connection = yamux::Connection::new(buffered.compat(), config, mode);

        let (requests, mut asked) = mpsc::unbounded_channel::<oneshot::Sender<yamux::Stream>>();
        let (opened, incoming) = mpsc::unbounded_channel();
        let mut waiting: VecDeque<oneshot::Sender<yamux::Stream>> = VecDeque::new();
        spawn(poll_fn(move |context| {
            while let Poll::Ready(Some(request)) = asked.poll_recv(context) {
                waiting.push_back(request);
            }
            while !waiting.is_empty()
                && let Poll::Ready(stream) = connection.poll_new_outbound(context)
            {
                let (Some(stream), Some(request)) = (stream.or_log("open a channel"), waiting.pop_front()) else {
                    return Poll::Ready(());
                };
                let _ = request.send(stream);
            }
            while let Poll::Ready(next) = connection.poll_next_inbound(context) {
                let Some(stream) = next.and_then(|next| next.or_log("read the link")) else { return Poll::Ready(()) };
                let _ = opened.send(Channel::new(stream, None));
            }
            reader.after_poll(context);
            Poll::Pending
        }));
        (Self { requests, room: Arc::new(Semaphore::new(MAX_CHANNELS)) }, incoming)
    }

    /// Opens a channel, and waits for the message that follows its answer.
    pub async fn ask<T: DeserializeOwned>(&self, purpose: &impl Serialize) -> io::Result<(T, Channel)> {
        let channel = self.open(purpose).await?;
        let reply = async {
            channel.accepted().await?;
            receive(&mut &channel).await
        };
        let reply = tokio::time::timeout(HEAD_TIMEOUT, reply).await?;
        Ok((reply?, channel))
    }

    /// Opens a channel without waiting for the answer. The channel's first read takes the answer.
    pub async fn open(&self, purpose: &impl Serialize) -> io::Result<Channel> {
        let opening = async {
            let permit = Arc::clone(&self.room).acquire_owned().await.ok()?;
            let (request, stream) = oneshot::channel();
            self.requests.send(request).ok()?;
            Some(Channel::new(stream.await.ok()?, Some(permit)))
        };
        let channel = tokio::time::timeout(HEAD_TIMEOUT, opening).await?.ok_or(io::ErrorKind::NotConnected)?;
        send(&mut &channel, purpose).await?;
        Ok(channel)
    }
}

/// Writes one message as a frame.
pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    to.write_all(&frames::encode(message)).await
}

/// Reads one small message, and not a byte more.
pub async fn receive<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let mut header = [0; frames::HEADER];
    from.read_exact(&mut header).await?;
    let (length, _) = frames::decode_header(header);
    if length > MAX_HEAD {
        return Err(io::Error::other("a request is over the size limit"));
    }
    let mut body = vec![0; length];
    from.read_exact(&mut body).await?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}
