use std::io;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;

use super::kube::KubeError;
use crate::common::model::mount::Source;
use crate::common::model::report::Diagnostic;
use crate::common::model::spec::ContainerSpec;
use crate::common::proto::LimitReached;
use crate::host::engine::EngineError;
use crate::host::state::StateError;

pub type Result<T> = std::result::Result<T, TargetError>;

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error(transparent)]
    Engine(EngineError),
    /// The engine refused a request, or dual did.
    #[error("cannot {action}: {cause}")]
    Refused { action: &'static str, cause: String },
    #[error("cannot pull the image {image}: {cause}")]
    Pull { image: String, cause: String },
    #[error("the image {image} is for {found}, not {wanted}{more}")]
    WrongPlatform { image: String, found: String, wanted: String, more: String },
    #[error("building {} failed", .0.display())]
    Build(PathBuf),
    #[error("devcontainer.json has `features`, which need the devcontainer CLI, and that is not on PATH")]
    NoDevcontainerCli,
    #[error("the devcontainer CLI could not build the features: {0}")]
    Features(String),
    #[error("devcontainer.json has `dockerComposeFile`, and neither `docker compose` nor `docker-compose` works here")]
    NoCompose,
    #[error("compose did not {action}{}{said}", if said.is_empty() { "" } else { ": " })]
    Compose { action: String, said: String },
    #[error("the service `{0}` stopped as soon as it was started")]
    ServiceEnded(String),
    #[error("an editor made the container {0} for this service, and compose would replace it")]
    EditorsContainer(String),
    #[error(
        "starting the dev container would replace the container {0}, and lose what is in it outside its named volumes"
    )]
    WouldReplace(String),
    #[error("the mount at {} has `volume-subpath`, which Docker {version} does not know", target.display())]
    NoSubpath { target: PathBuf, version: String },
    #[error("the `host` image needs an engine that runs on this Linux machine")]
    HostImageElsewhere,
    /// The engine does not have the mount's source. An engine in a virtual machine may see little more than HOME.
    #[error("cannot make the container: {cause}")]
    MountRefused { target: PathBuf, cause: String },
    #[error("the engine's machine has other files at the workspace's path")]
    OtherFiles,
    #[error("files cannot be synced without a supervisor: {0}")]
    NoSupervisor(String),
    #[error(transparent)]
    Kubernetes(#[from] KubeError),
    /// An interrupted command asked for that container, and the engine went on making it.
    #[error("the engine is still making another container with the workspace's name")]
    NameTaken,
    #[error("a container that dual did not make has the name {0}")]
    Foreign(String),
    #[error("the container `{0}` is not running")]
    AttachedNotRunning(String),
    #[error("there is no container `{name}` at {address}")]
    AttachedAbsent { name: String, address: String },
    #[error("the container stopped as soon as it was started")]
    StoppedAtOnce,
    #[error("`{0}` cannot apply, because the engine has no control group for it, and would not enforce it")]
    CannotLimit(&'static str),
    #[error("`memory` cannot go down to {}, because the container uses {}", HumanBytes(*limit), HumanBytes(*used))]
    MemoryInUse { limit: u64, used: u64 },
    #[error(transparent)]
    Limit(#[from] LimitReached),
    #[error("the container cannot start another process")]
    NoSession,
    #[error("cannot {action}: {cause}")]
    Io { action: &'static str, cause: io::Error },
    #[error(transparent)]
    State(#[from] StateError),
}

impl TargetError {
    /// For a compose service the error names the service, because its own command is the likely cause.
    pub fn stopped_at_once(spec: &ContainerSpec) -> Self {
        spec.backend.service().map(String::from).map_or(Self::StoppedAtOnce, Self::ServiceEnded)
    }

    /// Turns a refusal that is about one of the container's mounts into `MountRefused`. An engine names the mount's source
    /// at the end of its message. Docker Desktop names it inside a sentence, and may do so only when the container starts.
    pub fn naming_mount(self, spec: &ContainerSpec) -> Self {
        let (Self::Refused { cause, .. } | Self::Compose { said: cause, .. }) = &self else { return self };
        let is_denied = cause.to_lowercase().contains("mounts denied");
        let is_named = |source: &str| {
            let ends_there = |(at, _): (usize, &str)| cause[at + source.len()..].starts_with([' ', '\r', '\n', ':']);
            cause.ends_with(source) || is_denied && cause.match_indices(source).any(ends_there)
        };
        let named = spec.mounts.iter().filter_map(|mount| match &mount.source {
            Source::Host(source) | Source::Engine(source) if is_named(&source.to_string_lossy()) => {
                Some((source.as_os_str().len(), mount.target.as_os_str().len(), &mount.target))
            }
            _ => None,
        });
        match named.max() {
            Some((.., target)) => Self::MountRefused { target: target.clone(), cause: cause.clone() },
            None => self,
        }
    }

    /// The supervisor cannot fork. `process_limit` is the container's limit on processes, if that is the cause.
    pub fn no_session(process_limit: Option<u64>) -> Self {
        process_limit.map_or(Self::NoSession, |limit| LimitReached::Processes(limit).into())
    }

    pub fn io(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, cause }
    }

    pub fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| StateError::Read { path: path.into(), cause }.into()
    }
}

impl From<EngineError> for TargetError {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::Refused { action, cause, .. } => Self::Refused { action, cause },
            other => Self::Engine(other),
        }
    }
}

