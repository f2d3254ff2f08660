//! A byte stream to and from the supervisor. Its users do not know whether a socket, an exec or kubectl carries it.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Cursor};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::rc::Rc;

use futures_util::TryStreamExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::UnixStream;
use tokio_util::codec::FramedRead;
use tokio_util::io::StreamReader;

use super::docker::{Engine, ExecRequest, supervisor};
use super::{Result, TargetError, kube};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{Record, TransportChoice};
use crate::host::engine::{ExecDemuxer, Piece, without_wrapping};
use crate::host::state::workspace_dir::WorkspaceDir;

const READ_BUFFER: usize = 256 << 10;
const MAX_STARTUP_OUTPUT: usize = 1024;

pub struct Connection {
    socket: OwnedFd,
    /// For an exec, the output that has been read already. `None` for any other connection.
    early: Option<Vec<u8>>,
    startup_output: StartupOutput,
}

/// The first output of an exec. An engine explains there why it could not start the exec.
#[derive(Clone, Default)]
pub struct StartupOutput {
    of_exec: Rc<RefCell<Vec<u8>>>,
    of_kubectl: Option<Rc<File>>,
}

impl StartupOutput {
    pub fn text(&self) -> String {
        match &self.of_kubectl {
            Some(file) => kube::last_words(file),
            None => without_wrapping(&String::from_utf8_lossy(&self.of_exec.borrow())),
        }
    }
}

/// Connects to the supervisor's socket where the kernel is shared, and otherwise starts an exec that stays open.
pub fn connect(record: &Record, dir: &WorkspaceDir, invocation: &Invocation) -> Result<Connection> {
    if let Some(pod) = &record.spec.pod {
        let (socket, stderr) = kube::Kubectl::for_pod(pod, invocation)?.link(record)?;
        let startup_output = StartupOutput { of_kubectl: Some(stderr.into()), ..StartupOutput::default() };
        return Ok(Connection { socket, early: None, startup_output });
    }
    let (socket, early) = match &record.transport {
        TransportChoice::Direct { .. } => {
            (supervisor::dial(dir).map_err(TargetError::io("reach the supervisor"))?.into(), None)
        }
        transport => {
            let argv = [transport.supervisor().unwrap_or_default(), &["link".into()]].concat();
            let (socket, early) =
                Engine::find(invocation)?.exec(record, ExecRequest { argv, ..ExecRequest::default() })?.start()?;
            (socket, Some(early))
        }
    };
    Ok(Connection { socket, early, startup_output: StartupOutput::default() })
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Connection {
    pub fn startup_output(&self) -> StartupOutput {
        self.startup_output.clone()
    }

    pub fn into_async(self) -> io::Result<impl AsyncRead + AsyncWrite + Unpin> {
        rustix::io::ioctl_fionbio(&self.socket, true)?;
        // Reading and writing are the same for every kind of stream socket.
        let (reader, writer) = UnixStream::from_std(self.socket.into())?.into_split();
        let Some(early) = self.early else {
            return Ok(tokio::io::join(Box::pin(reader) as Pin<Box<dyn AsyncRead>>, writer));
        };
        let pieces = FramedRead::with_capacity(Cursor::new(early).chain(reader), ExecDemuxer::default(), READ_BUFFER);
        let stdout = pieces.try_filter_map(move |Piece { is_stderr, bytes }| {
            let mut kept = self.startup_output.of_exec.borrow_mut();
            let room = MAX_STARTUP_OUTPUT - kept.len();
            kept.extend(bytes.iter().take(room));
            std::future::ready(Ok((!is_stderr).then_some(bytes)))
        });
        Ok(tokio::io::join(Box::pin(StreamReader::new(stdout)) as Pin<Box<dyn AsyncRead>>, writer))
    }
}
