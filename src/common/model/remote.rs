//! A container that cannot see the host's files, and has a copy of them at the same paths.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::grants::Docker;
use super::localhost::HostPorts;

/// Where the container's side of the sync listens for git's trace.
pub const GIT_TRACE_SOCKET: &str = "/.dual-runtime/run/git-trace.sock";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub workspace: PathBuf,
    /// The innermost area around a path decides, except that git's data never comes back from any.
    pub areas: Vec<(PathBuf, Flow)>,
    /// The repository's git directory, which need not be named `.git`.
    pub git_directory: Option<PathBuf>,
    /// Whether names that differ only in letter case are one file on the host, as on a Mac.
    pub ignores_case: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flow {
    BothWays,
    FromHost,
    /// Each side has its own files there.
    None,
}

impl Layout {
    /// The synced directories that lie in no other.
    pub fn roots(&self) -> impl Iterator<Item = &Path> {
        let synced = || self.areas.iter().filter(|(_, flow)| *flow != Flow::None).map(|(path, _)| path.as_path());
        synced().filter(move |path| !synced().any(|outer| outer != *path && path.starts_with(outer)))
    }
}

/// `[kubernetes]`.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Kubernetes {
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub cpu: Option<String>,
    pub memory: Option<String>,
    /// Others may be able to enter a pod, so it gets only what a file with that table gives it.
    #[serde(skip)]
    pub access: PodAccess,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct PodAccess {
    pub host_ports: Option<HostPorts>,
    pub docker: Docker,
    pub host_commands: Vec<String>,
    /// The pod gets git's logins, and the agents and files that the caller's variables name.
    pub credentials: bool,
}

/// Where a workspace's pod is, with nothing left to kubectl's defaults.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    pub name: String,
    pub namespace: String,
    pub context: String,
    /// Its server's address.
    pub cluster: String,
}

impl std::fmt::Display for Pod {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { name, namespace, context, cluster } = self;
        write!(out, "{name} in the namespace {namespace} of {context} ({cluster})")
    }
}
