//! Carries a socket over a channel, with its half-closes and its resets.
//!
//! The bytes go in chunks, each after its length, and an empty chunk ends one direction. yamux reports a reset and a
//! lost link as an end of file, so a channel that ends without an empty chunk was cut off.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::net::{Shutdown, shutdown};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpStream, UnixStream};

use super::Channel;
use crate::common::sys::{descriptors, scheduling};

pub(super) const HEADER: usize = 4;
/// With its header, a chunk stays below the size at which allocators call mmap for each allocation.
pub(super) const CHUNK: usize = 120 << 10;

/// A connected stream socket of any family. The process ignores SIGPIPE.
pub struct Socket(UnixStream);

impl Socket {
    pub fn new(socket: impl Into<OwnedFd>) -> io::Result<Self> {
        let socket = socket.into();
        rustix::io::ioctl_fionbio(&socket, true)?;
        // Reading and writing are the same for every kind of stream socket.
        UnixStream::from_std(socket.into()).map(Self)
    }

    pub fn unix(stream: std::os::unix::net::UnixStream) -> io::Result<Self> {
        descriptors::widen_socket(stream.as_fd());
        Self::new(stream)
    }

    pub fn tcp(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Self::new(stream.into_std()?)
    }

    pub fn abort(&self) {
        super::abort(&self.0);
    }

    /// The buffer is made only once there is something to read, so an idle connection holds none.
    async fn read_chunk(&self) -> io::Result<Vec<u8>> {
        let read = || {
            let mut chunk = Vec::with_capacity(HEADER + CHUNK);
            chunk.extend([0; HEADER]);
            let length = rustix::io::read(&self.0, spare_capacity(&mut chunk))? as u32;
            chunk[..HEADER].copy_from_slice(&length.to_be_bytes());
            Ok(chunk)
        };
        self.0.async_io(Interest::READABLE, read).await
    }

    async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.0.async_io(Interest::WRITABLE, || Ok(rustix::io::write(&self.0, bytes)?)).await?..];
        }
        Ok(())
    }
}

/// Carries the socket over the channel. Returns once both directions have ended, or one was cut off.
pub async fn join(channel: Channel, socket: Socket) {
    let (mut outward, mut inward) =
        (std::pin::pin!(send(&channel, &socket)), std::pin::pin!(deliver(&channel, &socket)));
    let delivered = tokio::select! {
        sent = &mut outward => match sent {
            Ok(()) => inward.await,
            Err(_) => return,
        },
        delivered = &mut inward => {
            if delivered.is_ok() {
                let mut rest = &channel;
                let mut sink = tokio::io::sink();
                // A socket that accepts no more bytes may still have some to send.
                tokio::select! {
                    _ = outward => {}
                    _ = tokio::io::copy(&mut rest, &mut sink) => {}
                }
            }
            delivered
        }
    };
    if delivered.is_err() {
        socket.abort();
    }
}

/// Copies from the socket to the channel, and fails only if the socket does. A channel that accepts no more bytes may
/// still have some to deliver.
async fn send(mut channel: &Channel, socket: &Socket) -> io::Result<()> {
    loop {
        let chunk = socket.read_chunk().await?;
        scheduling::count_relayed(chunk.len());
        if channel.write_all(&chunk).await.is_err() || chunk.len() == HEADER {
            return Ok(());
        }
    }
}

/// Copies from the channel to the socket, and fails only if the channel does.
async fn deliver(mut channel: &Channel, socket: &Socket) -> io::Result<()> {
    channel.accepted().await?;
    'chunks: while let mut left @ 1.. = channel.read_u32().await? as usize {
        if left > CHUNK {
            return Err(io::Error::other("a chunk is over the size limit"));
        }
        scheduling::count_relayed(left);
        while left > 0 {
            let bytes = channel.next_bytes(left).await?;
            if bytes.is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            left -= bytes.len();
            if socket.write_all(&bytes).await.is_err() {
                break 'chunks;
            }
        }
    }
    let _ = shutdown(&socket.0, Shutdown::Write);
    Ok(())
}
