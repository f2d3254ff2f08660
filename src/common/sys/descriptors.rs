//! The process's table of descriptors.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use std::path::Path;

use rustix::io::fcntl_dupfd_cloexec;

const LISTING: &str = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };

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

/// Open at both ends, so that it neither waits for a writer nor reads as closed without one.
pub fn new_fifo(path: &Path) -> io::Result<File> {
    let name = CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: the name is a C string.
    if unsafe { libc::mkfifo(name.as_ptr(), 0o600) } < 0 {
        return Err(io::Error::last_os_error());
    }
    File::options().read(true).write(true).open(path)
}

/// What the caller gave us: all that dual opens itself is close-on-exec.
pub fn inherited() -> Vec<BorrowedFd<'static>> {
    let given = open_numbers().into_iter().filter(|&number| flags(number) == Some(0));
    // SAFETY: each is open, and stays so: `release` replaces a descriptor but never closes one.
    given.map(|number| unsafe { BorrowedFd::borrow_raw(number) }).collect()
}

/// Lets go of what inherited descriptors refer to, so that the far end of a pipe can see it close.
pub fn release(given: &[BorrowedFd<'static>]) {
    let Ok(filler) = null() else { return };
    for descriptor in given {
        // SAFETY: the number stays open, and no `OwnedFd` has it.
        unsafe { libc::dup2(filler.as_raw_fd(), descriptor.as_raw_fd()) };
    }
}

/// For a forked child that lives on: it must not hold the parent's pipes and locks.
pub fn release_all_but(kept: &[RawFd]) {
    let Ok(filler) = null() else { return };
    for number in open_numbers() {
        if !kept.contains(&number) && number != filler.as_raw_fd() && flags(number).is_some() {
            // SAFETY: the number stays open, so whatever owns it may still use and close it.
            unsafe {
                libc::dup2(filler.as_raw_fd(), number);
                if number > 2 {
                    libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC);
                }
            }
        }
    }
}

/// For a child about to exec: puts each descriptor at its number, and lets no other
/// standard one through.
pub fn arrange(wanted: &[(RawFd, OwnedFd)]) -> io::Result<()> {
    let above = wanted.iter().map(|(number, _)| number.saturating_add(1)).fold(3, RawFd::max);
    let parked = wanted.iter().map(|(number, source)| Ok((*number, fcntl_dupfd_cloexec(source, above)?)));
    let parked: Vec<(RawFd, OwnedFd)> = parked.collect::<io::Result<_>>()?;
    for number in 0..3 {
        // SAFETY: only sets a flag.
        unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    for (number, source) in parked {
        // SAFETY: the child uses nothing that this may replace; it goes on only to exec or exit.
        if unsafe { libc::dup2(source.as_raw_fd(), number) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Gives a pipe more room, so that its two sides take turns less often. Anything else is left as it is.
pub fn widen(pipe: BorrowedFd<'_>, bytes: usize) {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, bytes);
    #[cfg(not(target_os = "linux"))]
    let _ = (pipe, bytes);
}

/// Who is at the other end of a unix socket. rustix cannot ask this across pid namespaces, where
/// the peer's pid reads as 0.
#[cfg(target_os = "linux")]
pub fn peer_uid(socket: BorrowedFd<'_>) -> Option<u32> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of::<libc::ucred>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes to `peer`.
    let outcome = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut length)
    };
    (outcome == 0).then_some(peer.uid)
}

/// Only the supervisor asks, and a container is always Linux.
#[cfg(not(target_os = "linux"))]
pub fn peer_uid(_: BorrowedFd<'_>) -> Option<u32> {
    None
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
