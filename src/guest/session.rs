//! Serves one caller at a time, from the greeting to the hang-up.

use std::io;

use rustix::process::{setsid, test_kill_process_group};

use super::acceptor::Acceptor;
use super::job::Job;
use super::mux;
use super::processes::Init;
use super::writes::{self, Writes};
use crate::common::proto::{Command, Message, Relay, VERSION};
use crate::common::sys::process::Forker;
use crate::common::sys::signals::{Override, SignalPipe};

struct Session {
    acceptor: Acceptor,
    signal_pipe: SignalPipe,
    forker: Forker,
    writes: Writes,
}

/// Serves whoever comes, for as long as this session has the socket.
pub fn serve(acceptor: Acceptor) -> io::Result<()> {
    setsid()?;
    let (signal_pipe, init) = (SignalPipe::new([libc::SIGCHLD])?, Init::open());
    let mut session = Session { acceptor, signal_pipe, forker: Forker::new()?, writes: Writes::default() };
    // The session sets the pty's modes from the background, and outlives its hang-up.
    let _ignored =
        [libc::SIGTTOU, libc::SIGTTIN, libc::SIGTSTP, libc::SIGHUP, libc::SIGINT, libc::SIGQUIT].map(Override::ignore);
    // A caller that was greeted by a dying container could not tell whether its command had started.
    while let Some(caller) = session.acceptor.next_caller().filter(|_| !init.is_dying()) {
        let mut relay = Relay::new(caller?);
        relay.send(&Message::Hello { version: VERSION });
        match session.next_message(&mut relay)? {
            None => {}
            Some(Message::Run(command)) => session.run(*command, relay)?,
            Some(Message::Link) => {
                session.acceptor.release();
                return mux::on_socket(relay.framed, session.acceptor.address);
            }
            Some(_) => return Err(io::Error::other("the first message is not a request")),
        }
    }
    Ok(())
}

impl Session {
    fn run(&mut self, mut command: Command, mut relay: Relay) -> io::Result<()> {
        let (unshared, since) = (std::mem::take(&mut command.unshared), writes::now());
        relay.widen_when_busy();
        match Job::start(command, &mut relay, &self.forker) {
            Ok(job) => {
                relay.send(&Message::Started);
                relay.framed.flush();
                let group = job.pid;
                let outcome = job.watch(&mut relay, &self.signal_pipe, &mut self.acceptor)?;
                relay.hold(false);
                relay.drain();
                relay.report_offers(true);
                relay.send(&Message::Wrote(self.writes.find(&unshared, since)));
                relay.send(&Message::Ended(outcome));
                // What it left running must not share a session with later commands.
                if test_kill_process_group(group).is_ok() {
                    self.acceptor.release();
                }
            }
            Err(refusal) => relay.send(&Message::NotStarted(refusal)),
        }
        // What the command left running may still use its streams, so the shim hangs up first.
        while self.next_message(&mut relay)?.is_some() {}
        Ok(())
    }

    /// `None` once the shim has hung up.
    fn next_message(&mut self, relay: &mut Relay) -> io::Result<Option<Message>> {
        loop {
            match relay.message()? {
                None if !relay.framed.is_closed() => self.acceptor.wait(relay, Vec::new(), None)?,
                message => return Ok(message),
            }
        }
    }
}
