//! Goes on reading the link's connection while yamux does not.
//!
//! yamux reads nothing while it has no room to answer a ping. Both sides can be in that state at once, when their pings
//! cross under load in both directions. Then neither would ever get room.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// This is far more than the connection's own buffers hold. Emptying those is enough to let the other side write again.
const MAX_AHEAD: usize = 16 << 20;

pub struct ReadAhead<T>(Rc<RefCell<State<T>>>);

struct State<T> {
    connection: T,
    ahead: VecDeque<u8>,
    /// yamux is waiting for more bytes, and will be woken when they come.
    is_awaited: bool,
}

impl<T: AsyncRead + Unpin> ReadAhead<T> {
    /// Returns two handles: one for yamux, and one for the task that polls yamux.
    pub fn pair(connection: T) -> (Self, Self) {
        let state = Rc::new(RefCell::new(State { connection, ahead: VecDeque::new(), is_awaited: false }));
        (Self(Rc::clone(&state)), Self(state))
    }

    /// Call this each time that yamux has done all that it can. A read error is left for yamux to find.
    pub fn after_poll(&self, context: &mut Context<'_>) {
        let state = &mut *self.0.borrow_mut();
        if std::mem::take(&mut state.is_awaited) {
            return;
        }
        let mut bytes = vec![0; 64 << 10];
        while state.ahead.len() < MAX_AHEAD {
            let mut buffer = ReadBuf::new(&mut bytes);
            match Pin::new(&mut state.connection).poll_read(context, &mut buffer) {
                Poll::Ready(Ok(())) if !buffer.filled().is_empty() => state.ahead.extend(buffer.filled()),
                _ => return,
            }
        }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for ReadAhead<T> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let state = &mut *self.0.borrow_mut();
        let read = if state.ahead.is_empty() {
            state.ahead.shrink_to_fit();
            Pin::new(&mut state.connection).poll_read(context, buffer)
        } else {
            Poll::Ready(
                io::Read::read(&mut state.ahead, buffer.initialize_unfilled()).map(|count| buffer.advance(count)),
            )
        };
        state.is_awaited = read.is_pending();
        read
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for ReadAhead<T> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0.borrow_mut().connection).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.borrow_mut().connection).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.borrow_mut().connection).poll_shutdown(context)
    }
}
