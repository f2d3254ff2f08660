//! The end at which the command runs: this process stands in for its parent, and leads a session.

pub mod agent;
mod job;
mod pty;
mod spawn;

pub use job::Job;

use crate::common::sys::signals::Override;

/// The session sets the pty's modes from the background, and outlives its hang-up.
pub fn ignore_terminal_signals() -> [Override; 6] {
    [libc::SIGTTOU, libc::SIGTTIN, libc::SIGTSTP, libc::SIGHUP, libc::SIGINT, libc::SIGQUIT].map(Override::ignore)
}
