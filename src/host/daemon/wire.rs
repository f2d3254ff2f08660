//! The daemons' protocol. A caller connects and sends one request as a line of JSON, and the daemon sends one reply in
//! the same way. After some requests the connection goes on as a stream of another kind, so no reader reads past its
//! line.
//!
//! Daemons of different builds talk to each other after an upgrade. So a message may gain a field that has a default,
//! but none may be renamed or removed. A "legacy" daemon is one of the release at commit a1e1b54, which may still run
//! and frames some requests in other ways. All that is marked "legacy" can go with the upgrade from that release.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::net::Shutdown;
use std::os::unix::net;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::net::RecvFlags;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;

use super::{Daemon, Presence, Timeouts};
use crate::common::sys::sockets::{self, ShortPath};

const MAX_LINE: usize = 1 << 20;
const PEEK_SIZE: usize = 4 << 10;
const BUSY_PAUSE: Duration = Duration::from_millis(10);
/// Every daemon has a request of this name, which makes it give up its lock and end no running work.
pub(super) const RETIRE: &str = "Retire";

/// The enum of all that one kind of daemon can be asked.
pub trait Protocol: Serialize + DeserializeOwned {
    type Reply: Serialize + DeserializeOwned;

    /// How long the caller waits for the reply.
    fn timeout(&self, timeouts: &Timeouts) -> Duration;

    /// The request, if a caller's first bytes are a legacy request.
    fn from_legacy(_bytes: &[u8]) -> Option<Self> {
        None
    }

    /// The reply, as the sender of a legacy request expects it.
    fn legacy_reply(reply: &Self::Reply) -> io::Result<Vec<u8>> {
        line(reply)
    }
}

/// A caller that has sent its request.
pub struct Caller<P> {
    pub connection: UnixStream,
    is_legacy: bool,
    protocol: PhantomData<P>,
}

impl<P: Protocol> Caller<P> {
    /// Returns `None` for a caller that hangs up without a word, which only wanted to know that the daemon listens.
    pub async fn receive(mut connection: UnixStream, timeouts: &Timeouts) -> io::Result<Option<(P, Self)>> {
        let reading = async {
            let first = peek(&connection).await?;
            if first.is_empty() {
                return io::Result::Ok(None);
            }
            if let Some(request) = P::from_legacy(&first) {
                connection.read_exact(&mut vec![0; first.len()]).await?;
                return Ok(Some((request, true)));
            }
            Ok(Some((parse(&read_line(&mut connection, first).await?)?, false)))
        };
        let received = tokio::time::timeout(timeouts.request, reading).await??;
        Ok(received.map(|(request, is_legacy)| (request, Self { connection, is_legacy, protocol: PhantomData })))
    }

    pub async fn reply(&mut self, reply: &P::Reply) -> io::Result<()> {
        let bytes = if self.is_legacy { P::legacy_reply(reply)? } else { line(reply)? };
        self.connection.write_all(&bytes).await
    }
}

impl Daemon {
    /// Sends the request, and returns the connection for the stream that follows.
    pub fn send_blocking(&self, request: &impl Protocol) -> io::Result<net::UnixStream> {
        let (line, started) = (line(request)?, Instant::now());
        loop {
            match send_bytes(&self.socket, &line) {
                Err(error) if self.is_busy(&error, started)? => std::thread::sleep(BUSY_PAUSE),
                sent => return sent,
            }
        }
    }

    pub(super) fn ask_blocking<P: Protocol>(&self, request: &P) -> io::Result<P::Reply> {
        read_reply(self.send_blocking(request)?, request.timeout(&self.timeouts))
    }

    pub(super) async fn ask<P: Protocol>(&self, request: &P) -> io::Result<P::Reply> {
        self.ask_on(&mut self.connect().await?, request).await
    }

    pub(super) async fn ask_on<P: Protocol>(&self, connection: &mut UnixStream, request: &P) -> io::Result<P::Reply> {
        let asking = async {
            connection.write_all(&line(request)?).await?;
            let first = peek(connection).await?;
            parse(&read_line(connection, first).await?)
        };
        tokio::time::timeout(request.timeout(&self.timeouts), asking).await?
    }

