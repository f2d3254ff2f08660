//! Where a container's pids start.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr;

/// Marks a number as taken for as long as `directory` is open. Returns false if another process has marked it too. The
/// mark is a lock on one byte of the directory, so it leaves nothing behind and needs no permission to write.
pub fn claim(directory: &File, number: u32) -> bool {
    let control = |request: c_int, kind: c_int| {
        // SAFETY: all zeros is a value of this struct, and it is what these requests take.
        unsafe {
            let mut range: libc::flock = std::mem::zeroed();
            (range.l_type, range.l_start, range.l_len) = (kind as _, number.into(), 1);
            (libc::fcntl(directory.as_raw_fd(), request, &raw mut range) == 0).then_some(c_int::from(range.l_type))
        }
    };
    control(libc::F_OFD_SETLK, libc::F_RDLCK);
    let is_taken = control(libc::F_OFD_GETLK, libc::F_WRLCK).is_some_and(|other| other != libc::F_UNLCK);
    if is_taken {
        control(libc::F_OFD_SETLK, libc::F_UNLCK);
    }
    !is_taken
}

/// Uses up that many pids. Setting the next pid directly would need a capability.
///
/// The kernel picks a child's pid before it stores the child's pidfd. With nowhere to store that, the call fails,
/// at a fraction of the cost of a process. Before Linux 5.2 there is a child, which exits at once.
pub fn skip(count: u32) {
    extern "C" fn exit_at_once(_: *mut c_void) -> c_int {
        0
    }
    let mut stack = vec![0_u128; 4096];
    let shared = libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SIGHAND;
    let flags = shared | libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD;
    super::signals::with_all_blocked(|| {
        for _ in 0..count {
            let (top, nowhere) = (stack.as_mut_ptr_range().end.cast(), ptr::null_mut::<c_int>());
            // SAFETY: a child would have a stack of its own and run no handler, and this thread waits until it is gone.
            let child = unsafe { libc::clone(exit_at_once, top, flags, ptr::null_mut(), nowhere) };
            if let Some(child) = rustix::process::Pid::from_raw(child.max(0)) {
                let _ = rustix::process::waitpid(Some(child), rustix::process::WaitOptions::empty());
            }
        }
    });
}
