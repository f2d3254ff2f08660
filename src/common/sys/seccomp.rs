//! A seccomp filter that holds some of a command's system calls until its session has answered them.
//!
//! A handled signal interrupts a held call until the session has received it, so as few calls as possible are held.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::{MaybeUninit, offset_of};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{seccomp_data, sock_filter};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};

/// `AUDIT_ARCH_AARCH64` or `AUDIT_ARCH_X86_64`. Calls of another ABI pass.
const ARCHITECTURE: u32 = if cfg!(target_arch = "aarch64") { 0xc000_00b7 } else { 0xc000_003e };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syscall {
    Connect,
    Listen,
    /// `kill` with signal 0, of this pid.
    Probe(i32),
}

/// A system call that is being held.
#[derive(Debug, Clone, Copy)]
pub struct Notification {
    id: u64,
    pub thread: u32,
    pub syscall: Syscall,
    pub descriptor: u32,
    /// Where the call's socket address is in the caller's memory, and its length.
    pub argument: (u64, usize),
}

/// The session's end of the filter. Once it is closed, the held calls fail in every process that has the filter.
pub struct Notifier(OwnedFd);

/// Puts the filter on this process. Sends its notifier, or the reason that there is none, to `Notifier::accept` at the
/// other end of `socket`. The filter holds `calls`, and a probe of any of `pids`.
pub fn install_for(socket: BorrowedFd<'_>, calls: &[libc::c_long], pids: &[i32]) -> io::Result<()> {
    let installed =
        if can_resume() { install(&program(calls, pids)) } else { Err(io::Error::other("Linux is older than 5.5")) };
    let (text, passed) = match &installed {
        Ok(notifier) => ("ok".into(), vec![notifier.as_fd()]),
        Err(cause) => (cause.to_string(), Vec::new()),
    };
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&passed));
    net::sendmsg(socket, &[IoSlice::new(text.as_bytes())], &mut rights, SendFlags::empty())?;
    Ok(())
}

/// The filter, in classic BPF.
fn program(calls: &[libc::c_long], pids: &[i32]) -> Vec<sock_filter> {
    let statement = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0, 0);
    let skip = |value: u32, if_equal: u8, if_not: u8| statement(libc::BPF_JMP | libc::BPF_JEQ, value, if_equal, if_not);
    let [hold, allow] =
        [libc::SECCOMP_RET_USER_NOTIF, libc::SECCOMP_RET_ALLOW].map(|action| statement(libc::BPF_RET, action, 0, 0));
    // A rule that does not hold the call falls through to the next rule.
    let hold_always = |call: libc::c_long| [load(offset_of!(seccomp_data, nr)), skip(call as u32, 0, 1), hold];
    // This rule looks at two arguments in a row, of which `index` is the first.
    let hold_if = |call: libc::c_long, index: usize, (first, second): (i32, i32)| {
        [
            load(offset_of!(seccomp_data, nr)),
            skip(call as u32, 0, 5),
            load(offset_of!(seccomp_data, args) + 8 * index),
            skip(first as u32, 0, 3),
            load(offset_of!(seccomp_data, args) + 8 * (index + 1)),
            skip(second as u32, 0, 1),
            hold,
        ]
    };
    let mut filter = vec![load(offset_of!(seccomp_data, arch)), skip(ARCHITECTURE, 1, 0), allow];
    filter.extend(pids.iter().flat_map(|&pid| hold_if(libc::SYS_kill, 0, (pid, 0))));
    filter.extend(calls.iter().copied().flat_map(hold_always));
    filter.push(allow);
    filter
}

/// Neither the filter nor the flag that disables setuid programs can be removed again.
fn install(filter: &[sock_filter]) -> io::Result<Notifier> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    rustix::thread::set_no_new_privs(true)?;
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // From Linux 5.19 on, a signal need not interrupt the wait.
    for flags in [flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, flags] {
        // SAFETY: the kernel copies the program, which outlives the call.
        let number =
            unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) };
        if number >= 0 {
            // SAFETY: it is a new descriptor, which nothing else owns.
            return Ok(Notifier(unsafe { OwnedFd::from_raw_fd(number as i32) }));
        }
    }
    Err(io::Error::last_os_error())
}

/// Linux 5.0 to 5.4 accept the filter, but cannot resume a held call.
fn can_resume() -> bool {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    release.split('.').map_while(|number| number.parse::<u32>().ok()).ge([5, 5])
}

impl Notifier {
    /// Receives the notifier that `install_for` has sent.
    pub fn accept(socket: BorrowedFd<'_>) -> io::Result<Self> {
        let (mut text, mut space) = ([0; 256], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let count = net::recvmsg(socket, &mut [IoSliceMut::new(&mut text)], &mut rights, flags)?.bytes;
        let passed = rights.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut passed) => passed.next(),
            _ => None,
        });
        passed.map(Self).ok_or_else(|| io::Error::other(String::from_utf8_lossy(&text[..count])))
    }

    /// Takes the next held call, and blocks if there is none. Returns `None` if the calling process has gone.
    pub fn receive(&self) -> Option<Notification> {
        // SAFETY: all zeros is a value of this struct, which is what the request writes.
        let call = unsafe {
            let mut call: libc::seccomp_notif = std::mem::zeroed();
            (libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) == 0).then_some(call)?
        };
        let [first, second, third, ..] = call.data.args;
        let (syscall, pointer, length) = match call.data.nr.into() {
            libc::SYS_connect => (Syscall::Connect, second, third),
            libc::SYS_listen => (Syscall::Listen, 0, 0),
            _ => (Syscall::Probe(first as i32), 0, 0),
        };
        let argument = (pointer, length as u32 as usize);
        Some(Notification { id: call.id, thread: call.pid, syscall, descriptor: first as u32, argument })
    }

    /// Lets the kernel carry the call out.
    pub fn resume(&self, call: &Notification) {
        self.respond(call, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    /// Has the call return 0, without carrying it out.
    pub fn succeed(&self, call: &Notification) {
        self.respond(call, 0);
    }

    /// The request fails only if the calling process has gone, so its error is ignored.
    fn respond(&self, call: &Notification, flags: u32) {
        let mut response = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
        // SAFETY: the request takes this struct.
        while unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response) } < 0
            && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
        {}
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
