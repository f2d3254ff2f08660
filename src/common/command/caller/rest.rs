//! What is left of a command that has ended: output that is not yet written, and processes that still run.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::witness::Witness;
use crate::common::proto::{Relay, ToCaller, ToRunner};
use crate::common::sys::descriptors::Holder;
use crate::common::sys::signals::{self, Dispositions, LinuxSignal, Override, SignalPipe};

/// How long a command that was told to end waits for a stalled reader.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Rest {
    pub relay: Relay,
    /// The witness stays for as long as the runner reports survivors of a signal.
    pub witness: Option<Witness>,
    pub inherited: Dispositions,
}

impl Rest {
    /// Waits until the command's output is written.
    pub fn deliver(&mut self, is_hurried: bool) -> io::Result<()> {
        self.relay.end_command();
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while self.relay.has_backlog() && !(is_hurried && Instant::now() > deadline) {
            self.relay.wait(&[], is_hurried.then_some(DRAIN_TIMEOUT))?;
            self.take_messages()?;
        }
        Ok(())
    }

    /// Relays the streams and signals of processes that the command left running. This runs in a forked child, so that
    /// the user does not wait for those processes.
    pub fn serve(mut self) -> i32 {
        if self.witness.is_some() {
            let _ = self.pass_on_signals();
            self.dismiss_witness();
            self.inherited.adopt();
        }
        let _readers_may_leave = Override::ignore(libc::SIGPIPE);
        while self.take_messages().is_ok()
            && self.relay.fault.is_none()
            && self.is_expected()
            && self.relay.wait(&[], None).is_ok()
        {}
        0
    }

    /// This process is in the caller's group, so it stands for the survivors in the command's group.
    fn pass_on_signals(&mut self) -> io::Result<()> {
        let signal_pipe = SignalPipe::new(signals::forwardable())?;
        self.take_messages()?;
        while let Some(witness) = &self.witness
            && !self.relay.framed.is_closed()
        {
            self.relay.wait(&[signal_pipe.as_fd(), witness.as_fd()], None)?;
            for signal in signal_pipe.caught() {
                self.relay.send(&ToRunner::Signal { signal: LinuxSignal::of(signal), whole_group: true });
            }
            self.witness = self.witness.take().and_then(|witness| witness.report(&mut self.relay));
            self.take_messages()?;
        }
        Ok(())
    }

    /// Takes every message that has arrived. Bytes that are buffered behind a message would not wake the next wait.
    fn take_messages(&mut self) -> io::Result<()> {
        while let Some(message) = self.relay.message::<ToCaller>()? {
            if message == ToCaller::Survivors(false) {
                self.dismiss_witness();
            }
        }
        Ok(())
    }

    pub fn dismiss_witness(&mut self) {
        if let Some(witness) = self.witness.take() {
            witness.dismiss(&mut self.relay);
        }
    }

    pub fn is_expected(&self) -> bool {
        self.relay.has_backlog()
            || (self.relay.has_channels() || self.witness.is_some()) && !self.relay.framed.is_closed()
    }
}

impl Holder for Rest {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.relay.descriptors().into_iter().chain(self.witness.as_ref().map(AsFd::as_fd)).collect()
    }
}