    pub async fn connect(&self) -> io::Result<UnixStream> {
        let (path, started) = (ShortPath::of(&self.socket)?, Instant::now());
        loop {
            match UnixStream::connect(&path).await {
                Err(error) if self.is_busy(&error, started)? => tokio::time::sleep(BUSY_PAUSE).await,
                connected => return connected,
            }
        }
    }

    /// Whether to try again. macOS refuses a connection when 128 others are waiting, just as if no daemon listened.
    fn is_busy(&self, error: &io::Error, started: Instant) -> io::Result<bool> {
        if cfg!(linux) || error.kind() != ErrorKind::ConnectionRefused || self.presence() == Presence::Absent {
            return Ok(false);
        }
        if started.elapsed() > self.timeouts.answer { Err(ErrorKind::TimedOut.into()) } else { Ok(true) }
    }
}

/// Asks a daemon of any kind to retire.
pub(super) fn retire(socket: &Path, timeout: Duration) -> io::Result<()> {
    read_reply::<IgnoredAny>(send_bytes(socket, &line(&RETIRE)?)?, timeout).map(drop)
}

/// Whether the error means that no daemon listens. Any other error leaves unknown what the daemon would have said.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused)
}

/// Whether the daemon closed the connection without a reply.
pub(super) fn has_hung_up(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}

/// The error for a reply that belongs to another request.
pub(super) fn unexpected_reply() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the reply does not fit the request")
}

pub(super) fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

pub(super) fn send_bytes(socket: &Path, bytes: &[u8]) -> io::Result<net::UnixStream> {
    let mut connection = sockets::connect(socket)?;
    connection.write_all(bytes)?;
    Ok(connection)
}

/// macOS refuses a time-out once the daemon has replied and closed its end, and reading cannot block then.
pub(super) fn limit_reads(connection: &net::UnixStream, timeout: Duration) {
    let _ = connection.set_read_timeout(Some(timeout));
}

pub(super) fn read_reply<T: DeserializeOwned>(connection: net::UnixStream, timeout: Duration) -> io::Result<T> {
    limit_reads(&connection, timeout);
    // A legacy daemon that waits for the rest of a frame learns from this that none will come.
    let _ = connection.shutdown(Shutdown::Write);
    let mut line = Vec::new();
    match BufReader::new(connection.take(MAX_LINE as u64)).read_until(b'\n', &mut line) {
        Err(error) if !has_hung_up(&error) => Err(error),
        _ => parse(&line),
    }
}

fn parse<T: DeserializeOwned>(line: &[u8]) -> io::Result<T> {
    if line.is_empty() {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed without a reply"));
    }
    // The parser's own message could quote a secret, and errors are logged.
    serde_json::from_slice(line).map_err(|_| ErrorKind::InvalidData.into())
}

/// Reads up to a line feed or the connection's end. `peeked` is what `peek` has returned.
async fn read_line(connection: &mut UnixStream, mut peeked: Vec<u8>) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    while !peeked.is_empty() && line.len() < MAX_LINE {
        let length = peeked.iter().position(|&byte| byte == b'\n').map_or(peeked.len(), |end| end + 1);
        connection.read_exact(&mut peeked[..length]).await?;
        line.extend(&peeked[..length]);
        if line.ends_with(b"\n") {
            break;
        }
        peeked = peek(connection).await?;
    }
    Ok(line)
}

/// Waits for bytes, and leaves them in the socket. At the connection's end there are none.
async fn peek(connection: &UnixStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; PEEK_SIZE];
    let attempt = || Ok(rustix::net::recv(connection, &mut bytes[..], RecvFlags::PEEK)?.0);
    let count = match connection.async_io(Interest::READABLE, attempt).await {
        Err(error) if has_hung_up(&error) => 0,
        count => count?,
    };
    bytes.truncate(count);
    Ok(bytes)
}
