//! A byte stream to and from the supervisor. Its users do not know whether a socket, an exec or kubectl carries it.

use std::cell::RefCell;
use std::io::{self, Cursor};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::rc::Rc;

use futures_util::TryStreamExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::UnixStream;
use tokio_util::codec::FramedRead;
use tokio_util::io::StreamReader;

use super::docker::ContainerEnd;
use crate::host::engine::{ExecDemuxer, Piece, without_wrapping};

const READ_BUFFER: usize = 256 << 10;
const MAX_STARTUP_OUTPUT: usize = 1024;

pub struct Connection {
    socket: OwnedFd,
    /// For an exec, the output that has been read already. `None` for any other connection.
    early: Option<Vec<u8>>,
    container_end: Option<ContainerEnd>,
    startup_output: StartupOutput,
}

/// The first output of an exec. An engine explains there why it could not start the exec.
#[derive(Clone, Default)]
pub struct StartupOutput {
    of_exec: Rc<RefCell<Vec<u8>>>,
    of_program: Option<Rc<dyn Fn() -> String>>,
}

impl StartupOutput {
    pub fn text(&self) -> String {
        match &self.of_program {
            Some(last_words) => last_words(),
            None => without_wrapping(&String::from_utf8_lossy(&self.of_exec.borrow())),
        }
    }
}

impl Connection {
    /// A socket that carries the supervisor's bytes as they are.
    pub(super) fn direct(socket: OwnedFd) -> Self {
        Self { socket, early: None, container_end: None, startup_output: StartupOutput::default() }
    }

    /// An engine's exec, whose output comes in frames. `early` is what has been read of that already.
    pub(super) fn of_exec(socket: OwnedFd, early: Vec<u8>, container_end: Option<ContainerEnd>) -> Self {
        Self { early: Some(early), container_end, ..Self::direct(socket) }
    }

    /// A socket to a program that passes the bytes on. `last_words` gives that program's error message.
    pub(super) fn through_program(socket: OwnedFd, last_words: impl Fn() -> String + 'static) -> Self {
        let startup_output = StartupOutput { of_program: Some(Rc::new(last_words)), ..StartupOutput::default() };
        Self { startup_output, ..Self::direct(socket) }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Connection {
    /// All that a forked process must keep open to use this connection.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.socket.as_fd()].into_iter().chain(self.container_end.as_ref().map(AsFd::as_fd))
    }

    pub fn startup_output(&self) -> StartupOutput {
        self.startup_output.clone()
    }

    pub fn into_async(self) -> io::Result<impl AsyncRead + AsyncWrite + Unpin> {
        rustix::io::ioctl_fionbio(&self.socket, true)?;
        let watch = self.container_end.map(|end| end.watch(self.socket.as_fd())).transpose()?;
        // Reading and writing are the same for every kind of stream socket.
        let (reader, writer) = UnixStream::from_std(self.socket.into())?.into_split();
        let Some(early) = self.early else {
            return Ok(tokio::io::join(Box::pin(reader) as Pin<Box<dyn AsyncRead>>, writer));
        };
        let pieces = FramedRead::with_capacity(Cursor::new(early).chain(reader), ExecDemuxer::default(), READ_BUFFER);
        let stdout = pieces.try_filter_map(move |Piece { is_stderr, bytes }| {
            let _lasts_as_long_as_the_stream = &watch;
            let mut kept = self.startup_output.of_exec.borrow_mut();
            let room = MAX_STARTUP_OUTPUT - kept.len();
            kept.extend(bytes.iter().take(room));
            std::future::ready(Ok((!is_stderr).then_some(bytes)))
        });
        Ok(tokio::io::join(Box::pin(StreamReader::new(stdout)) as Pin<Box<dyn AsyncRead>>, writer))
    }
}
