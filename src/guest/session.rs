//! Serves one caller at a time, from the greeting to the hang-up.

use std::io;

use rustix::process::{setsid, test_kill_process_group};

use super::acceptor::Acceptor;
use super::job::Job;
use super::writes::Writes;
use super::{mux, processes};
use crate::common::proto::{Command, Message, Relay, VERSION};
use crate::common::sys::signals::{Override, SignalPipe};

/// Serves whoever comes, for as long as this session has the socket.
pub fn serve(mut acceptor: Acceptor) -> io::Result<()> {
    setsid()?;
    let signal_pipe = SignalPipe::new([libc::SIGCHLD])?;
    // The session sets the pty's modes from the background, and outlives its hang-up.
    let _ignored =
        [libc::SIGTTOU, libc::SIGTTIN, libc::SIGTSTP, libc::SIGHUP, libc::SIGINT, libc::SIGQUIT].map(Override::ignore);
    // A caller that was greeted by a dying container could not tell whether its command had started.
    while let Some(caller) = acceptor.next_caller().filter(|_| !processes::is_init_dying()) {
        let mut relay = Relay::new(caller?);
        relay.send(&Message::Hello { version: VERSION });
        match next_message(&mut relay, &mut acceptor)? {
            None => {}
            Some(Message::Run(command)) => run(*command, relay, &signal_pipe, &mut acceptor)?,
            Some(Message::Link) => {
                acceptor.release();
                return mux::on_socket(relay.framed, acceptor.address);
            }
            Some(_) => return Err(io::Error::other("the first message is not a request")),
        }
    }
    Ok(())
}

fn run(mut command: Command, mut relay: Relay, signal_pipe: &SignalPipe, acceptor: &mut Acceptor) -> io::Result<()> {
    let writes = Writes::watch(std::mem::take(&mut command.unshared));
    relay.widen_when_busy();
    match Job::start(command, &mut relay) {
        Ok(job) => {
            relay.send(&Message::Started);
            relay.framed.flush();
            let group = job.pid;
            let outcome = job.watch(&mut relay, signal_pipe, acceptor)?;
            relay.hold(false);
            relay.drain();
            relay.report_offers(true);
            relay.send(&Message::Wrote(writes.found()));
            relay.send(&Message::Ended(outcome));
            // What it left running must not share a session with later commands.
            if test_kill_process_group(group).is_ok() {
                acceptor.release();
            }
        }
        Err(refusal) => relay.send(&Message::NotStarted(refusal)),
    }
    // What the command left running may still use its streams, so the shim hangs up first.
    while next_message(&mut relay, acceptor)?.is_some() {}
    Ok(())
}

/// `None` once the shim has hung up.
fn next_message(relay: &mut Relay, acceptor: &mut Acceptor) -> io::Result<Option<Message>> {
    loop {
        match relay.message()? {
            None if !relay.framed.is_closed() => acceptor.wait(relay, Vec::new(), None)?,
            message => return Ok(message),
        }
    }
}
