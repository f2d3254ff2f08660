//! Signal dispositions and masks.
//!
//! signal-hook is not used, because the handlers must interrupt a blocked write (no SA_RESTART), catch every signal,
//! and leave the caller's dispositions exactly as they were.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};
use std::{mem, ptr};

use libc::c_int;
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};

const LAST: c_int = if cfg!(linux) { 64 } else { 31 };

/// The signals that ask a program to end.
pub const ENDING: [c_int; 4] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGQUIT];

/// This system's signals, in the order of their numbers on Linux. 0 where it has none.
const IN_LINUX_ORDER: [c_int; 31] = {
    use libc::*;
    [
        SIGHUP, SIGINT, SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGKILL, SIGUSR1, SIGSEGV, SIGUSR2, SIGPIPE,
        SIGALRM, SIGTERM, 0, SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGXCPU, SIGXFSZ, SIGVTALRM,
        SIGPROF, SIGWINCH, SIGIO, 0, SIGSYS,
    ]
};

/// A signal by its number on Linux, which is what the container understands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinuxSignal(pub u8);

impl LinuxSignal {
    pub fn of(signal: c_int) -> Self {
        if cfg!(linux) {
            return Self(signal as u8);
        }
        Self(IN_LINUX_ORDER.iter().position(|&known| known == signal).map_or(0, |index| index as u8 + 1))
    }

    pub fn native(self) -> c_int {
        if cfg!(linux) {
            return self.0.into();
        }
        IN_LINUX_ORDER.get(usize::from(self.0).wrapping_sub(1)).copied().unwrap_or(0)
    }
}

/// The ignored and the blocked signals, which the programs that a process starts inherit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Dispositions {
    ignored: Vec<LinuxSignal>,
    blocked: Vec<LinuxSignal>,
}

impl Dispositions {
    /// Whether the signal is ignored or blocked, so that it does not end a program which has no handler for it.
    pub fn spares(&self, signal: c_int) -> bool {
        self.ignored.iter().chain(&self.blocked).any(|spared| *spared == LinuxSignal::of(signal))
    }

    pub fn adopt(&self) {
        for signal in 1..=LAST {
            handle(signal, if self.ignored.contains(&LinuxSignal::of(signal)) { libc::SIG_IGN } else { libc::SIG_DFL });
        }
        change_mask(libc::SIG_SETMASK, &set_of(self.blocked.iter().map(|signal| signal.native())));
    }
}

/// Gives every signal its default, whatever this process inherited.
pub fn reset_all() {
    Dispositions::default().adopt();
}

/// The signals that a shim forwards. The others cannot be caught, or concern the shim's own process.
pub fn forwardable() -> impl Iterator<Item = c_int> {
    use libc::*;
    let ours = [SIGKILL, SIGSTOP, SIGCHLD, SIGPIPE, SIGSEGV, SIGBUS, SIGILL, SIGFPE, 32, 33];
    (1..=LAST).filter(move |signal| !ours.contains(signal))
}

static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

/// Stops the handler from writing to the pipe. A forked child calls this, because it releases its parent's pipe.
pub(super) fn forget_pipe() {
    SIGNAL_PIPE.store(-1, Ordering::Relaxed);
}

extern "C" fn on_signal(signal: c_int) {
    // SAFETY: write is safe in a handler. Its errno is put back for the code that was interrupted.
    unsafe {
        #[cfg(target_os = "linux")]
        let errno = libc::__errno_location();
        #[cfg(target_os = "macos")]
        let errno = libc::__error();
        let saved = *errno;
        libc::write(SIGNAL_PIPE.load(Ordering::Relaxed), [signal as u8].as_ptr().cast(), 1);
        *errno = saved;
    }
}

/// Turns signals into bytes on a pipe, until it is dropped. A process has one at a time.
pub struct SignalPipe {
    reader: OwnedFd,
    _writer: OwnedFd,
    previous: Vec<(c_int, libc::sigaction)>,
    mask: libc::sigset_t,
}

