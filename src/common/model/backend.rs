//! What a workspace's container is, and how it has the workspace's files.

use serde::{Deserialize, Serialize};

use super::mount::MountRequest;
use super::remote::{Layout, Pod};

/// Each backend has a `Target` that makes and runs its containers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredBackend", into = "StoredBackend")]
pub enum Backend {
    /// dual made the container from an image.
    #[default]
    Own,
    /// dual made the container from an empty image, with this machine's own system mounted in it.
    HostImage,
    /// Someone else made the container, and dual only runs commands in it.
    Attached,
    /// The container is a compose service. `mounts` are those that the compose files give it.
    Service {
        name: String,
        mounts: Vec<MountRequest>,
    },
    Pod(Pod),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Option<Layout>", into = "Option<Layout>")]
pub enum Files {
    /// The container has the host's own files.
    #[default]
    Mounted,
    /// The container cannot see the host's files, and has a copy that is kept in step.
    Synced(Layout),
}

impl Backend {
    /// Whether dual made the container from an image of the workspace's choice, which has its own system and tools.
    pub fn has_own_image(&self) -> bool {
        !matches!(self, Self::HostImage | Self::Attached)
    }

    /// The name of the compose service that the container is.
    pub fn service(&self) -> Option<&str> {
        if let Self::Service { name, .. } = self { Some(name) } else { None }
    }

    pub fn service_mounts(&self) -> &[MountRequest] {
        if let Self::Service { mounts, .. } = self { mounts } else { &[] }
    }
}

impl Files {
    pub fn is_synced(&self) -> bool {
        matches!(self, Self::Synced(_))
    }
}

/// A backend as the labels of existing containers have it. Those cannot be changed, so neither can this.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredBackend {
    kind: StoredKind,
    service: Option<String>,
    service_mounts: Vec<MountRequest>,
    pod: Option<Pod>,
}

#[derive(Default, Serialize, Deserialize)]
enum StoredKind {
    #[default]
    Image,
    HostImage,
    Attached,
}

impl From<StoredBackend> for Backend {
    fn from(stored: StoredBackend) -> Self {
        match stored {
            StoredBackend { pod: Some(pod), .. } => Self::Pod(pod),
            StoredBackend { service: Some(name), service_mounts: mounts, .. } => Self::Service { name, mounts },
            StoredBackend { kind: StoredKind::Image, .. } => Self::Own,
            StoredBackend { kind: StoredKind::HostImage, .. } => Self::HostImage,
            StoredBackend { kind: StoredKind::Attached, .. } => Self::Attached,
        }
    }
}

impl From<Backend> for StoredBackend {
    fn from(backend: Backend) -> Self {
        match backend {
            Backend::Own => Self::default(),
            Backend::HostImage => Self { kind: StoredKind::HostImage, ..Self::default() },
            Backend::Attached => Self { kind: StoredKind::Attached, ..Self::default() },
            Backend::Service { name, mounts } => {
                Self { service: Some(name), service_mounts: mounts, ..Self::default() }
            }
            Backend::Pod(pod) => Self { pod: Some(pod), ..Self::default() },
        }
    }
}

impl From<Option<Layout>> for Files {
    fn from(layout: Option<Layout>) -> Self {
        layout.map_or(Self::Mounted, Self::Synced)
    }
}

impl From<Files> for Option<Layout> {
    fn from(files: Files) -> Self {
        if let Files::Synced(layout) = files { Some(layout) } else { None }
    }
}
