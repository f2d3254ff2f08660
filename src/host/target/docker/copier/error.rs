use indicatif::{HumanBytes, HumanCount};

use crate::common::model::report::Diagnostic;
use crate::common::proto::copier::Fault;
use crate::host::target::TargetError;

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error("cannot copy the volumes: there is no volume {0}")]
    NoVolume(String),
    #[error("no room to copy the volumes: that needs {}, and the engine's disk has {} free", HumanBytes(*needed), HumanBytes(*free))]
    NoRoom { needed: u64, free: u64 },
    #[error("no room to copy the volumes: that needs {} inodes, and the engine's disk has {} free", HumanCount(*needed), HumanCount(*free))]
    NoInodes { needed: u64, free: u64 },
    #[error("cannot copy the volume {volume}: {}{}{}", fault.path, if fault.path.is_empty() { "" } else { ": " }, fault.cause)]
    Failed { volume: String, fault: Fault },
    /// It has what the container wrote to stderr.
    #[error("the container that copies the volumes ended before it was done{}{}", if .0.is_empty() { "" } else { ": " }, .0)]
    Ended(String),
    #[error("the container that copies the volumes stopped answering")]
    Silent,
    #[error("the container that copies the volumes gave an answer that dual did not expect")]
    OutOfTurn,
    #[error("copying the volumes took longer than their containers may stay paused")]
    Deadline,
}

impl Diagnostic for CopyError {
    fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Target(error) => return error.hint(),
            Self::NoRoom { .. }
            | Self::NoInodes { .. }
            | Self::Failed { fault: Fault { is_disk_full: true, .. }, .. } => {
                "free some room on the engine's disk (`docker system df` shows what takes it), or start with empty \
                 volumes: `dual reset --empty`"
            }
            Self::Deadline => {
                "stop the containers that use those volumes and try again, or start with empty volumes: `dual reset --empty`"
            }
            Self::Failed { .. } => "fix that and try again, or start with empty volumes: `dual reset --empty`",
            Self::NoVolume(_) | Self::Ended(_) | Self::Silent | Self::OutOfTurn => {
                "try again; `dual doctor` checks the engine"
            }
        };
        Some(hint.into())
    }
}
