//! A container's mounts.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::file_id::FileId;

/// A mount as the workspace's files ask for it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MountRequest {
    pub source: Source,
    pub target: PathBuf,
    pub read_only: bool,
}

/// A mount as the container has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub source: Source,
    pub target: PathBuf,
    pub read_only: bool,
    pub purpose: Purpose,
    /// Which file the host had there when the container was made. A bind mount does not follow a new file.
    pub identity: Option<FileId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Host(PathBuf),
    /// A path of the engine's virtual machine.
    Engine(PathBuf),
    Volume(String),
    Memory,
    /// A copy of the host's directory at the same path. It ends with the container.
    Synced,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// The container is wrong without the mount.
    Required,
    /// A directory that a caller's environment named. It is kept for later callers.
    Ambient,
    /// A file or directory that a caller's environment named for TLS.
    Certificates,
    /// The mount keeps git from changing the repository's other worktrees.
    Worktrees,
}

impl Mount {
    /// Whether what is mounted is still what the host has at that path.
    pub fn is_current(&self) -> bool {
        match &self.source {
            _ if self.identity.is_none() => true,
            Source::Host(source) => FileId::is_same(self.identity, source),
            // Deleting the directory that a volume is mounted on detaches the volume.
            _ => FileId::is_same(self.identity, &self.target),
        }
    }
}
