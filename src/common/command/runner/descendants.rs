//! The descendants of a command that has been signalled. They get the signals that the caller's witness gets.
//!
//! Whoever signals a tree of processes lists it first, and may kill what is left of that list some seconds later. By then
//! the command may have ended, and its descendants have other parents. So they are listed here too, before each signal.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process_group};

use crate::common::proto::{Relay, ToCaller, ToRunner};
use crate::common::sys::processes::{self, Stat};
use crate::common::sys::signals;

/// How long the list holds after a signal. Claude Code sends its SIGKILL after 1.5 seconds.
const LIST_LIFETIME: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// `Relay::wait`, together with whatever else the session must attend to.
pub trait Wait: FnMut(&mut Relay, Vec<BorrowedFd<'_>>, Option<Duration>) -> io::Result<()> {}
impl<T: FnMut(&mut Relay, Vec<BorrowedFd<'_>>, Option<Duration>) -> io::Result<()>> Wait for T {}

#[derive(Clone)]
pub struct Descendants {
    /// The command's process group, which is also its pid.
    group: i32,
    listed: Vec<Stat>,
    expiry: Instant,
    is_witnessed: bool,
}

impl Descendants {
    pub(super) fn of(command: Pid) -> Self {
        Self { group: command.as_raw_pid(), listed: Vec::new(), expiry: Instant::now(), is_witnessed: false }
    }

    /// Takes each of the caller's messages, before a signal in it can end a parent. `command` is `None` once it has ended.
    pub(super) fn handle_message(&mut self, message: &ToRunner, command: Option<Pid>) {
        match *message {
            ToRunner::Witnessed(is_witnessed) => self.is_witnessed = is_witnessed,
            ToRunner::Signal { signal, .. } => {
                self.list(command);
                if command.is_none() {
                    self.signal_group(signal.native());
                }
            }
            ToRunner::SignalDescendants(signal) => {
                self.list(command);
                self.signal(signal.native());
            }
            _ => {}
        }
    }

    /// Lists the descendants of the command, and of the processes that are listed already.
    pub(super) fn list(&mut self, command: Option<Pid>) {
        self.forget_ended();
        if self.is_witnessed {
            let known: Vec<i32> = self.listed.iter().map(|process| process.pid).collect();
            let roots = known.iter().copied().chain(command.map(Pid::as_raw_pid));
            let pids: BTreeSet<i32> = roots.flat_map(processes::descendants).chain(known.iter().copied()).collect();
            self.listed = pids.into_iter().filter_map(processes::stat).collect();
            self.expiry = Instant::now() + LIST_LIFETIME;
        }
    }

    /// Returns whether any listed process is left. A pid that has been given out again has another start time.
    fn forget_ended(&mut self) -> bool {
        let holds = self.is_witnessed && Instant::now() < self.expiry;
        let now =
            |then: &Stat| processes::stat(then.pid).filter(|it| it.starttime == then.starttime && it.state != 'Z');
        self.listed = if holds { self.listed.iter().filter_map(now).collect() } else { Vec::new() };
        !self.listed.is_empty()
    }

    /// The command's group has had any other signal through the caller, but the caller cannot pass on SIGKILL.
    fn signal(&self, signal: i32) {
        for process in self.listed.iter().filter(|process| process.pgrp != self.group || signal == libc::SIGKILL) {
            signals::send(process.pid, signal);
        }
    }

    /// The group's id may be given out again once the command and all members have ended.
    fn signal_group(&self, signal: i32) {
        if self.listed.iter().any(|process| process.pgrp == self.group) {
            signals::send(-self.group, signal);
        }
    }

    /// For a command that has just ended, the processes that have survived a recent signal, if there are any.
    pub(super) fn survivors(&self, command: Pid) -> Option<Self> {
        let mut survivors = self.clone();
        if Instant::now() < self.expiry && test_kill_process_group(command).is_ok() {
            survivors.listed.extend(processes::all().filter(|process| process.pgrp == self.group));
        }
        survivors.forget_ended().then_some(survivors)
    }

    /// Passes signals on to the survivors, until they have ended or the list has expired.
    pub fn watch(mut self, relay: &mut Relay, mut wait: impl Wait) -> io::Result<()> {
        while self.forget_ended() {
            wait(relay, Vec::new(), Some(POLL_INTERVAL))?;
            while let Some(message) = relay.message()? {
                self.handle_message(&message, None);
            }
            if relay.framed.is_closed() {
                return self.after_callers_death(relay, wait);
            }
        }
        relay.send(&ToCaller::Survivors(false));
        Ok(())
    }

    /// Kills the command's group, and the other descendants if the witness is killed too. A living witness keeps the
    /// connection open for reading, so a write fails once the witness is dead.
    pub(super) fn after_callers_death(mut self, relay: &mut Relay, mut wait: impl Wait) -> io::Result<()> {
        self.list(None);
        self.signal_group(libc::SIGKILL);
        self.listed.retain(|process| process.pgrp != self.group);
        while self.forget_ended() {
            if !matches!(rustix::io::write(&relay.framed, &[0]), Ok(_) | Err(Errno::AGAIN | Errno::INTR)) {
                self.list(None);
                self.signal(libc::SIGKILL);
                break;
            }
            wait(relay, Vec::new(), Some(POLL_INTERVAL))?;
        }
        Ok(())
    }
}
