//! What a session serves whenever it waits: new callers, held system calls, and notices about its command.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::process::{WaitOptions, wait};

use super::acceptor::Acceptor;
use super::monitor::Monitor;
use super::notices::Inbox;
use crate::common::proto::{Relay, ToCaller};
use crate::common::sys::poll::{self, Interest};
use crate::common::sys::signals::SignalPipe;

pub struct Events {
    pub acceptor: Acceptor,
    pub monitor: Option<Monitor>,
    pub inbox: Option<Inbox>,
}

impl Events {
    /// `Relay::wait`, for a session that has a caller.
    pub fn wait(
        &mut self,
        relay: &mut Relay,
        others: Vec<BorrowedFd<'_>>,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        // Notices wait while the relay is held, because any message would wake the stopped shim.
        let inbox = if relay.is_held() { None } else { self.inbox.as_ref() };
        let mut watched: Vec<BorrowedFd<'_>> = inbox.iter().map(|inbox| inbox.as_fd()).chain(others).collect();
        watched.extend(self.monitor.iter().flat_map(Monitor::watched));
        let timeout = self.monitor.as_ref().and_then(Monitor::timeout).into_iter().chain(timeout).min();
        let ready = self.acceptor.wait(relay, watched, timeout)?;
        if inbox.is_some() && ready[0] {
            self.pass_on_notices(relay);
        }
        if let Some(monitor) = &mut self.monitor {
            monitor.step();
        }
        Ok(())
    }

    pub fn pass_on_notices(&self, relay: &mut Relay) {
        while let Some(notice) = self.inbox.as_ref().and_then(Inbox::take) {
            relay.send(&ToCaller::Finding(notice));
        }
    }

    /// Waits until every process that a monitored command left running has ended. Their filtered system calls would
    /// fail without this session.
    pub fn outlast_monitored(&mut self, children: &SignalPipe) -> io::Result<()> {
        let Some(mut monitor) = self.monitor.take() else { return Ok(()) };
        loop {
            children.caught();
            match wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => continue,
                Ok(None) => self.acceptor.release(),
                Err(_) => return Ok(rustix::process::set_child_subreaper(None)?),
            }
            let watched = monitor.watched().chain([children.as_fd()]).map(|descriptor| (descriptor, Interest::Read));
            poll::wait(&watched.collect::<Vec<(BorrowedFd<'_>, Interest)>>(), monitor.timeout())?;
            monitor.step();
        }
    }
}
