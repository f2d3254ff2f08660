//! What a workspace's container may ask of the host.

use serde::{Deserialize, Serialize};

/// How many names `host_commands` may list.
pub const MAX_HOST_COMMANDS: usize = 256;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grants {
    pub docker: Docker,
    pub host_commands: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Docker {
    #[default]
    None,
    Shared,
    Own,
}