impl Diagnostic for TargetError {
    fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Engine(error) => return error.hint(),
            Self::Refused { .. } | Self::Io { .. } => "`dual doctor` checks the engine and the workspace",
            Self::Pull { .. } => "check `image` in .dual.toml, the network, and `docker login` if the image is private",
            Self::WrongPlatform { .. } => {
                "name an image that has that platform, or change `platform` in .dual.toml or DOCKER_DEFAULT_PLATFORM"
            }
            Self::Build(_) => "fix it, then run `dual trust`; the next command builds again",
            Self::NoDevcontainerCli => {
                "install it on the host: `cd / && npm install -g @devcontainers/cli`, or `brew install devcontainer`"
            }
            Self::Features(_) | Self::Compose { .. } => {
                "its output is above; fix the cause, and run `dual trust` if that changes a file"
            }
            Self::NoCompose => "install Docker Compose",
            Self::ServiceEnded(_) => {
                "give it `command: sleep infinity`, or set `\"overrideCommand\": true` in devcontainer.json"
            }
            Self::WouldReplace(_) => "save what you need from it, then run `dual up --rebuild`",
            Self::EditorsContainer(_) => {
                "to use it, put its name in `container` in place of `devcontainer`; else remove it"
            }
            Self::NoSubpath { .. } => "upgrade to Docker 26 or later, or take that field out",
            Self::HostImageElsewhere => "run `dual init` to pick an image, or set `image` in .dual.toml",
            Self::MountRefused { .. } | Self::OtherFiles => {
                "share that directory with the engine's machine, or attach to a container there with `container`"
            }
            Self::NameTaken => "try again in a moment",
            Self::Foreign(_) => "rename it",
            Self::AttachedNotRunning(_) => "start it; dual only attaches to it",
            Self::AttachedAbsent { .. } => "start it, or fix `container` in .dual.toml; `docker ps` lists the names",
            Self::StoppedAtOnce => "`dual status` gives its name, and `docker logs` with that name the cause",
            Self::NoSupervisor(_) => "run `dual setup`, which says how to get one",
            Self::CannotLimit(_) => {
                "remove that key, or give the engine that control group; a rootless one needs version 2 and systemd"
            }
            Self::MemoryInUse { .. } => {
                "raise it, or end what `dual status` lists; `dual up --rebuild` ends it all and keeps the volumes"
            }
            Self::NoSession => {
                "the engine's machine is out of memory or processes; `dual status --all` shows what runs"
            }
            Self::Limit(limit) => return limit.hint(),
            Self::Kubernetes(error) => return error.hint(),
            Self::State(error) => return error.hint(),
        };
        Some(hint.into())
    }
}
