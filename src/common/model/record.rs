//! All that a warm command needs to know of its container, so that it need not ask the engine.
//! This is a cache: one that is missing or of another version is made again from the engine.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use super::grants::{Docker, Grants};
use super::remote::{Layout, Pod};
use super::settings::{HostPorts, Localhost, MountRequest};

pub const VERSION: u32 = 1;
/// It goes up when every container needs other mounts. One of an earlier generation gets them when it is next idle.
pub const GENERATION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub id: String,
    pub name: String,
    #[serde(rename = "shape")]
    pub spec: ContainerSpec,
    /// The container's own variables, as `NAME=value`.
    pub environment: Vec<String>,
    /// Who commands run as, if not the container's own user.
    pub user: Option<String>,
    /// The build of dual that wrote this.
    pub build: String,
    #[serde(rename = "reach")]
    pub transport: TransportChoice,
    pub is_set_up: bool,
    /// When the container was last started, in the engine's words.
    #[serde(default)]
    pub started_at: String,
    /// The commands for that start have yet to run.
    #[serde(default)]
    pub is_starting: bool,
    /// `dual run` made it for a directory with no `.dual.toml`.
    #[serde(default)]
    pub is_bare: bool,
    /// Those that are to be on the host, by their numbers inside.
    #[serde(default)]
    pub ports: Vec<u16>,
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
    /// Mounts that hold a directory of the engine's machine with the same name, such as its /tmp.
    #[serde(default)]
    pub engines_own: Vec<PathBuf>,
    /// Stands in for a shared TMPDIR, where the engine's shared folders take no sockets.
    #[serde(default)]
    pub spare_tmpdir: Option<PathBuf>,
}

/// What a container was made for and from. dual's own containers carry it as a label.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerSpec {
    pub workspace: PathBuf,
    pub workspace_identity: Option<FileId>,
    pub fingerprint: String,
    pub kind: Kind,
    pub mounts: Vec<Mount>,
    /// Paths that the engine's virtual machine would not mount.
    pub unshared: Vec<PathBuf>,
    /// The supervisor's build that is PID 1.
    pub init: Option<String>,
    /// The engine runs on this kernel.
    pub is_local: bool,
    pub architecture: String,
    /// Volumes with no label of dual's that it took over from the container before it, by target.
    pub inherited_volumes: BTreeMap<PathBuf, String>,
    /// Its image is a snapshot of an earlier container, of the image with this id.
    pub snapshot_of: Option<String>,
    /// What is applied of its image's `devcontainer.metadata` label.
    pub metadata: String,
    /// The `GENERATION` of the build that made it.
    pub generation: u32,
    /// The hash of the host's names, if they were given to it as it was made and cannot be changed.
    pub fixed_hosts: Option<String>,
    /// The compose service that it is, and the mounts that the compose files give it.
    pub service: Option<String>,
    pub service_mounts: Vec<MountRequest>,
    /// The targets of mounts that repeat another in a second view of the workspace, each with that other's.
    pub twins: BTreeMap<PathBuf, PathBuf>,
    /// It cannot see the host's files, and has a copy of these.
    pub synced: Option<Layout>,
    pub pod: Option<Pod>,
}

/// What a container can do with a path of the host's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    None,
    Read,
    Write,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Image,
    HostImage,
    Attached,
}

/// The best transport that works.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum TransportChoice {
    Direct { supervisor: Vec<String> },
    Stream { supervisor: Vec<String>, why: String },
    Plain { why: String },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub source: Source,
    pub target: PathBuf,
    pub read_only: bool,
    pub purpose: Purpose,
    /// Of the host's side when the container was made. A bind mount does not follow a new file.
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
    /// The container is wrong without it.
    Required,
    /// A directory that a caller's environment named. It is kept for later callers.
    Ambient,
    /// A file or directory that a caller's environment named for TLS.
    Certificates,
    /// It keeps git from changing the repository's other worktrees.
    Worktrees,
}

/// Device, inode and time of birth: file systems hand a freed inode number out again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileId(u64, u64, u64);

