//! The paths through which a container calls the host. A stub is a program in the container that stands for one of the
//! host's, and reaches the broker through a socket beside it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The script that each stub is a link to. It lies beside the supervisor's binary.
pub const STUB: &str = "stub";
/// The interpreter of `STUB`. When its path is the binary's first argument, the binary runs as a stub.
pub const STUB_ROLE: &str = "__stub";
/// The variable with the pid of the shim that started the command. A call to the host gets that shim's environment.
pub const CALLER: &str = "DUAL_CALLER";
/// The variable with the shim's `PWD`, where that leads through a symlink which the container lacks. A shell in the
/// container would reset `PWD` itself.
pub const LOGICAL_DIRECTORY: &str = "DUAL_PWD";
/// Where docker's clients look for the engine.
pub const ENGINE_SOCKET: &str = "/var/run/docker.sock";

/// The stub of this name calls no host. It serves the few subcommands that work in a container.
pub const DUAL: &str = "dual";
pub const DOCKER: [&str; 2] = ["docker", "docker-compose"];
pub const OPENERS: [&str; 2] = ["xdg-open", "open"];
pub const GIT_HELPER: &str = "git-credential-dual";
/// How the name of each of docker's credential helpers begins.
pub const LOGIN_HELPER: &str = "docker-credential-";

/// The directory for dual's temporary files in a container. Every container has /dev/shm, it can hold sockets, and
/// unlike /tmp it is never shared with the host.
pub const PARENT: &str = "/dev/shm";
/// How the names of dual's files in `PARENT` begin.
pub const PREFIX: &str = ".dual-";

/// The directory with a workspace's stubs and sockets. Each workspace has its own, because two may attach to one
/// container.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directory(pub PathBuf);

/// The host's programs that the broker offers to a container.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub directory: Directory,
    /// The path of `STUB`.
    pub stub: PathBuf,
    pub names: Vec<String>,
    /// The names whose stub only tells the user which key would grant access.
    pub withheld: Vec<String>,
    pub has_engine: bool,
}

impl Directory {
    pub fn of(workspace_hash: &str) -> Self {
        Self(Path::new(PARENT).join(format!("{PREFIX}{workspace_hash}")))
    }

    /// The directory in whose `bin` this stub lies.
    pub fn holding(stub: &Path) -> Option<Self> {
        let directory = stub.parent()?.parent().filter(|directory| directory.parent() == Some(PARENT.as_ref()))?;
        directory.file_name()?.to_str()?.starts_with(PREFIX).then(|| Self(directory.into()))
    }

    pub fn bin(&self) -> PathBuf {
        self.0.join("bin")
    }

    /// This directory has an empty file for each name in `Offer::withheld`.
    pub fn withheld(&self) -> PathBuf {
        self.0.join("withheld")
    }

    /// This directory has the states of the workspace's `[servers]`.
    pub fn servers(&self) -> PathBuf {
        self.0.join("servers")
    }

    pub fn call_socket(&self) -> PathBuf {
        self.0.join("call.sock")
    }

    pub fn engine_socket(&self) -> PathBuf {
        self.0.join("docker.sock")
    }
}
