//! What the supervisor finds out about a command and the user may need to know. The caller only passes it on.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Finding {
    /// The paths that the command wrote in its `unshared` directories. This comes just before the command's end.
    UnsharedWrites(Vec<Vec<u8>>),
    /// The command started a server on a port where plain `localhost` leads to another server.
    PortTaken(PortNotice),
    /// Why the command's system calls cannot be monitored.
    Unmonitored(String),
    /// Why the command's virtualenv does not work in the container. If it `is_needed`, the command does not start.
    NoInterpreter { cause: String, is_needed: bool },
    /// A process of the command asked for a service by this name, from the directory of that sibling.
    ServiceRefused { name: String, sibling: PathBuf },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortNotice {
    pub port: u16,
    /// The URL that does lead to this workspace's server.
    pub url: String,
}
