//! Moves bytes from one socket to another without copying them.

use std::cell::{Cell, RefCell};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;

use rustix::pipe::{SpliceFlags, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::{Broken, write};
use crate::common::sys::descriptors;

/// The pipes' buffers count against a limit that all of the user's pipes share.
const MAX_PIPES: usize = 8;
const PIPE_SIZE: usize = 1 << 20;

thread_local! {
    static IDLE: RefCell<Vec<(PipeReader, PipeWriter)>> = const { RefCell::new(Vec::new()) };
    static IN_USE: Cell<usize> = const { Cell::new(0) };
}

struct PipePermit;

impl Drop for PipePermit {
    fn drop(&mut self) {
        IN_USE.set(IN_USE.get() - 1);
    }
}

fn take() -> Option<(PipePermit, (PipeReader, PipeWriter))> {
    if IN_USE.get() >= MAX_PIPES {
        return None;
    }
    let new = || io::pipe().ok().inspect(|(reader, _)| descriptors::set_pipe_size(reader.as_fd(), PIPE_SIZE));
    let pipe = IDLE.with_borrow_mut(Vec::pop).or_else(new)?;
    IN_USE.set(IN_USE.get() + 1);
    Some((PipePermit, pipe))
}

/// Moves the next bytes and returns their count, which is 0 at the end of the stream. Returns `None` if no pipe is to be
/// had, as when stalled receivers hold them all. The caller must then copy the bytes.
pub async fn once(from: &TcpStream, to: &TcpStream, most: u64) -> Result<Option<u64>, Broken> {
    loop {
        tokio::task::coop::consume_budget().await;
        from.readable().await.or(Err(Broken::Read))?;
        let Some((permit, (reader, writer))) = take() else { return Ok(None) };
        let fill =
            || Ok(splice(from, None, &writer, None, most.min(PIPE_SIZE as u64) as usize, SpliceFlags::NONBLOCK)?);
        let filled = from.try_io(Interest::READABLE, fill);
        let mut left = *filled.as_ref().unwrap_or(&0);
        while left > 0 {
            left -= write(to, || splice(&reader, None, to, None, left, SpliceFlags::NONBLOCK)).await?;
        }
        IDLE.with_borrow_mut(|idle| idle.push((reader, writer)));
        drop(permit);
        match filled {
            Ok(count) => return Ok(Some(count as u64)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => return Err(Broken::Read),
        }
    }
}
