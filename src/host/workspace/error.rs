use std::path::PathBuf;

use crate::common::model::report::{Diagnostic, Failure};
use crate::host::config::TrustError;
use crate::host::state::StateError;
use crate::host::target::TargetError;

pub type Result<T> = std::result::Result<T, WorkspaceError>;

#[derive(Debug, thiserror::Error)]
pub enum WorkspaceError {
    #[error("cannot mount {}: it does not exist", .0.display())]
    NoMountSource(PathBuf),
    #[error("the container has more access to {0} than it now should, and is not replaced while something runs in it")]
    TooMuchAccess(String),
    #[error("the container is out of date, because {0}, and is not replaced while something runs in it")]
    Outdated(String),
    #[error("{} was deleted on the host, but the container has a volume there, which still holds its files", .0.display())]
    VolumeOutlivesDirectory(PathBuf),
    #[error("the dev container's folder {} is in another checkout, so its commands would run in that one's files", .0.display())]
    FolderInSibling(PathBuf),
    #[error("{0}")]
    BadMetadata(Failure),
    #[error("{0} cannot apply, because the engine does not see this machine's files")]
    NeedsHostFiles(String),
    #[error("the workspace is on the engine at {0}, and DOCKER_HOST or the docker context selects another")]
    OtherEngine(String),
    #[error("the workspace's files would go to the engine at {0}, which was not selected at `dual trust`")]
    EngineNotChosen(String),
    #[error("the workspace holds your HOME, all of which would be copied to the other machine")]
    WouldSyncHome,
    #[error("commands still run in the workspace's {0}, and its settings now send them elsewhere")]
    BusyElsewhere(&'static str),
    #[error("servers may still run in the workspace's last {0}, and its settings now name another place")]
    ServersElsewhere(&'static str),
    #[error("the container keeps changing while dual gets it ready")]
    Unsettled,
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error(transparent)]
    State(#[from] StateError),
}

impl Diagnostic for WorkspaceError {
    fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::NoMountSource(_) => "make it, or take it out of `mounts`",
            Self::VolumeOutlivesDirectory(_) => {
                "run `dual up --rebuild`, which keeps them; to delete them, do that with a routed command afterwards"
            }
            Self::FolderInSibling(_) => {
                "write `${localWorkspaceFolder}` in `workspaceFolder`, in place of that checkout's path"
            }
            Self::BadMetadata(_) => {
                "correct the image's `devcontainer.metadata` label, or name the image with `image` in .dual.toml"
            }
            Self::TooMuchAccess(_) | Self::Outdated(_) => {
                "end what `dual status` lists, or run `dual up --rebuild`, which ends it and keeps the volumes"
            }
            Self::NeedsHostFiles(_) => {
                "name an `image` and do without that, or share the workspace and ~/.dual with the engine's machine"
            }
            Self::OtherEngine(_) => {
                "select that engine, or put `dual host` before the command; `dual trust` moves the workspace to the selected one"
            }
            Self::EngineNotChosen(_) => "if they may go there, run `dual trust` with that engine selected",
            Self::WouldSyncHome => "run this in a project's own directory",
            Self::BusyElsewhere(_) => "end them, or run `dual down`",
            Self::ServersElsewhere(_) => "run `dual down`, which ends them",
            Self::Unsettled => "look for what else manages it; `dual status` gives its name",
            Self::Trust(error) => return error.hint(),
            Self::Target(error) => return error.hint(),
            Self::State(error) => return error.hint(),
        };
        Some(hint.into())
    }
}
