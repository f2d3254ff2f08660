//! One channel of the link.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};

use super::{Answer, HEAD_TIMEOUT, receive, send};

/// A channel is read and written through a shared reference, so both directions can wait at once. Dropping it closes
/// both directions, after all that was written has been sent.
pub struct Channel {
    stream: RefCell<Compat<yamux::Stream>>,
    /// The rest of the last frame.
    unread: RefCell<Bytes>,
    awaits_answer: Cell<bool>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Channel {
    pub(super) fn new(stream: yamux::Stream, permit: Option<OwnedSemaphorePermit>) -> Self {
        let (stream, awaits_answer) = (RefCell::new(stream.compat()), Cell::new(permit.is_some()));
        Self { stream, unread: RefCell::default(), awaits_answer, _permit: permit }
    }

    /// Reads what the other side opened the channel for, which is a `ToGuest` or a `ToHost`.
    pub async fn request<T: DeserializeOwned>(&self) -> io::Result<T> {
        tokio::time::timeout(HEAD_TIMEOUT, receive(&mut &*self)).await?
    }

    pub async fn answer(&self, answer: &Answer) -> io::Result<()> {
        send(&mut &*self, answer).await
    }

    /// Waits for the answer, on a channel that this side opened.
    pub async fn accepted(&self) -> io::Result<()> {
        match if self.awaits_answer.take() { receive(&mut &*self).await? } else { Answer::Accepted } {
            Answer::Accepted => Ok(()),
            Answer::Refused(why) => Err(io::Error::new(io::ErrorKind::PermissionDenied, why)),
        }
    }

    /// Returns up to `most` bytes without copying them. The result is empty at the channel's end.
    pub(super) async fn next_bytes(&self, most: usize) -> io::Result<Bytes> {
        poll_fn(|context| self.poll_bytes(context, most)).await
    }

    fn poll_bytes(&self, context: &mut Context<'_>, most: usize) -> Poll<io::Result<Bytes>> {
        let mut unread = self.unread.borrow_mut();
        while unread.is_empty()
            && let Some(frame) = ready!(self.stream.borrow_mut().get_mut().poll_next_unpin(context))
        {
            *unread = Bytes::from_owner(frame?);
        }
        let count = most.min(unread.len());
        Poll::Ready(Ok(unread.split_to(count)))
    }
}

impl AsyncRead for &Channel {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.poll_bytes(context, buffer.remaining()).map_ok(|bytes| buffer.put_slice(&bytes))
    }
}

impl AsyncWrite for &Channel {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.stream.borrow_mut()).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// yamux's half-close is not used, because the other side is not told when a half-closed stream is dropped.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
