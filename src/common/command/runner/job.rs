//! A running command. The runner stands in for the command's parent, and carries out what the caller asks.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::rc::Rc;

use rustix::process::{Pid, WaitOptions, wait};

use super::descendants::{Descendants, Wait};
use super::pty::Pty;
use super::sockets::Sockets;
use super::spawn;
use crate::common::proto::{Command, Outcome, Refusal, Relay, TERMINAL, ToCaller, ToRunner};
use crate::common::sys::process::Forker;
use crate::common::sys::signals::{self, LinuxSignal, SignalPipe};
use crate::common::sys::spawn::NetworkCalls;

pub struct Job {
    /// The command's pid, which is also its process group.
    pub pid: Pid,
    /// Those of the command's `visible_pids` that still run. The list is emptied when the command ends, because the
    /// caller stops reporting then.
    pub visible_pids: Rc<RefCell<Vec<i32>>>,
    pty: Option<Pty>,
    sockets: Option<Sockets>,
    /// The signals that were sent to the command alone, and not to its group.
    sent_to_leader: Vec<LinuxSignal>,
    descendants: Descendants,
    has_ended: bool,
}

impl Job {
    /// `program` runs in place of the one that the command names. `monitor` has the `socket` and the `network` of a `Filter`.
    pub fn start(
        command: Command,
        relay: &mut Relay,
        program: Option<&Path>,
        monitor: Option<(BorrowedFd<'_>, NetworkCalls)>,
        forker: &Forker,
    ) -> Result<Self, Refusal> {
        let pty = command.terminal.as_ref().map(|terminal| Pty::open(terminal, relay)).transpose()?;
        // Most commands never use these sockets, so the command still runs if they cannot be made.
        let sockets = Sockets::bind(&command.sockets).ok().flatten();
        let pid = spawn::spawn(&command, program, relay, pty.as_ref(), monitor, forker)?;
        let visible_pids = Rc::new(RefCell::new(command.visible_pids));
        Ok(Self {
            pid,
            visible_pids,
            pty,
            sockets,
            sent_to_leader: Vec::new(),
            descendants: Descendants::of(pid),
            has_ended: false,
        })
    }

    /// Serves the command until it ends. If there are survivors, the session must watch them after it has sent `Ended`.
    pub fn watch(
        mut self,
        relay: &mut Relay,
        signal_pipe: &SignalPipe,
        mut wait: impl Wait,
    ) -> io::Result<(Outcome, Option<Descendants>)> {
        loop {
            while let Some(message) = relay.message()? {
                self.handle_message(message, relay);
            }
            if relay.framed.is_closed() {
                self.descendants.list(Some(self.pid));
                let descendants = self.descendants.clone();
                drop(self);
                descendants.after_callers_death(relay, wait)?;
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            signal_pipe.caught();
            if let Some(outcome) = self.reap(relay)? {
                let survivors = self.descendants.survivors(self.pid);
                if survivors.is_some() {
                    relay.send(&ToCaller::Survivors(true));
                }
                return Ok((outcome, survivors));
            }
            self.review(relay);
            let listeners = match &self.sockets {
                Some(sockets) if !relay.is_held() => &sockets.listeners[..],
                _ => &[],
            };
            let others: Vec<BorrowedFd<'_>> =
                [signal_pipe.as_fd()].into_iter().chain(listeners.iter().map(AsFd::as_fd)).collect();
            wait(relay, others, self.pty.as_ref().map(Pty::timeout))?;
            for (index, listener) in (0..).zip(listeners) {
                if let Ok((connection, _)) = listener.accept() {
                    relay.open(index, connection);
                }
            }
        }
    }

    fn review(&mut self, relay: &mut Relay) {
        if !relay.is_held()
            && let Some(pty) = &mut self.pty
            && let Some(mode) = pty.review(self.pid)
        {
            // This goes ahead of the prompt that came with the change, so that a password typed at the prompt is not
            // echoed.
            relay.framed.send_ahead(&ToCaller::WantsKeys(mode));
        }
    }

    fn handle_message(&mut self, message: ToRunner, relay: &mut Relay) {
        let group = -self.pid.as_raw_pid();
        if matches!(message, ToRunner::Signal { signal, .. } if signals::ENDING.contains(&signal.native())) {
            relay.send(&ToCaller::Signalled);
        }
        self.descendants.handle_message(&message, Some(self.pid));
        match (message, &mut self.pty) {
            (ToRunner::Witnessed(_) | ToRunner::SignalDescendants(_), _) => {}
            (ToRunner::Signal { signal, whole_group: false }, _) => {
                if !self.sent_to_leader.contains(&signal) {
                    self.sent_to_leader.push(signal);
                }
                signals::send(-group, signal.native());
            }
            (ToRunner::Signal { signal, whole_group: true }, pty) => {
                let is_key = matches!(signal.native(), libc::SIGINT | libc::SIGQUIT | libc::SIGTSTP);
                let job = if is_key { pty.as_ref().and_then(Pty::interrupt) } else { None };
                signals::send(job.map_or(group, |job| -job.as_raw_pid()), signal.native());
            }
            (ToRunner::Resume { continued, foreground }, pty) => {
                if let Some(pty) = pty {
                    pty.follow(foreground.as_ref(), self.pid);
                }
                if continued {
                    release(relay);
                    signals::send(group, libc::SIGCONT);
                }
            }
            (ToRunner::ProcessEnded(ended), _) => self.visible_pids.borrow_mut().retain(|&pid| pid != ended),
            (ToRunner::Resize(size), Some(pty)) => pty.resize(size),
            (ToRunner::KeysWaiting, Some(pty)) => pty.probe(),
            (ToRunner::Typed(keys), Some(pty)) => pty.feed_silently(&keys),
            // Closing the master hangs the command's terminal up too.
            (ToRunner::HangUp, pty) => {
                relay.close(TERMINAL);
                *pty = None;
            }
            // The terminal has hung up, and these were sent before the caller knew.
            (ToRunner::Resize(_) | ToRunner::KeysWaiting | ToRunner::Typed(_), None) => {}
        }
    }

    fn reap(&mut self, relay: &mut Relay) -> io::Result<Option<Outcome>> {
        let changes = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        while let Some((pid, status)) = wait(changes)? {
            if pid != self.pid {
                continue;
            } else if let Some(signal) = status.stopping_signal() {
                self.on_stop(signal, relay);
            } else if status.continued() {
                release(relay);
            } else {
                self.has_ended = true;
                let Some(signal) = status.terminating_signal().map(LinuxSignal::of) else {
                    return Ok(Some(Outcome::Code(status.exit_status().unwrap_or(0) as u8)));
                };
                // The caller is about to die by this signal, and a caller's death always ends the command's group.
                if self.sent_to_leader.contains(&signal) {
                    signals::send(-self.pid.as_raw_pid(), signal.native());
                }
                return Ok(Some(Outcome::Signal(signal)));
            }
        }
        Ok(None)
    }

    fn on_stop(&mut self, signal: i32, relay: &mut Relay) {
        match &mut self.pty {
            // The command was in the background only for a probe.
            Some(pty) if pty.in_foreground && matches!(signal, libc::SIGTTIN | libc::SIGTTOU) => {
                pty.grant();
                signals::send(-self.pid.as_raw_pid(), libc::SIGCONT);
            }
            _ => {
                relay.drain();
                relay.send(&ToCaller::Stopped(LinuxSignal::of(signal)));
                // Any further message would wake the stopped caller, so nothing more may be sent.
                relay.hold(true);
            }
        }
    }
}

/// Lets the relay send again, because the command has been continued. The message wakes a caller that stopped itself
/// only afterwards.
fn release(relay: &mut Relay) {
    if relay.is_held() {
        relay.hold(false);
        relay.send(&ToCaller::Continued);
    }
}

impl Drop for Job {
    /// Kills the command's group if the command has not ended. That happens when the caller has died or broken the
    /// protocol.
    fn drop(&mut self) {
        self.visible_pids.borrow_mut().clear();
        if !self.has_ended {
            signals::send(-self.pid.as_raw_pid(), libc::SIGKILL);
        }
    }
}
