//! The command's terminal, and whether the command wants the keyboard.
//!
//! The caller leaves the user's terminal alone until the command wants the keyboard. So keys that were typed ahead stay
//! for the shell, and `cmd | less` works. A command wants the keyboard once it changes the terminal's modes or reads
//! it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;
use rustix::process::{Pid, getpid, ioctl_tiocsctty};
use rustix::pty::ptsname;
use rustix::termios::{
    LocalModes, OutputModes, QueueSelector, SpecialCodeIndex, Termios, tcflush, tcgetattr, tcgetpgrp, tcsetpgrp,
};

use crate::common::proto::{End, KeyMode, Reading, Relay, TERMINAL, Terminal};
use crate::common::sys::poll::{self, Interest};
use crate::common::sys::processes::{self, Stat};
use crate::common::sys::signals;
use crate::common::sys::terminal::{Modes, Size, open_pty, set_modes};

/// How long a probe waits for a command that polls its terminal to try to read it.
const PROBE_TIMEOUT: Duration = Duration::from_millis(40);
/// How long to wait for a process to stop. It stops as soon as it is scheduled, unless it belongs to another user.
const STOP_TIMEOUT: Duration = Duration::from_millis(200);
/// The kernel does not report a change of modes, so they are checked after each event, and at this interval.
const MODE_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Pty {
    master: File,
    /// The runner's own non-blocking descriptor. While it is open, the master does not report a hang-up.
    slave: OwnedFd,
    /// The caller's modes, as this pty stores them. Any difference from these was made by the command.
    baseline: Modes,
    pub in_foreground: bool,
    keyboard: Keyboard,
}

#[derive(Clone, Copy, PartialEq)]
enum Keyboard {
    Unused,
    /// Until that time the group is in the background, and has an end of file to read.
    Probing(Pid, Instant),
    /// The command wants the keyboard. This holds the mode that the caller was last told.
    Wanted(Option<KeyMode>),
}

impl Pty {
    /// Makes a pty the controlling terminal of this process, which leads a session. So its pid is also its group's.
    pub fn open(terminal: &Terminal, relay: &mut Relay) -> io::Result<Self> {
        let (master, slave) = open_pty()?;
        ioctl_tiocsctty(&slave)?;
        terminal.size.apply(&slave)?;
        if let Some(modes) = &terminal.foreground {
            modes.apply(&slave)?;
        }
        relay.add_source(TERMINAL, End::private(master.try_clone()?)?, Reading::Ahead);
        relay.add_sink(TERMINAL, End::private(master.try_clone()?)?);
        let baseline = Modes::of(&tcgetattr(&slave)?);
        let in_foreground = terminal.foreground.is_some();
        Ok(Self { master: master.into(), slave, baseline, in_foreground, keyboard: Keyboard::Unused })
    }

    pub fn for_command(&self) -> io::Result<OwnedFd> {
        Ok(open(ptsname(&self.master, Vec::new())?, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?)
    }

    /// The terminal, if the command is to start in its foreground.
    pub fn foreground(&self) -> Option<BorrowedFd<'_>> {
        self.in_foreground.then(|| self.slave.as_fd())
    }

    fn give_to(&self, group: Pid) {
        let _ = tcsetpgrp(&self.slave, group);
    }

    /// Drops a half-typed line, as a key that sends a signal does. Returns the group that is to get the signal.
    pub fn interrupt(&self) -> Option<Pid> {
        if self.modes().is_some_and(|modes| !modes.local_modes.contains(LocalModes::NOFLSH)) {
            let _ = tcflush(&self.slave, QueueSelector::IFlush);
        }
        self.foreground_group()
    }

    /// `None` while the session itself holds the terminal.
    fn foreground_group(&self) -> Option<Pid> {
        tcgetpgrp(&self.slave).ok().filter(|&group| group != getpid())
    }

    pub fn resize(&self, size: Size) {
        let _ = size.apply(&self.slave);
    }