impl SignalPipe {
    /// This also ignores SIGPIPE, because a relay learns from the failed write that a reader has left.
    pub fn new(signals: impl IntoIterator<Item = c_int>) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        SIGNAL_PIPE.store(writer.as_raw_fd(), Ordering::Relaxed);
        let handler = on_signal as extern "C" fn(c_int) as libc::sighandler_t;
        let mut previous: Vec<(c_int, libc::sigaction)> =
            signals.into_iter().map(|signal| (signal, handle(signal, handler))).collect();
        let mask = change_mask(libc::SIG_UNBLOCK, &set_of(previous.iter().map(|(signal, _)| *signal)));
        previous.push((libc::SIGPIPE, handle(libc::SIGPIPE, libc::SIG_IGN)));
        Ok(Self { reader: reader.into(), _writer: writer.into(), previous, mask })
    }

    /// The dispositions that this process had before the pipe was made.
    pub fn inherited(&self) -> Dispositions {
        let before = |signal: c_int| {
            self.previous
                .iter()
                .find(|(trapped, _)| *trapped == signal)
                .map_or_else(|| sigaction(signal, None), |(_, action)| *action)
        };
        let those =
            |test: &dyn Fn(c_int) -> bool| (1..=LAST).filter(|&signal| test(signal)).map(LinuxSignal::of).collect();
        Dispositions {
            ignored: those(&|signal| before(signal).sa_sigaction == libc::SIG_IGN),
            blocked: those(&|signal| contains(&self.mask, signal)),
        }
    }

    pub fn caught(&self) -> Vec<c_int> {
        let mut bytes = [0; 256];
        let count = rustix::io::read(&self.reader, &mut bytes).unwrap_or(0);
        bytes[..count].iter().map(|&signal| signal.into()).collect()
    }
}

impl AsFd for SignalPipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl Drop for SignalPipe {
    fn drop(&mut self) {
        change_mask(libc::SIG_SETMASK, &self.mask);
        for (signal, action) in &self.previous {
            sigaction(*signal, Some(action));
        }
        forget_pipe();
    }
}

/// Changes one signal's disposition until it is dropped.
pub struct Override(c_int, libc::sigaction);

impl Override {
    pub fn ignore(signal: c_int) -> Self {
        Self(signal, handle(signal, libc::SIG_IGN))
    }

    pub fn reset(signal: c_int) -> Self {
        Self(signal, handle(signal, libc::SIG_DFL))
    }
}

impl Drop for Override {
    fn drop(&mut self) {
        sigaction(self.0, Some(&self.1));
    }
}

/// Runs `work` with every signal blocked. A child that it forks keeps them blocked.
pub fn with_all_blocked<T>(work: impl FnOnce() -> T) -> T {
    let mask = change_mask(libc::SIG_BLOCK, &set_of(1..=LAST));
    let result = work();
    change_mask(libc::SIG_SETMASK, &mask);
    result
}

/// Returns whether this blocked signal is pending, and discards it.
pub fn take_pending(signal: c_int) -> bool {
    let mut pending = set_of([]);
    // SAFETY: the set is ours to write.
    unsafe { libc::sigpending(&mut pending) };
    drop(Override::ignore(signal));
    contains(&pending, signal)
}

/// `kill(2)`: a negative target is a process group. A target that is gone is no error.
pub fn send(target: i32, signal: c_int) {
    let _ = try_send(target, signal);
}

pub fn try_send(target: i32, signal: c_int) -> io::Result<()> {
    // SAFETY: takes no pointers.
    if unsafe { libc::kill(target, signal) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Stops this process, or its whole group, as the signal does by default. Returns once continued.
pub fn stop(signal: c_int, whole_group: bool) {
    let _default = Override::reset(signal);
    send(if whole_group { 0 } else { std::process::id() as i32 }, signal);
}

/// Ends this process by the signal. Returns only if the signal does not end processes here.
pub fn die_by(signal: c_int) {
    // The command may have left a core dump, which ours would overwrite.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    #[cfg(linux)]
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    handle(signal, libc::SIG_DFL);
    change_mask(libc::SIG_UNBLOCK, &set_of([signal]));
    send(std::process::id() as i32, signal);
}

fn handle(signal: c_int, handler: libc::sighandler_t) -> libc::sigaction {
    sigaction(signal, Some(&action(handler)))
}

fn action(handler: libc::sighandler_t) -> libc::sigaction {
    // SAFETY: all zeroes is an action with no flags and an empty mask.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = handler;
    action
}

/// A signal that cannot be handled is left alone, and reads as the default.
fn sigaction(signal: c_int, action: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: both pointers are valid or null, and the only handler we install is `on_signal`.
    unsafe {
        let mut previous: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, action.map_or(ptr::null(), ptr::from_ref), &mut previous);
        previous
    }
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: sigemptyset initialises the set, and sigaddset gets only numbers in range.
    unsafe {
        let mut set: libc::sigset_t = mem::zeroed();
        libc::sigemptyset(&mut set);
        for signal in signals.into_iter().filter(|signal| (1..=LAST).contains(signal)) {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

fn contains(set: &libc::sigset_t, signal: c_int) -> bool {
    // SAFETY: the set is initialised.
    unsafe { libc::sigismember(set, signal) == 1 }
}

fn change_mask(how: c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut previous = set_of([]);
    // SAFETY: both sets are initialised.
    unsafe { libc::pthread_sigmask(how, set, &mut previous) };
    previous
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn the_table_for_other_systems_is_in_linux_order() {
        for (number, signal) in (1..).zip(IN_LINUX_ORDER) {
            assert!(signal == number || signal == 0, "signal {number}");
        }
    }
}
