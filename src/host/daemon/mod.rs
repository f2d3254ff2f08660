//! What dual's daemons share. A daemon is a process on the host that outlives the command that needs it: the router,
//! a workspace's broker, or its publisher.
//!
//! Every daemon starts in the same way (`start`, then `life`), holds one lock, and listens on one socket, where it
//! speaks lines of JSON (`wire`). The modules `broker`, `router` and `publisher` have each daemon's messages, and a
//! client with a method for each request.

pub mod broker;
pub mod clearer;
mod confinement;
pub mod life;
pub mod publisher;
pub mod router;
pub mod standby;
mod start;
mod subject;
#[cfg(test)]
mod tests;
mod timeouts;
pub mod wire;

use std::path::PathBuf;

pub use self::start::{Presence, StartError, detached_command};
pub use self::subject::Subject;
pub use self::timeouts::Timeouts;
use crate::common::model::report::Failure;
use crate::host::state::Home;

/// Names one daemon, whether or not it runs.
#[derive(Debug, Clone)]
pub struct Daemon {
    pub home: Home,
    /// dual's first argument, which selects the kind of daemon.
    role: &'static str,
    /// dual's second argument. The router serves every workspace, and so has none.
    workspace_id: Option<String>,
    pub socket: PathBuf,
    /// The daemon holds this file's lock for as long as it takes callers. The file holds the daemon's `Confinement`.
    lock: PathBuf,
    log: PathBuf,
    pub timeouts: Timeouts,
}

impl Daemon {
    /// The word for this kind of daemon, such as "broker".
    fn kind(&self) -> &'static str {
        self.role.trim_start_matches('_')
    }

    /// The daemon's command line, as `ps` shows it.
    pub fn command_line(&self) -> String {
        match &self.workspace_id {
            Some(id) => format!("dual {} {id}", self.role),
            None => format!("dual {}", self.role),
        }
    }
}

/// The failure for a hidden role that was called without its arguments.
pub fn misused(role: &str) -> Failure {
    Failure::new(format!("`{role}` is for dual's own use")).hint("see `dual --help`")
}
