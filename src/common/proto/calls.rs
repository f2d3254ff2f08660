//! Where a container has its ways to the host: a stub for each program, and the sockets behind them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The script that each stub is a link to, beside the supervisor's binary.
pub const STUB: &str = "stub";
/// That script's interpreter. As the binary's first argument, its path selects the stub's role.
pub const STUB_ROLE: &str = "__stub";
/// The pid of the shim whose command this is. A call gets that shim's environment on the host.
pub const CALLER: &str = "DUAL_CALLER";
/// The shim's `PWD`, where that leads through a symlink which the container lacks. A shell inside would reset `PWD`.
pub const LOGICAL_DIRECTORY: &str = "DUAL_PWD";
/// Where docker's clients look.
pub const ENGINE_SOCKET: &str = "/var/run/docker.sock";

pub const DOCKER: [&str; 2] = ["docker", "docker-compose"];
pub const OPENERS: [&str; 2] = ["xdg-open", "open"];
pub const GIT_HELPER: &str = "git-credential-dual";

/// Every container has /dev/shm, it takes sockets, and unlike /tmp it is never a shared folder.
pub const PARENT: &str = "/dev/shm";
pub const PREFIX: &str = ".dual-";

/// One for each workspace, as two may attach to one container.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directory(pub PathBuf);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub directory: Directory,
    /// The path of `STUB`.
    pub stub: PathBuf,
    pub names: Vec<String>,
    /// Those whose stub only says which key is missing.
    pub withheld: Vec<String>,
    pub has_engine: bool,
}

impl Directory {
    pub fn of(workspace_hash: &str) -> Self {
        Self(Path::new(PARENT).join(format!("{PREFIX}{workspace_hash}")))
    }

    pub fn holding(stub: &Path) -> Option<Self> {
        let directory = stub.parent()?.parent().filter(|directory| directory.parent() == Some(PARENT.as_ref()))?;
        directory.file_name()?.to_str()?.starts_with(PREFIX).then(|| Self(directory.into()))
    }

    pub fn bin(&self) -> PathBuf {
        self.0.join("bin")
    }

    /// It has an empty file for each such name.
    pub fn withheld(&self) -> PathBuf {
        self.0.join("withheld")
    }

    pub fn call_socket(&self) -> PathBuf {
        self.0.join("call.sock")
    }

    pub fn engine_socket(&self) -> PathBuf {
        self.0.join("docker.sock")
    }
}
