//! Serves one caller at a time, from the greeting to the hang-up.

use std::io;

use rustix::process::{setsid, test_kill_process_group};

use super::acceptor::Acceptor;
use super::job::Job;
use super::ports;
use super::writes::Writes;
use crate::common::proto::{Link, Message, Relay, VERSION};
use crate::common::sys::signals::{Override, SignalPipe};

/// Serves `first`, then whoever comes to the acceptor for as long as this session keeps it.
pub fn serve(mut first: Option<Link>, mut acceptor: Acceptor) -> io::Result<()> {
    // A docker exec leads a session already.
    let _ = setsid();
    let signal_pipe = SignalPipe::new([libc::SIGCHLD])?;
    // The session sets the pty's modes from the background, and outlives its hang-up.
    let _ignored =
        [libc::SIGTTOU, libc::SIGTTIN, libc::SIGTSTP, libc::SIGHUP, libc::SIGINT, libc::SIGQUIT].map(Override::ignore);
    while let Some(link) = first.take().map(Ok).or_else(|| acceptor.next_caller()) {
        serve_caller(Relay::new(link?), &signal_pipe, &mut acceptor)?;
    }
    Ok(())
}

fn serve_caller(mut relay: Relay, signal_pipe: &SignalPipe, acceptor: &mut Acceptor) -> io::Result<()> {
    relay.send(&Message::Hello { version: VERSION });
    match next_message(&mut relay, acceptor)? {
        None => return Ok(()),
        Some(Message::Forward) => {
            acceptor.release();
            return ports::forward(relay);
        }
        Some(Message::Run(mut command)) => {
            let writes = Writes::watch(std::mem::take(&mut command.unshared));
            match Job::start(*command, &mut relay) {
                Ok(job) => {
                    relay.send(&Message::Started);
                    relay.link.flush();
                    let group = job.pid;
                    let outcome = job.watch(&mut relay, signal_pipe, acceptor)?;
                    relay.hold(false);
                    relay.drain();
                    relay.send(&Message::Wrote(writes.found()));
                    relay.send(&Message::Ended(outcome));
                    // What it left running must not share a session with later commands.
                    if test_kill_process_group(group).is_ok() {
                        acceptor.release();
                    }
                }
                Err(refusal) => relay.send(&Message::NotStarted(refusal)),
            }
        }
        Some(_) => return Err(io::Error::other("the first message is not a request")),
    }
    // The engine drops output that is unread two seconds after an exec ends. So the shim hangs up first.
    while next_message(&mut relay, acceptor)?.is_some() {}
    Ok(())
}

/// `None` once the shim has hung up.
fn next_message(relay: &mut Relay, acceptor: &mut Acceptor) -> io::Result<Option<Message>> {
    loop {
        match relay.message()? {
            None if !relay.link.is_closed() => acceptor.wait(relay, Vec::new(), None)?,
            message => return Ok(message),
        }
    }
}
