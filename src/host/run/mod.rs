//! Runs a decided command: on the host, or in the container over a transport.

pub mod broker;
pub mod daemon;
mod environment;
mod error;
pub mod host;
mod job;
mod job_server;
mod keyboard;
mod loop_detector;
mod notice;
mod plain;
pub mod route;
pub mod router;
mod saved_modes;
mod session;
mod signal_watcher;
mod stdio;
pub mod transport;
mod unshared;

pub use error::{Result, RunError};

use crate::common::proto::Outcome;
use crate::common::sys::signals;

/// Ends as the command ended: by its signal, or else with the code that this returns.
pub fn end_as(outcome: Outcome) -> i32 {
    match outcome {
        Outcome::Code(code) => code.into(),
        Outcome::Signal(signal) => {
            signals::die_by(signal.native());
            128 + i32::from(signal.0)
        }
    }
}
