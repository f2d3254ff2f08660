//! What a container was made for and from, and what follows from that for paths.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::backend::{Backend, Files};
use super::file_id::FileId;
use super::mount::{Mount, Source};
use super::remote_user::RemoteUser;

/// This goes up when every container needs other mounts. A container of an earlier generation gets them when it is next idle.
pub const GENERATION: u32 = 1;

/// dual's own containers carry this as a label, so a field's name in JSON must never change.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerSpec {
    pub workspace: PathBuf,
    pub workspace_identity: Option<FileId>,
    pub fingerprint: String,
    #[serde(flatten)]
    pub backend: Backend,
    #[serde(rename = "synced")]
    pub files: Files,
    pub mounts: Vec<Mount>,
    /// Paths that the engine's virtual machine would not mount.
    pub unshared: Vec<PathBuf>,
    /// The supervisor's build that is the container's first process.
    pub init: Option<String>,
    /// The engine runs on this kernel.
    pub is_local: bool,
    pub architecture: String,
    /// The volumes without a label of dual's that it took over from the container before it, by their targets.
    pub inherited_volumes: BTreeMap<PathBuf, String>,
    /// Its image is a snapshot of an earlier container, of the image with this id.
    pub snapshot_of: Option<String>,
    /// The part that is applied of its image's `devcontainer.metadata` label.
    pub metadata: String,
    /// The `GENERATION` of the build that made it.
    pub generation: u32,
    /// The hash of the host's names, if they were given to it as it was made and cannot be changed.
    pub fixed_hosts: Option<String>,
    /// It was to share the engine's pids. `process_tools` says whether it could.
    pub wanted_shared_pids: bool,
    /// If it shares the engine's pids by default, the supervisor's build whose `pkill` and its kin it has.
    pub process_tools: Option<String>,
    /// The targets of mounts that repeat another in a second view of the workspace, each with that other's target.
    #[serde(rename = "twins")]
    pub repeated_mounts: BTreeMap<PathBuf, PathBuf>,
    /// The user of a dev container's image whose account commands get.
    pub remote_user: Option<RemoteUser>,
}

/// What a container can do with a path of the host's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    None,
    Read,
    Write,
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
        self.repeated_mounts.get(target).map_or(target, PathBuf::as_path)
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

    /// The directory of the image that is the commands' HOME, if they do not have the caller's.
    pub fn image_home(&self) -> Option<&Path> {
        self.remote_user.as_ref()?.home_in_use()
    }

    /// Whether a service's own command runs in the container, beside dual's supervisor.
    pub fn has_own_process(&self) -> bool {
        self.backend.service().is_some() && self.init.is_none()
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
        self.backend != Backend::Attached && !self.files.is_synced()
    }

    /// Where the container sees a host path. Only an attached container moves paths.
    pub fn inside(&self, path: &Path) -> Option<PathBuf> {
        if self.backend != Backend::Attached {
            let in_volume = || {
                self.mount_at(path).is_some_and(|mount| {
                    matches!(mount.source, Source::Volume(_)) || self.repeated_mounts.contains_key(&mount.target)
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
        if self.backend != Backend::Attached {
            return self.inside(path).or_else(|| self.inside(&self.in_workspace(path)?));
        }
        let Mount { source: Source::Host(source), target, .. } = self.mount_at(path)? else { return None };
        Some(source.components().chain(path.strip_prefix(target).ok()?.components()).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::common::model::remote::{Layout, Pod};

    #[test]
    fn the_labels_of_earlier_releases_are_read_and_written_alike() {
        let pod = Pod { name: "p".into(), namespace: "n".into(), context: "c".into(), cluster: "a".into() };
        let service = Backend::Service { name: "app".into(), mounts: Vec::new() };
        for (label, backend, is_synced) in [
            (json!({ "kind": "Image", "synced": null, "pod": null }), Backend::Own, false),
            (json!({ "kind": "HostImage" }), Backend::HostImage, false),
            (json!({ "kind": "Attached" }), Backend::Attached, false),
            (json!({ "kind": "Image", "service": "app", "service_mounts": [] }), service, false),
            (json!({ "kind": "Image", "synced": Layout::default(), "pod": pod }), Backend::Pod(pod.clone()), true),
        ] {
            let spec: ContainerSpec = serde_json::from_value(label.clone()).unwrap();
            assert_eq!((&spec.backend, spec.files.is_synced()), (&backend, is_synced), "{label}");
            let written = json!(spec);
            assert!(label.as_object().unwrap().iter().all(|(key, value)| written[key] == *value), "{written}");
        }
    }
}