    /// Follows the caller into the foreground or the background.
    pub fn follow(&mut self, foreground: Option<&Modes>, command: Pid) {
        self.end_probe();
        let was_in_foreground = std::mem::replace(&mut self.in_foreground, foreground.is_some());
        let Some(modes) = foreground else { return self.give_to(getpid()) };
        if !was_in_foreground
            && self.modes().is_some_and(|now| Modes::of(&now) == self.baseline)
            && modes.apply(&self.slave).is_ok()
        {
            self.baseline = self.modes().map_or(modes.clone(), |now| Modes::of(&now));
        }
        if self.foreground_group().is_none() {
            self.give_to(command);
        }
    }

    /// Finds out whether a process waits for input, without giving it any. The command is put in the background, where
    /// the kernel stops a process that tries to read. `review` then sees that stop.
    pub fn probe(&mut self) {
        let (Keyboard::Unused, Some(group), Some(modes)) = (self.keyboard, self.foreground_group(), self.modes())
        else {
            return;
        };
        // The modes have changed since `review` last looked.
        if Modes::of(&modes) != self.baseline {
            return self.grant();
        }
        self.give_to(getpid());
        // Even an empty read is refused while another process sleeps in one.
        let has_reader = rustix::io::read(&self.slave, &mut [0_u8; 0]) == Err(Errno::AGAIN);
        // A process that blocks or ignores SIGTTIN would get an error in the background, and not a stop. dual's own
        // processes are exempt: a nested caller passes the probe on, and its watcher blocks every signal but reads
        // nothing.
        let cannot_be_stopped = |process: Stat| {
            process.pgrp == group.as_raw_pid()
                && processes::blocks_or_ignores(&process, libc::SIGTTIN)
                && !processes::runs_this_program(process.pid)
        };
        let would_echo = modes.local_modes & (LocalModes::ICANON | LocalModes::ECHO) == LocalModes::ECHO;
        // The modes may have changed just before the terminal was taken.
        let has_changed = self.modes().is_some_and(|now| Modes::of(&now) != self.baseline);
        self.keyboard = Keyboard::Probing(group, Instant::now() + PROBE_TIMEOUT);
        // Only Linux tells which processes could not be stopped.
        let cannot_probe = would_echo || !cfg!(linux);
        if has_reader || has_changed || cannot_probe || processes::all().any(cannot_be_stopped) {
            return self.grant();
        }
        // End of file makes the terminal readable, and is not echoed.
        self.feed(&[modes.special_codes[SpecialCodeIndex::VEOF]]);
    }

    /// Gives the command the keyboard, and continues it if the probe has stopped it.
    pub fn grant(&mut self) {
        if let Some(group) = self.end_probe() {
            signals::send(-group.as_raw_pid(), libc::SIGCONT);
        }
        if self.keyboard == Keyboard::Unused {
            self.keyboard = Keyboard::Wanted(None);
        }
    }

    fn end_probe(&mut self) -> Option<Pid> {
        let Keyboard::Probing(group, _) = self.keyboard else { return None };
        let _ = tcflush(&self.slave, QueueSelector::IFlush);
        self.give_to(group);
        self.keyboard = Keyboard::Unused;
        Some(group)
    }

    /// Checks whether the command wants the keyboard. Returns the mode to tell the caller, if that has changed.
    pub fn review(&mut self, command: Pid) -> Option<KeyMode> {
        if let Keyboard::Probing(group, deadline) = self.keyboard {
            if Instant::now() < deadline {
                return None;
            }
            // The reader may be a child whose parent was not stopped with it.
            if processes::all().any(|process| process.pgrp == group.as_raw_pid() && process.state == 'T') {
                self.grant();
            } else {
                self.end_probe();
            }
        }
        let termios = self.modes()?;
        let modes = Modes::of(&termios);
        let has_own_jobs = self.foreground_group().is_some_and(|group| group != command);
        if self.keyboard == Keyboard::Unused && modes == self.baseline && !has_own_jobs {
            return None;
        }
        let mode = KeyMode {
            signals: termios.local_modes.contains(LocalModes::ISIG)
                && modes.same_signal_keys(&self.baseline)
                && !has_own_jobs,
            newlines: termios.output_modes.contains(OutputModes::OPOST | OutputModes::ONLCR),
        };
        if self.keyboard == Keyboard::Wanted(Some(mode)) {
            return None;
        }
        self.keyboard = Keyboard::Wanted(Some(mode));
        Some(mode)
    }

