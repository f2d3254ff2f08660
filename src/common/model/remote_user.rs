//! A dev container's remote user: the user of the image whom devcontainer.json expects commands to run as. Commands keep
//! the caller's uid and gid, so that their files are the caller's, and get the rest of that user's account.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// This file appears in a container once the remote user's files are the caller's.
pub const HANDED_OVER: &str = "/.dual-runtime/handed-over";

/// It is a part of the container's spec, so a field's name in JSON must never change.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RemoteUser {
    pub name: String,
    /// The uid that the user has in the image.
    pub uid: u32,
    /// The gid in the image of the user's own group, which has the user's name.
    pub own_gid: Option<u32>,
    /// The user's other groups.
    pub groups: Vec<u32>,
    /// `None` if the container has no such directory.
    pub home: Option<PathBuf>,
    pub shell: String,
    /// The workspace has `home = "private"` and nothing stored there, so `home` takes the place of the caller's HOME.
    pub uses_home: bool,
    /// A compose service's own command runs as this user too.
    pub runs_container: bool,
    /// The user is root and the caller is not, and the life-cycle commands run as the real root.
    pub needs_root: bool,
    pub has_sudo: bool,
}

impl RemoteUser {
    pub fn is_root(&self) -> bool {
        self.uid == 0
    }

    /// The HOME that commands get, if it is not the caller's.
    pub fn home_in_use(&self) -> Option<&Path> {
        self.home.as_deref().filter(|_| self.uses_home)
    }
}

/// Asks the supervisor to make one user's files the caller's. No directory is followed into another mount.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct OwnerChange {
    pub from_uid: u32,
    pub from_gid: Option<u32>,
    /// The caller's uid and gid.
    pub to: (u32, u32),
    pub trees: Vec<PathBuf>,
    /// Each of these counts only if the caller may write its top directory. Any other may hold another program's data.
    pub writable_trees: Vec<PathBuf>,
    /// Directories that the engine has made as root. They change their owner without their contents.
    pub directories: Vec<PathBuf>,
}

/// Asks the supervisor which variables a shell's start-up files set.
#[derive(Debug, Serialize, Deserialize)]
pub struct ShellProbe {
    pub shell: String,
    /// Such as `-lic`.
    pub flags: String,
    /// A command for that shell, which prints its variables as a list of `NAME=value` in JSON.
    pub printer: String,
    /// The shell starts with these, and the container's own.
    pub variables: Vec<(String, String)>,
}
