//! Moves bytes from one socket to another without copying them.

use std::cell::{Cell, RefCell};
use std::io::{self, PipeReader, PipeWriter};

use rustix::pipe::{SpliceFlags, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::{Broken, write};
use crate::common::sys::descriptors;

/// Their room counts against a limit that all of the user's pipes share.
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
    let new = || {
        io::pipe().ok().inspect(|(reader, _)| descriptors::set_pipe_size(std::os::fd::AsFd::as_fd(reader), PIPE_SIZE))
    };
    let pipe = (IN_USE.get() < MAX_PIPES).then(|| IDLE.with_borrow_mut(Vec::pop).or_else(new))??;
    IN_USE.set(IN_USE.get() + 1);
    Some((PipePermit, pipe))
}

/// Moves what comes next, and says how much: 0 at the end, and `None` while stalled readers have all the pipes.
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
