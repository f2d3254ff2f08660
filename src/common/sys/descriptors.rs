//! The process's table of descriptors.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixListener;

use bytes::BytesMut;
use rustix::io::Errno;

const LISTING: &str = if cfg!(linux) { "/proc/self/fd" } else { "/dev/fd" };

/// Fills closed standard descriptors, so that no file of ours lands on one. The fillers are
/// close-on-exec, so a command finds them closed as the caller left them.
pub fn plug_stdio() {
    for number in 0..3 {
        if flags(number).is_none()
            && let Ok(filler) = null()
        {
            let _ = filler.into_raw_fd();
        }
    }
}

pub fn null() -> io::Result<OwnedFd> {
    File::options().read(true).write(true).open("/dev/null").map(OwnedFd::from)
}

/// A descriptor that the process was started with. Nothing owns it, and it is never closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Inherited(RawFd);

impl Inherited {
    pub const STDIN: Self = Self(0);
    pub const STDOUT: Self = Self(1);
    pub const STDERR: Self = Self(2);

    /// Every descriptor that the caller gave us. They are the ones that are not close-on-exec, because dual sets that
    /// flag on all that it opens.
    pub fn all() -> Vec<Self> {
        open_numbers().into_iter().filter(|&number| flags(number) == Some(0)).map(Self).collect()
    }

    pub fn number(self) -> RawFd {
        self.0
    }

    /// Points the descriptors at /dev/null, so that the far end of a pipe sees it close.
    pub fn release(all: impl IntoIterator<Item = Self>) {
        let Ok(filler) = null() else { return };
        for descriptor in all {
            // SAFETY: the number stays open, and no `OwnedFd` has it.
            unsafe { libc::dup2(filler.as_raw_fd(), descriptor.0) };
        }
    }
}

impl AsFd for Inherited {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it was open when it was listed, or `plug_stdio` opened it, and `release` does not close it.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

/// State that a child of `process::fork_with` takes along.
pub trait Holder {
    /// The descriptors to keep. Every other descriptor leads to /dev/null in the child.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;
}

/// # Safety
///
/// The other descriptors' owners must not expect their files again. The numbers stay open.
pub(super) unsafe fn release_all_but(kept: &[BorrowedFd<'_>]) {
    let Ok(filler) = null() else { return };
    let is_kept = |number: RawFd| number == filler.as_raw_fd() || kept.iter().any(|kept| kept.as_raw_fd() == number);
    for number in open_numbers().into_iter().filter(|&number| !is_kept(number) && flags(number).is_some()) {
        // SAFETY: the caller gives up what had this number.
        unsafe {
            libc::dup2(filler.as_raw_fd(), number);
            if number > 2 {
                libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC);
            }
        }
    }
}

/// Reads once, onto the end of the buffer, after making that much room.
pub fn read_more(from: BorrowedFd<'_>, buffer: &mut BytesMut, room: usize) -> Result<usize, Errno> {
    buffer.reserve(room);
    let count = rustix::io::read(from, &mut buffer.spare_capacity_mut()[..room])?.0.len();
    // SAFETY: the read has filled that many of the spare bytes.
    unsafe { buffer.set_len(buffer.len() + count) };
    Ok(count)
}

/// Copies what a pipe holds, and leaves it there.
#[cfg(linux)]
pub fn peek_pipe(pipe: BorrowedFd<'_>, buffer: &mut BytesMut, room: usize) -> Result<usize, Errno> {
    use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with, tee};

    let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
    match tee(pipe, &writer, room, SpliceFlags::NONBLOCK)? {
        0 => Ok(0),
        count => read_more(reader.as_fd(), buffer, count),
    }
}

#[cfg(not(linux))]
pub fn peek_pipe(_: BorrowedFd<'_>, _: &mut BytesMut, _: usize) -> Result<usize, Errno> {
    Err(Errno::NOSYS)
}

/// Whether a unix socket's peer has read all that was written to it.
pub fn is_drained(socket: BorrowedFd<'_>) -> bool {
    let mut queued: libc::c_int = 0;
    // SAFETY: this request writes one int.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut queued) == 0 && queued == 0 }
}

/// A descriptor that is open, but can be neither read nor written. It refers to a socket, because a socket cannot be
/// opened anew through `/dev/fd` either.
#[cfg(linux)]
pub fn unusable() -> io::Result<OwnedFd> {
    use rustix::fs::{Mode, OFlags, open};

    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    let link = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&socket));
    Ok(open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

#[cfg(not(linux))]
pub fn unusable() -> io::Result<OwnedFd> {
    File::open("/").map(OwnedFd::from)
}

/// Resizes a pipe. With more room, its two sides take turns less often. Any other kind of descriptor is left as it is.
pub fn set_pipe_size(pipe: BorrowedFd<'_>, bytes: usize) {
    #[cfg(linux)]
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, bytes);
    #[cfg(not(linux))]
    let _ = (pipe, bytes);
}

/// Enlarges a unix socket's buffer. A TCP socket sizes its own.
pub fn widen_socket(socket: BorrowedFd<'_>) {
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(socket, 512 << 10);
}

/// A listening socket at an address that the kernel picks, with no file to clean up.
#[cfg(linux)]
pub fn unnamed_listener() -> io::Result<UnixListener> {
    use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    net::bind(&socket, &SocketAddrUnix::new_unnamed())?;
    net::listen(&socket, -1)?;
    Ok(socket.into())
}

/// The uid at the other end of a unix socket. rustix cannot ask this across pid namespaces, where the peer's pid reads
/// as 0.
#[cfg(linux)]
pub fn peer_uid(socket: BorrowedFd<'_>) -> Option<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of::<libc::ucred>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes to `peer`.
    let outcome = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut length)
    };
    (outcome == 0).then_some(peer.uid)
}

fn flags(number: RawFd) -> Option<i32> {
    // SAFETY: asking about any number is harmless.
    let flags = unsafe { libc::fcntl(number, libc::F_GETFD) };
    (flags >= 0).then_some(flags & libc::FD_CLOEXEC)
}

fn open_numbers() -> Vec<RawFd> {
    let Ok(listing) = std::fs::read_dir(LISTING) else { return (0..256).collect() };
    listing.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}
