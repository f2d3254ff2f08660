//! Ends an exec's output when its container ends.
//!
//! If a container has the engine's pids, its first process dies before the others. Docker with an older containerd then
//! never learns that an exec has ended, and keeps that exec's connection open for ever.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::thread::JoinHandle;

use crate::host::target::docker::Engine;
use crate::host::target::{Result, TargetError};

/// A request that the engine finishes when the container ends. It is a bare socket, so that it can outlast a fork.
pub struct ContainerEnd(UnixStream);

/// The thread that waits for the container to end. Dropping this ends the thread, because a process with threads must not fork.
pub struct Watch(UnixStream, Option<JoinHandle<()>>);

impl ContainerEnd {
    pub(super) fn of(engine: &Engine, container: &str) -> Result<Self> {
        let mut socket = UnixStream::from(engine.wait_for(engine.client.connect())?);
        let path = format!("{}/containers/{container}/wait", engine.client.version_prefix());
        let request = format!("POST {path} HTTP/1.0\r\nContent-Length: 0\r\n\r\n");
        let sent = socket.set_nonblocking(false).and_then(|()| socket.write_all(request.as_bytes()));
        sent.map_err(TargetError::io("watch the container"))?;
        Ok(Self(socket))
    }

    /// When the container ends, the exec's socket gives what it has received, and then an end of file.
    pub fn watch(mut self, exec: BorrowedFd<'_>) -> io::Result<Watch> {
        let (request, exec) = (self.0.try_clone()?, UnixStream::from(exec.try_clone_to_owned()?));
        let thread = std::thread::Builder::new().spawn(move || {
            let mut answer = String::new();
            // Any other answer, such as a refusal, says nothing about the container.
            if self.0.read_to_string(&mut answer).is_ok() && answer.contains("\"StatusCode\"") {
                let _ = exec.shutdown(Shutdown::Read);
            }
        })?;
        Ok(Watch(request, Some(thread)))
    }
}

impl AsFd for ContainerEnd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
        let _ = self.1.take().map(JoinHandle::join);
    }
}
