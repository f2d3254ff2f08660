//! What a workspace asks of localhost: its name there, and which ports pass in each direction.

use serde::{Deserialize, Serialize};

/// The usual ports of databases, queues and mail. Their clients send no host name.
const NOT_HTTP: [u16; 10] = [1025, 1433, 1521, 3306, 5432, 5672, 6379, 9092, 11211, 27017];

pub fn is_for_a_browser(port: u16) -> bool {
    !NOT_HTTP.contains(&port)
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Localhost {
    /// The name that is asked for, as a DNS label.
    pub name: Option<String>,
    pub auto_ports: bool,
    pub host_ports: HostPorts,
}

impl Default for Localhost {
    fn default() -> Self {
        Self { name: None, auto_ports: true, host_ports: HostPorts::Listed(Vec::new()) }
    }
}

/// The ports of the host's localhost that the workspace can reach.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum HostPorts {
    Auto,
    Listed(Vec<u16>),
}

impl HostPorts {
    pub fn listed(&self) -> &[u16] {
        match self {
            Self::Auto => &[],
            Self::Listed(ports) => ports,
        }
    }
}
