//! All that a warm command needs to know of its container, so that it need not ask the engine.
//! The record is a cache: one that is missing or of another version is made again from the engine.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::grants::{Docker, Grants};
use super::localhost::{HostPorts, Localhost};
use super::settings::Limits;
use super::spec::ContainerSpec;

pub const VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub id: String,
    pub name: String,
    #[serde(rename = "shape")]
    pub spec: ContainerSpec,
    /// The container's own variables, as `NAME=value`.
    pub environment: Vec<String>,
    /// What the start-up files of a dev container's shell add to those. `None` if the shell has not been asked.
    #[serde(default)]
    pub user_env: Option<Vec<String>>,
    /// Who commands run as, if not the container's own user.
    pub user: Option<String>,
    /// The build of dual that wrote this.
    pub build: String,
    #[serde(rename = "reach")]
    pub transport: TransportChoice,
    #[serde(flatten)]
    pub phase: Phase,
    /// When the container was last started, in the engine's words.
    #[serde(default)]
    pub started_at: String,
    /// `dual run` made it for a directory with no `.dual.toml`.
    #[serde(default)]
    pub is_bare: bool,
    /// The ports that are to be on the host, by their numbers inside.
    #[serde(default)]
    pub ports: Vec<u16>,
    /// The ports inside that the engine publishes. They are for the container's servers, so they never lead to the host.
    #[serde(default)]
    pub published_ports: Vec<u16>,
    #[serde(default)]
    pub localhost: Localhost,
    #[serde(default)]
    pub grants: Grants,
    /// Its /var/run/docker.sock leads to this workspace's socket.
    #[serde(default)]
    pub links_engine: bool,
    #[serde(default)]
    pub workspace_name: String,
    /// The names that have been added to its /etc/hosts.
    #[serde(default)]
    pub host_names: Vec<String>,
    /// The version of the host's /etc/hosts that it has the names of, and the hash of those names.
    #[serde(default)]
    pub hosts: Option<(String, String)>,
    /// Its localhost is this machine's.
    #[serde(default)]
    pub shares_network: bool,
    /// It has the pids of the engine's machine, whoever asked for that.
    #[serde(default)]
    pub has_engines_pids: bool,
    /// Mounts that hold a directory of the engine's machine with the same name, such as its /tmp.
    #[serde(default, rename = "engines_own")]
    pub engine_directories: Vec<PathBuf>,
    /// Stands in for a shared TMPDIR, where the engine's shared folders take no sockets.
    #[serde(default)]
    pub spare_tmpdir: Option<PathBuf>,
    /// The limits that it was last given. `None` if they must be looked at again.
    #[serde(default)]
    pub limits: Option<Limits>,
}

/// How far a running container is on its way to taking commands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredPhase", into = "StoredPhase")]
pub enum Phase {
    /// The commands that run once in each container are due.
    SettingUp,
    /// The commands that run after each start are due.
    Starting,
    Ready,
}

/// A phase as every release writes it. An earlier release's broker may still be reading the record.
#[derive(Serialize, Deserialize)]
struct StoredPhase {
    is_set_up: bool,
    #[serde(default)]
    is_starting: bool,
}

impl From<StoredPhase> for Phase {
    fn from(stored: StoredPhase) -> Self {
        match stored {
            StoredPhase { is_set_up: false, .. } => Self::SettingUp,
            StoredPhase { is_starting: true, .. } => Self::Starting,
            StoredPhase { .. } => Self::Ready,
        }
    }
}

impl From<Phase> for StoredPhase {
    fn from(phase: Phase) -> Self {
        Self { is_set_up: phase != Phase::SettingUp, is_starting: phase == Phase::Starting }
    }
}

/// The best transport that works.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum TransportChoice {
    Direct { supervisor: Vec<String> },
    Stream { supervisor: Vec<String>, why: String },
    Plain { why: String },
}

impl Record {
    /// Whether ports pass between its localhost and the host's.
    pub fn forwards_ports(&self) -> bool {
        let is_wanted = !self.ports.is_empty()
            || self.localhost.auto_ports
            || self.grants.docker == Docker::Own
            || self.localhost.host_ports != HostPorts::Listed(Vec::new());
        is_wanted && !self.shares_network && self.transport.supervisor().is_some()
    }

    /// The TMPDIR to use in place of a shared one that takes no sockets. A TMPDIR in the workspace stays, because it was
    /// chosen for its files.
    pub fn tmpdir_instead_of(&self, given: &Path) -> Option<&Path> {
        let is_shared = || self.spec.shares(given) && !self.engine_directories.iter().any(|own| given.starts_with(own));
        let spare = self.spare_tmpdir.as_deref()?;
        (is_shared() && !given.starts_with(&self.spec.workspace)).then_some(spare)
    }

    /// Whether its commands' `connect` and `listen` are seen as they happen.
    pub fn monitors_calls(&self) -> bool {
        self.forwards_ports() && self.localhost.host_ports == HostPorts::Auto
    }
}

impl TransportChoice {
    /// Why no better transport works.
    pub fn why(&self) -> Option<&str> {
        match self {
            Self::Direct { .. } => None,
            Self::Stream { why, .. } | Self::Plain { why } => Some(why),
        }
    }

    /// The command that runs the supervisor's binary in the container.
    pub fn supervisor(&self) -> Option<&[String]> {
        match self {
            Self::Direct { supervisor } | Self::Stream { supervisor, .. } => Some(supervisor),
            Self::Plain { .. } => None,
        }
    }
}
