//! The caller's end: this process stands in for the command, with its streams, terminal and signals.

mod capture;
mod job_server;
mod keyboard;
mod rest;
mod saved_modes;
mod session;
mod signal_watcher;
mod stdio;
mod witness;

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

pub use capture::capture;
pub use session::run;

use crate::common::model::environment::Environment;
use crate::common::model::invocation::assignment;
use crate::common::proto::adjustments::Adjustments;
use crate::common::proto::{Command, Fault, Outcome};
use crate::common::sys::limits::Limits;
use crate::common::sys::signals;

/// A command as the other side will see it.
#[derive(Default)]
pub struct RemoteCommand {
    pub argv: Vec<OsString>,
    pub environment: Environment,
    pub directory: PathBuf,
    pub directory_inode: Option<(u64, u64)>,
    pub streams: Streams,
    /// The connection can pass descriptors, so no stream has to be relayed.
    pub passes_descriptors: bool,
    pub umask: u16,
    /// The directory in which callers on one terminal share its saved modes.
    pub terminals: PathBuf,
    /// The caller runs in a routed command, so its terminal is the pty of another session.
    pub is_nested: bool,
    /// The sockets that the other side cannot reach. Each has its path here, and the path of its stand-in there.
    pub sockets: Vec<(PathBuf, String)>,
    /// See `Command::unshared`.
    pub unshared: Vec<PathBuf>,
    /// See `Command::monitor`.
    pub monitor: Option<String>,
    /// See `Command::visible_pids`.
    pub visible_pids: Vec<i32>,
    pub adjustments: Adjustments,
}

impl RemoteCommand {
    /// The message that starts it with these variables. It has no descriptors yet, and every signal has its default.
    fn to_message(&self, environment: &Environment) -> Command {
        Command {
            argv: self.argv.iter().map(|word| word.clone().into_vec()).collect(),
            environment: environment.0.iter().map(|(name, value)| assignment(name, value).into_vec()).collect(),
            directory: self.directory.clone().into_os_string().into_vec(),
            directory_inode: self.directory_inode,
            limits: Limits::current(self.umask),
            sockets: self.sockets.iter().map(|(_, stand_in)| stand_in.clone()).collect(),
            unshared: self.unshared.iter().map(|path| path.clone().into_os_string().into_vec()).collect(),
            monitor: self.monitor.clone(),
            visible_pids: self.visible_pids.clone(),
            adjustments: self.adjustments.clone(),
            ..Command::default()
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Streams {
    /// All of the caller's descriptors, and its terminal.
    #[default]
    Callers,
    /// No input, and both outputs go to stderr. This is for `setup`, which the user did not type.
    ToStderr,
}

#[derive(Debug, thiserror::Error)]
pub enum CallerError {
    /// The command may have started.
    #[error("the connection ended while the command ran")]
    Lost,
    #[error("{0}; the command was ended")]
    Descriptor(Fault),
    #[error("cannot {action}: {cause}")]
    Io { action: &'static str, cause: io::Error },
}

impl CallerError {
    fn io(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, cause }
    }
}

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