impl FileId {
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        Some(Self(metadata.dev(), metadata.ino(), born.as_nanos() as u64))
    }

    /// As `is_same`, but false on a file system that keeps no time of birth, where a new file may have the old inode.
    pub fn is_surely_at(self, path: &Path) -> bool {
        self.2 != 0 && Self::is_same(Some(self), path)
    }

    /// Device numbers may change at a reboot; the rest does not.
    pub fn is_same(this: Option<Self>, path: &Path) -> bool {
        this.map(|Self(_, inode, born)| (inode, born)) == Self::of(path).map(|Self(_, inode, born)| (inode, born))
    }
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

    /// Tools bind their sockets in TMPDIR. One in the workspace was chosen for its files, and stays.
    pub fn tmpdir_instead_of(&self, given: &Path) -> Option<&Path> {
        let is_shared = || self.spec.shares(given) && !self.engines_own.iter().any(|own| given.starts_with(own));
        self.spare_tmpdir.as_deref().filter(|_| is_shared() && !given.starts_with(&self.spec.workspace))
    }

    /// Whether its commands' `connect` and `listen` are seen as they happen.
    pub fn monitors_calls(&self) -> bool {
        self.forwards_ports() && self.localhost.host_ports == HostPorts::Auto
    }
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

impl ContainerSpec {
    /// The mount through which the container sees the path.
    pub fn mount_at(&self, path: &Path) -> Option<&Mount> {
        let over = self.mounts.iter().filter(|mount| path.starts_with(&mount.target));
        over.max_by_key(|mount| mount.target.as_os_str().len())
    }

    /// Each place at which the container has a real path of the host's, and the mount that gives it.
    pub fn views(&self, path: &Path) -> impl Iterator<Item = (PathBuf, &Mount)> {
        self.mounts.iter().filter_map(move |mount| {
            let Source::Host(source) = &mount.source else { return None };
            let inside: PathBuf =
                mount.target.components().chain(path.strip_prefix(source).ok()?.components()).collect();
            (self.mount_at(&inside)?.target == mount.target).then_some((inside, mount))
        })
    }

    /// The target under which a mount was asked for.
    pub fn original<'a>(&'a self, target: &'a Path) -> &'a Path {
        self.twins.get(target).map_or(target, PathBuf::as_path)
    }

    /// The host path of a place in the workspace, which the container may also have under another.
    pub fn in_workspace(&self, path: &Path) -> Option<PathBuf> {
        let through = |mount: &Mount| match &mount.source {
            Source::Host(source) => {
                Some(source.components().chain(path.strip_prefix(&mount.target).ok()?.components()).collect())
            }
            _ => None,
        };
        let mut places = [path.to_path_buf()].into_iter().chain(self.mounts.iter().filter_map(through));
        places.find(|place| place.starts_with(&self.workspace))
    }

    /// The service's own command runs in it, beside dual's supervisor.
    pub fn has_own_process(&self) -> bool {
        self.service.is_some() && self.init.is_none()
    }

    pub fn access(&self, path: &Path) -> Access {
        let each = self.views(path).map(|(_, mount)| if mount.read_only { Access::Read } else { Access::Write });
        each.max().unwrap_or(Access::None)
    }

    /// Whether the container has the host's file at this same path.
    pub fn shares(&self, path: &Path) -> bool {
        self.mount_at(path).is_some_and(|mount| match &mount.source {
            Source::Host(source) => {
                *source == mount.target || mount.target.canonicalize().is_ok_and(|real| real == *source)
            }
            source => *source == Source::Synced,
        })
    }

    /// Whether it mounts the workspace's directory in `$DUAL_HOME`, through which the host can hand it files.
    pub fn mounts_runtime(&self) -> bool {
        self.kind != Kind::Attached && self.synced.is_none()
    }

    /// Where the container sees a host path. Only an attached container moves paths.
    pub fn inside(&self, path: &Path) -> Option<PathBuf> {
        if self.kind != Kind::Attached {
            let in_volume = || {
                self.mount_at(path).is_some_and(|mount| {
                    matches!(mount.source, Source::Volume(_)) || self.twins.contains_key(&mount.target)
                })
            };
            return (self.shares(path) || path.starts_with(&self.workspace) && in_volume()).then(|| path.into());
        }
        let mapped = self.mounts.iter().filter_map(|mount| match &mount.source {
            Source::Host(source) => Some((path.strip_prefix(source).ok()?, &mount.target)),
            _ => None,
        });
        let (rest, target) = mapped.min_by_key(|(rest, _)| rest.as_os_str().len())?;
        Some(target.components().chain(rest.components()).collect())
    }

    /// The host's path for one of the container's.
    pub fn outside(&self, path: &Path) -> Option<PathBuf> {
        if self.kind != Kind::Attached {
            return self.inside(path).or_else(|| self.inside(&self.in_workspace(path)?));
        }
        let Mount { source: Source::Host(source), target, .. } = self.mount_at(path)? else { return None };
        Some(source.components().chain(path.strip_prefix(target).ok()?.components()).collect())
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