    /// How long until `review` is due.
    pub fn timeout(&self) -> Duration {
        match self.keyboard {
            Keyboard::Probing(_, deadline) => deadline.saturating_duration_since(Instant::now()),
            _ => MODE_POLL_INTERVAL,
        }
    }

    /// Feeds keys in without echoing them a second time. The command is stopped meanwhile. Otherwise it might see that
    /// echo is off, or turn echo off for a password just before we turn it on again.
    pub fn feed_silently(&self, keys: &[u8]) {
        let echo = LocalModes::ECHO | LocalModes::ECHONL;
        let echoes = self.modes().is_some_and(|modes| modes.local_modes.intersects(echo));
        let (true, Some(group)) = (echoes, self.foreground_group()) else {
            return self.feed(keys);
        };
        signals::send(-group.as_raw_pid(), libc::SIGSTOP);
        await_stop(group);
        if let Some(modes) = self.modes() {
            let mut silent = modes.clone();
            silent.local_modes -= echo;
            let _ = set_modes(&self.slave, &silent);
            self.feed(keys);
            // The kernel processes input later, unless a poll makes it do so now.
            poll::is_ready(self.slave.as_fd(), Interest::Read);
            let _ = set_modes(&self.slave, &modes);
        }
        signals::send(-group.as_raw_pid(), libc::SIGCONT);
    }

    /// A terminal refuses a write while a signal is pending, such as the SIGCHLD of a stop. `write_all` tries again.
    fn feed(&self, keys: &[u8]) {
        let _ = (&self.master).write_all(keys);
    }

    fn modes(&self) -> Option<Termios> {
        tcgetattr(&self.slave).ok()
    }
}

/// Waits for the group to stop. A process that still runs could change the terminal's modes just as we put the old ones
/// back.
fn await_stop(group: Pid) {
    let deadline = Instant::now() + STOP_TIMEOUT;
    let runs = |process: Stat| process.pgrp == group.as_raw_pid() && process.state == 'R';
    while processes::all().any(runs) && Instant::now() < deadline {
        std::thread::yield_now();
    }
}

impl Drop for Pty {
    /// Takes the terminal back. When a session ends, the kernel sends SIGHUP to its foreground group, and processes
    /// that the command left running would not get that signal in a native run.
    fn drop(&mut self) {
        self.give_to(getpid());
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Read;
    use std::os::unix::net::UnixStream;
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use super::*;
    use crate::common::proto::Framed;
    use crate::common::sys::process;
    use crate::common::sys::signals::SignalPipe;

    #[test]
    fn typed_keys_are_not_lost_to_a_signal() {
        assert!(process::passes_alone(|| {
            rustix::process::setsid().unwrap();
            let (_ignored, signal_pipe) = (super::super::ignore_terminal_signals(), SignalPipe::new([libc::SIGUSR1]));
            let mut relay = Relay::new(Framed::new(UnixStream::pair().unwrap().0.into(), false).unwrap());
            let pty = Pty::open(&Terminal { size: Size::default(), foreground: None }, &mut relay).unwrap();
            let start = |script: &str| Command::new("sh").args(["-c", script]).process_group(0).spawn().unwrap();
            let mut children = [start("exec sleep 120"), start("while kill -USR1 $PPID; do :; done")];
            pty.give_to(Pid::from_child(&children[0]));

            let (mut lost, mut interrupted) = (0, 0);
            while interrupted < 2000 && lost == 0 {
                pty.feed_silently(b"one\n");
                pty.give_to(getpid());
                lost += usize::from(File::from(pty.slave.try_clone().unwrap()).read(&mut [0; 9]).ok() != Some(4));
                pty.give_to(Pid::from_child(&children[0]));
                interrupted += usize::from(!signal_pipe.as_ref().unwrap().caught().is_empty());
            }
            children.iter_mut().for_each(|child| drop((child.kill(), child.wait())));
            assert_eq!(lost, 0);
        }));
    }
}
