use std::io;

use crate::common::model::report::{Diagnostic, FAILED, Failure};
use crate::host::compose::config::ConfigError;
use crate::host::engine::EngineError;
use crate::host::run::RunError;
use crate::host::state::StateError;

pub type Result<T> = std::result::Result<T, DockerError>;

#[derive(Debug, thiserror::Error)]
pub enum DockerError {
    #[error(transparent)]
    Compose(ConfigError),
    #[error("a compose file from a pipe is larger than the limit of 16 MiB")]
    TooLarge,
    /// Going on could harm or hide data. The failure names the cause and the next step.
    #[error("{0}")]
    Refused(Failure),
    /// The workspace has nothing of the name that was asked for.
    #[error("{0}")]
    Absent(Failure),
    #[error("cannot {action}: {cause}")]
    Io { action: &'static str, cause: io::Error },
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    State(#[from] StateError),
}

impl DockerError {
    /// Shows compose's own reason, to which the error's hint refers.
    pub fn after_showing(error: ConfigError) -> Self {
        error.show_reason();
        Self::Compose(error)
    }

    pub fn io(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, cause }
    }
}

impl Diagnostic for DockerError {
    fn hint(&self) -> Option<String> {
        match self {
            Self::Compose(ConfigError::Rejected { .. }) => {
                Some("fix what it names above; `docker compose config` checks the files".into())
            }
            Self::Compose(ConfigError::NotRunnable(_)) => {
                Some("check that `dual host docker compose version` works".into())
            }
            Self::Compose(ConfigError::Unreadable(_)) => {
                Some("use a current docker compose, or set `docker = \"shared\"`".into())
            }
            Self::TooLarge => Some("write it to a file, and name that with -f".into()),
            Self::Refused(failure) | Self::Absent(failure) => failure.hint.clone(),
            Self::Io { .. } => Some("check that /tmp can be written, and that the disk has room".into()),
            Self::Run(error) => error.hint(),
            Self::Engine(error) => error.hint(),
            Self::State(error) => error.hint(),
        }
    }

    fn code(&self) -> i32 {
        match self {
            Self::Compose(ConfigError::Rejected { code, .. }) => *code,
            Self::Refused(failure) => failure.code,
            Self::Run(error) => error.code(),
            _ => FAILED,
        }
    }
}
