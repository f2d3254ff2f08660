//! What a workspace asks of its container.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::common::model::dev_container::{Compose, DevContainer};
use crate::common::model::grants::{Docker, Grants};
use crate::common::model::localhost::{HostPorts, Localhost};
use crate::common::model::mount::MountRequest;
use crate::common::model::remote::Kubernetes;

/// How many of a workspace's servers are on the host at once, and how many `host_ports` it may list.
pub const MAX_PORTS: usize = 256;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Settings {
    pub source: Source,
    /// Commands to run once in each new container.
    pub setup: Vec<Vec<String>>,
    pub shares_network: bool,
    pub private_home: bool,
    pub mounts: Vec<MountRequest>,
    pub volumes: Vec<PathBuf>,
    /// Set on the container itself.
    pub container_env: Vec<(String, String)>,
    // A serialized field is part of the container's fingerprint. The later ones are left out at their defaults, so
    // that adding them has replaced no container.
    /// Commands to run as root, before `setup`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub root_setup: Vec<Vec<String>>,
    /// As `linux/amd64`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub platform: Option<String>,
    #[serde(rename = "shares_processes", skip_serializing_if = "Processes::are_kept_apart")]
    pub processes: Processes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<Kubernetes>,

    // The rest is applied as commands start, so it is no part of the container's fingerprint.
    #[serde(skip)]
    pub ports: Vec<u16>,
    #[serde(skip)]
    pub localhost: Localhost,
    #[serde(skip)]
    pub grants: Grants,
    #[serde(skip)]
    pub shared: Shared,
    #[serde(skip)]
    pub env: Vec<(String, String)>,
    /// Variables whose values still hold `${NAME}`.
    #[serde(skip)]
    pub env_templates: Vec<(String, String)>,
    /// Each file that pins a tool's version, and the version that the image has.
    #[serde(skip)]
    pub version_files: Vec<(PathBuf, String)>,
    /// First on PATH inside.
    #[serde(skip)]
    pub path: Vec<PathBuf>,
    /// `None` unsets. Values may still hold `${containerEnv:NAME}`.
    #[serde(skip)]
    pub remote_env: Vec<(String, Option<String>)>,
    /// A new worktree starts with a copy of the main checkout's ignored files and volumes.
    #[serde(skip)]
    pub copies_data: bool,
    /// The compose services that `dual up` starts.
    #[serde(skip)]
    pub services: Vec<String>,
    #[serde(skip)]
    pub servers: Vec<Server>,
    #[serde(skip)]
    pub limits: Limits,

    // The fingerprint has devcontainer.json's bytes in place of these.
    #[serde(skip)]
    pub dev_container: Option<DevContainer>,
}

/// A shell command that `dual up` starts, and that goes on running.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Server {
    pub name: String,
    pub command: String,
}

impl Server {
    /// Letter case does not tell two servers apart, because it does not tell their files apart on macOS.
    pub fn has_name(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }
}

/// What the container may use. `None` is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub memory_bytes: Option<u64>,
    /// Thousandths of a core.
    pub millicores: Option<u32>,
}

impl Limits {
    /// Enough memory for a shell or a script that deletes files.
    const ROOM: u64 = 64 << 20;

    /// These limits, raised if need be so that a command can run beside that many bytes in the files of a tmpfs. Such
    /// files count as memory, and killing a process does not free them.
    pub fn with_room_beside(self, in_files: u64) -> Self {
        let with_room = |limit: u64| limit.max(in_files + Self::ROOM.min(limit / 2));
        Self { memory_bytes: self.memory_bytes.map(with_room), ..self }
    }

    pub fn describe_cpu(self) -> Option<String> {
        let cores = f64::from(self.millicores?) / 1000.0;
        Some(format!("at most {cores} {}", if cores == 1.0 { "core" } else { "cores" }))
    }
}

/// Whose processes a container sees.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Processes {
    /// With a shared HOME it has the engine's pids, but `pkill` and its kin match only the container's processes.
    #[default]
    SharedPids,
    Isolated,
    Host,
}

impl Processes {
    fn are_kept_apart(&self) -> bool {
        *self != Self::Host
    }
}

/// The fingerprint says only whether this is `Host`. The container's spec tells the other two apart, so that a container
/// which lacks the engine's pids can be used until it is idle.
impl Serialize for Processes {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bool(!self.are_kept_apart())
    }
}

/// What several checkouts may use at the same time.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Shared {
    /// Volumes and networks. The host's own network has the name "host".
    pub names: Vec<String>,
    /// Host paths, each with all that lies below it.
    pub paths: Vec<PathBuf>,
}

impl Shared {
    pub fn has_name(&self, name: &str) -> bool {
        self.names.iter().any(|listed| listed == name)
    }

    pub fn has_path(&self, path: &Path) -> bool {
        self.paths.iter().any(|listed| path.starts_with(listed))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub enum Source {
    #[default]
    Host,
    Image(String),
    Build(Build),
    Attached(String),
    Compose(Compose),
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Build {
    pub dockerfile: PathBuf,
    pub context: PathBuf,
    /// More arguments for `docker build`.
    pub options: Vec<String>,
}

impl Settings {
    /// The settings as they hold for commands. In a pod that is less than the files may say.
    pub fn for_commands(&self) -> Self {
        let mut settings = self.clone();
        if let Some(Kubernetes { access, .. }) = &self.kubernetes {
            settings.grants.host_commands.retain(|name| access.host_commands.contains(name));
            settings.grants.docker = if self.grants.docker == Docker::None { Docker::None } else { access.docker };
            settings.localhost.host_ports = match (&self.localhost.host_ports, &access.host_ports) {
                (HostPorts::Listed(ports), Some(HostPorts::Listed(given))) => {
                    HostPorts::Listed(ports.iter().copied().filter(|port| given.contains(port)).collect())
                }
                (HostPorts::Auto, Some(given)) => given.clone(),
                (ports, Some(HostPorts::Auto)) => ports.clone(),
                (_, None) => HostPorts::Listed(Vec::new()),
            };
        }
        settings
    }

    /// Whether the container gets none of the caller's files and sockets, because other people may be able to enter it.
    pub fn withholds_callers_files(&self) -> bool {
        self.kubernetes.as_ref().is_some_and(|kubernetes| !kubernetes.access.credentials)
    }

    /// Whether commands may have the caller's logins.
    pub fn has_credentials(&self) -> bool {
        self.kubernetes.as_ref().map_or(!self.private_home, |kubernetes| kubernetes.access.credentials)
    }

    /// Whether the container is to share the engine's pids where it can. Pid files and locks in a shared HOME need that.
    pub fn wants_shared_pids(&self) -> bool {
        self.processes == Processes::SharedPids && !self.private_home
    }

    pub fn add_port(&mut self, port: u16) {
        if !self.ports.contains(&port) {
            self.ports.push(port);
        }
    }
}

pub fn shell_command(script: &str) -> Vec<String> {
    vec!["/bin/sh".into(), "-c".into(), script.into()]
}
