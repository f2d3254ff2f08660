//! Waiting for descriptors.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::Timespec;
use rustix::io::Errno;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    Read,
    Write,
}

/// Waits, and returns which of the descriptors are ready or have failed. A signal ends the wait early.
pub fn wait(watched: &[(BorrowedFd<'_>, Interest)], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    match wait_for(watched, timeout.as_ref()) {
        Err(Errno::INTR) => Ok(vec![false; watched.len()]),
        result => Ok(result?),
    }
}

pub fn is_ready(descriptor: BorrowedFd<'_>, interest: Interest) -> bool {
    wait(&[(descriptor, interest)], Some(Duration::ZERO)).is_ok_and(|ready| ready[0])
}

/// Writes all bytes, even if another user of the descriptor has made it non-blocking, as Node does.
pub fn write_all(descriptor: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(descriptor, bytes) {
            Err(Errno::AGAIN | Errno::INTR) => drop(wait(&[(descriptor, Interest::Write)], None)?),
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}

/// Whether a pipe or socket has been closed at its other end.
pub fn has_failed(descriptor: BorrowedFd<'_>) -> bool {
    use rustix::event::{PollFd, PollFlags, poll};

    // macOS reports a failure only along with an event that was asked for. With `IN` or `HUP`, it would also report a
    // peer that has only stopped writing.
    let mut polled = [PollFd::new(&descriptor, PollFlags::OUT)];
    poll(&mut polled, Some(&Timespec::default())).is_ok()
        && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

#[cfg(linux)]
fn wait_for(watched: &[(BorrowedFd<'_>, Interest)], timeout: Option<&Timespec>) -> Result<Vec<bool>, Errno> {
    use rustix::event::{PollFd, PollFlags, poll};

    let flags = |interest: Interest| if interest == Interest::Read { PollFlags::IN } else { PollFlags::OUT };
    let mut polled: Vec<PollFd<'_>> = watched.iter().map(|(fd, interest)| PollFd::new(fd, flags(*interest))).collect();
    poll(&mut polled, timeout)?;
    Ok(polled.iter().map(|entry| !entry.revents().is_empty()).collect())
}

/// macOS's poll does not work on `/dev/tty`; its select does.
#[cfg(not(linux))]
fn wait_for(watched: &[(BorrowedFd<'_>, Interest)], timeout: Option<&Timespec>) -> Result<Vec<bool>, Errno> {
    use rustix::event::{FdSetElement, FdSetIter, fd_set_insert, fd_set_num_elements, select};
    use std::os::fd::AsRawFd;

    let bound = watched.iter().map(|(fd, _)| fd.as_raw_fd() + 1).max().unwrap_or(0);
    let empty = vec![FdSetElement::default(); fd_set_num_elements(watched.len(), bound)];
    let mut sets = [empty.clone(), empty];
    for (fd, interest) in watched {
        fd_set_insert(&mut sets[*interest as usize], fd.as_raw_fd());
    }
    let [readers, writers] = &mut sets;
    // SAFETY: every descriptor in the sets is borrowed, so it is open.
    unsafe { select(bound, Some(readers), Some(writers), None, timeout) }?;
    let is_set = |(fd, interest): &(BorrowedFd<'_>, Interest)| {
        FdSetIter::new(&sets[*interest as usize]).any(|ready| ready == fd.as_raw_fd())
    };
    Ok(watched.iter().map(is_set).collect())
}
