//! Runs one of dual's own commands for what it prints. The command gets no input, signals or descriptors of the caller's.
//! If the caller ends, the runner kills the command.

use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::{CallerError, RemoteCommand};
use crate::common::proto::{
    Command, Descriptor, End, Finding, Outcome, Refusal, Relay, SessionRequest, ToCaller, channel_of,
};
use crate::common::sys::descriptors::Inherited;
use crate::common::sys::signals::Override;

/// Adds the command's stdout to `printed`. Its stderr is the caller's.
pub fn capture(
    mut relay: Relay,
    request: &RemoteCommand,
    timeout: Duration,
    printed: &mut Vec<u8>,
    report: &dyn Fn(Finding),
) -> Result<Result<Outcome, Refusal>, CallerError> {
    let _runner_may_leave = Override::ignore(libc::SIGPIPE);
    let reader = connect(&mut relay).map_err(CallerError::io("take the command's output"))?;
    let descriptors =
        vec![(0, Descriptor::Null), (1, Descriptor::Output(channel_of(1))), (2, Descriptor::Output(channel_of(2)))];
    relay.send(&SessionRequest::Run(Box::new(Command { descriptors, ..request.to_message(&request.environment) })));
    let (deadline, mut outcome) = (Instant::now() + timeout, None);
    loop {
        while let Some(message) = relay.message().map_err(|_| CallerError::Lost)? {
            match message {
                ToCaller::NotStarted(refusal) => return Ok(Err(refusal)),
                ToCaller::Ended(ended) => outcome = Some(ended),
                ToCaller::Finding(finding) => report(finding),
                // Nothing serves the caller's sockets once the command has ended, so none is served before either.
                ToCaller::Connected { channel, .. } => relay.close(channel),
                _ => {}
            }
        }
        // The pipe does not block, so this fails once it has taken all that is there.
        let has_ended = (&reader).read_to_end(printed).is_ok();
        match outcome {
            Some(outcome) if !relay.has_backlog() => return Ok(Ok(outcome)),
            None if relay.framed.is_closed() => return Err(CallerError::Lost),
            _ => {}
        }
        let left = deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut.into());
        let watched = [reader.as_fd()];
        left.and_then(|left| relay.wait(if has_ended { &[] } else { &watched }, Some(left)))
            .map_err(CallerError::io("wait for the container's answer"))?;
    }
}

fn connect(relay: &mut Relay) -> io::Result<PipeReader> {
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&reader, true)?;
    relay.add_sink(channel_of(1), End::private(writer)?);
    relay.add_sink(channel_of(2), End::shared(Inherited::STDERR.as_fd())?);
    Ok(reader)
}
