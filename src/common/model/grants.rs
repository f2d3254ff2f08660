//! What a workspace's container may ask of the host.

use serde::{Deserialize, Serialize};

/// How many names `host_commands` may list.
pub const MAX_HOST_COMMANDS: usize = 256;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grants {
    pub docker: Docker,
    pub host_commands: Vec<String>,
    pub credentials: Credentials,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Docker {
    #[default]
    None,
    Shared,
    Own,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Credentials {
    /// A running workspace's record may still say `NotShown`, which an earlier release wrote for an old trust record.
    #[default]
    #[serde(alias = "NotShown")]
    None,
    Git(GitCredentials),
}

/// As they were at `dual trust`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GitCredentials {
    /// The `credential.*` entries of the user's own git config.
    pub config: Vec<(String, String)>,
    /// The remotes' hosts, as `https://example.com`.
    pub hosts: Vec<String>,
    /// None of the helpers that git would try works in a container.
    pub replaces_helpers: bool,
}

impl GitCredentials {
    pub fn helpers(&self) -> impl Iterator<Item = &str> {
        let helpers = self.config.iter().filter(|(key, value)| key.ends_with(".helper") && !value.is_empty());
        helpers.map(|(_, value)| value.as_str())
    }
}
