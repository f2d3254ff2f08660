//! The end at which the command runs: this process stands in for its parent, and leads a session.

mod job;
mod pty;
mod sockets;
mod spawn;

pub use job::Job;

use crate::common::proto::Relay;
use crate::common::sys::signals::Override;

/// The session sets the pty's modes from the background, and outlives its hang-up.
pub fn ignore_terminal_signals() -> [Override; 6] {
    [libc::SIGTTOU, libc::SIGTTIN, libc::SIGTSTP, libc::SIGHUP, libc::SIGINT, libc::SIGQUIT].map(Override::ignore)
}

/// Once the command has ended: sends what it wrote, and says how much of its input it took.
pub fn end_streams(relay: &mut Relay) {
    relay.hold(false);
    relay.drain();
    relay.report_offers(true);
}
