//! The end at which the command runs. This process stands in for the command's parent, and leads its session.

mod descendants;
mod job;
mod pty;
mod sockets;
mod spawn;

pub use job::Job;

use crate::common::proto::Relay;
use crate::common::sys::signals::Override;

/// The runner sets the pty's modes from the background, and must survive the pty's hang-up.
pub fn ignore_terminal_signals() -> [Override; 6] {
    [libc::SIGTTOU, libc::SIGTTIN, libc::SIGTSTP, libc::SIGHUP, libc::SIGINT, libc::SIGQUIT].map(Override::ignore)
}

/// Sends the rest of an ended command's output, and reports how much of its input it has read.
pub fn end_streams(relay: &mut Relay) {
    relay.hold(false);
    relay.drain();
    relay.report_offers(true);
}
