//! Why the engine could not be found, or did not do what it was asked.

use std::io;
use std::path::PathBuf;

use crate::common::model::report::Diagnostic;
use crate::common::proto::is_in_container;
use crate::host::state::StateError;

pub type Result<T> = std::result::Result<T, EngineError>;

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error("no container engine answers at {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("no container engine answers at {address}: {cause}")]
    PermissionDenied { address: String, cause: String },
    #[error("cannot reach an engine at `{0}`")]
    BadAddress(String),
    #[error("the docker context `{0}` does not exist")]
    NoContext(String),
    #[error("cannot read {}: {cause}", path.display())]
    BadDockerConfig { path: PathBuf, cause: serde_json::Error },
    #[error("{0} needs the docker CLI, which is not on PATH")]
    NoCli(String),
    /// The engine answered with an error, or with something that dual cannot read. `status` is the HTTP status.
    #[error("cannot {action}: {cause}")]
    Refused { action: &'static str, status: u16, cause: String },
    #[error("cannot {action}: {cause}")]
    Io { action: &'static str, cause: io::Error },
    #[error(transparent)]
    State(#[from] StateError),
}

impl EngineError {
    pub fn io(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, cause }
    }

    /// The HTTP status, if the engine answered.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }
}

pub trait IfFound<T> {
    /// Turns the engine's "not found" into `None`. Every other failure stays an error.
    fn if_found(self) -> Result<Option<T>>;
}

impl<T> IfFound<T> for Result<T> {
    fn if_found(self) -> Result<Option<T>> {
        match self {
            Err(error) if error.status() == Some(404) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

/// The cause in an error of the container runtime, without the names of all the layers that passed it on.
pub fn without_wrapping(message: &str) -> String {
    let cause = message.rsplit("container process: ").next().unwrap_or(message).replace("OCI runtime ", "");
    cause.trim().trim_end_matches(": unknown").into()
}

impl Diagnostic for EngineError {
    fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Unreachable { .. } if is_in_container() => {
                "this shell is in a workspace's container; run that on the host"
            }
            Self::Unreachable { .. } => {
                "start Docker or Podman; to use another engine, select it with DOCKER_HOST or the docker context, and run `dual trust`"
            }
            Self::PermissionDenied { .. } => "get the right to use that socket, usually by joining the `docker` group",
            Self::BadAddress(_) => "set DOCKER_HOST or the docker context to a unix://, tcp:// or ssh:// address",
            Self::NoContext(_) => "`docker context ls` lists those that do",
            Self::BadDockerConfig { .. } => "fix that file",
            Self::NoCli(_) => "install it",
            Self::Refused { .. } | Self::Io { .. } => "`dual doctor` checks the engine and the workspace",
            Self::State(error) => return error.hint(),
        };
        Some(hint.into())
    }
}
