use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use crate::common::command::caller::CallerError;
use crate::common::model::invocation::DirectoryGone;
use crate::common::model::report::{Diagnostic, FAILED, Failure, NOT_FOUND, REFUSED};
use crate::common::proto::Fault;
use crate::host::config::template::MAX_VALUE;
use crate::host::state::StateError;
use crate::host::sync::report::Paths;
use crate::host::target::TargetError;
use crate::host::workspace::WorkspaceError;

pub type Result<T> = std::result::Result<T, RunError>;

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// None of the caller's input was touched.
    #[error("{}: command not found in the container; install the project's packages, or add it to the image in .dual.toml", .0.display())]
    NotInContainer(OsString),
    #[error("{}: command not found on the host; install it, or route it with `extra_commands` in .dual.toml", .0.display())]
    NotOnHost(OsString),
    #[error("{}: command not found on the host; the name is on PATH only as dual's shim, for workspaces that use it", .0.display())]
    OnlyAShim(OsString),
    #[error("cannot run {0}; check its mode and its #! line")]
    NotRunnable(String),
    #[error("cannot run {}: {cause}", program.display())]
    NotRunnableOnHost { program: PathBuf, cause: String },
    #[error("DOCKER_BIN names {}, which is not an executable file", .0.display())]
    BadDockerBin(OsString),
    #[error("`{name}` loops and never reaches a real program: dual -> {hops}")]
    Loop { name: String, hops: String },
    #[error("{} is not mounted in the container; add it to `mounts` in .dual.toml, or run `dual up --rebuild` if it is listed", .0.display())]
    NotMounted(PathBuf),
    #[error("{} is not mounted in the container; mount it there, because the `mounts` key cannot change an attached container", .0.display())]
    NotMountedInAttached(PathBuf),
    #[error("cannot start {} in the container: {cause}", name.display())]
    NotStarted { name: OsString, cause: String },
    /// The command may have started, so it is not tried again.
    #[error("the container or its supervisor went away while the command ran; the next command brings it back")]
    Lost,
    #[error("{0}; the command was ended")]
    Descriptor(Fault),
    #[error("the workspace's setup failed ({cause}): {command}")]
    Setup { command: String, cause: String },
    #[error("the virtualenv {} does not work in the container, because {cause}", root.display())]
    Virtualenv { root: PathBuf, cause: String, is_mounted: bool },
    #[error("the template of `{0}` in [env] comes to more than the limit of {limit} KiB", limit = MAX_VALUE >> 10)]
    LongTemplate(String),
    #[error("DUAL_TRANSPORT cannot be `{}`", .0.display())]
    UnknownTransport(OsString),
    #[error("the `{name}` transport does not work here: {why}")]
    TransportUnavailable { name: &'static str, why: String },
    /// Nothing has run.
    #[error("cannot reach the supervisor: {0}")]
    Unreachable(String),
    /// Nothing has run.
    #[error("cannot sync the workspace: {0}")]
    SyncEnded(String),
    #[error("the command has ended, but its last changes may not have reached the host: {0}")]
    SyncCut(String),
    #[error("cannot copy {0} to the container: {cause}", cause = .0.detail)]
    NotSent(Paths),
    #[error("cannot copy {0} back to the host: {cause}", cause = .0.detail)]
    NotFetched(Paths),
    #[error("cannot copy the index {} that GIT_INDEX_FILE names to the container: {cause}", path.display())]
    GitIndex { path: PathBuf, cause: io::Error },
    /// The guard has blocked a removal, or the sync has undone what a command did.
    #[error(transparent)]
    Refused(Failure),
    /// The workspace's `services` are not ready, so its own commands have not run.
    #[error(transparent)]
    Services(Failure),
    #[error("the workspace's broker does not answer: {0}")]
    NoBroker(io::Error),
    #[error("cannot open the workspace's ports and calls to the host: {0}")]
    Ports(String),
    #[error(
        "`host_ports = \"auto\"` does not work here, because the kernel or the engine refuses its seccomp filter: {0}"
    )]
    Unmonitored(String),
    #[error(
        "a language server cannot see its editor here, because the kernel or the engine refuses a seccomp filter: {0}"
    )]
    EditorUnseen(String),
    #[error(
        "`{name}` is a service of the workspace in which this command started, so it cannot be reached from the sibling {sibling}"
    )]
    ServiceRefused { name: String, sibling: PathBuf },
    #[error(
        "`{0}` was asked for from another checkout, and without the workspace's broker dual cannot tell whether that is a sibling"
    )]
    ServiceUndecided(String),
    /// The text says how the caller asks to leave its sandbox.
    #[error(
        "the workspace's container is not ready, and this command's sandbox forbids the writes that would start it"
    )]
    NotReadyInSandbox(String),
    #[error("the supervisor is of another version than this dual")]
    OtherVersion,
    #[error("{0} is not UTF-8, which the `plain` transport cannot carry")]
    NotUtf8(String),
    #[error("cannot {action}: {cause}")]
    Io { action: &'static str, cause: io::Error },
    #[error(transparent)]
    DirectoryGone(#[from] DirectoryGone),
    #[error(transparent)]
    Workspace(#[from] WorkspaceError),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error(transparent)]
    State(#[from] StateError),
}

impl RunError {
    pub fn io(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, cause }
    }
}

impl From<CallerError> for RunError {
    fn from(error: CallerError) -> Self {
        match error {
            CallerError::Lost => Self::Lost,
            CallerError::Descriptor(fault) => Self::Descriptor(fault),
            CallerError::Io { action, cause } => Self::Io { action, cause },
        }
    }
}

impl Diagnostic for RunError {
    fn hint(&self) -> Option<String> {
        let hint = match self {
            // These messages have the next step in them.
            Self::NotInContainer(_) | Self::NotOnHost(_) | Self::NotRunnable(_) | Self::Lost => return None,
            Self::NotMounted(_) | Self::NotMountedInAttached(_) => return None,
            Self::NotRunnableOnHost { .. } => "fix or reinstall it",
            Self::OnlyAShim(name) => {
                let name = name.display();
                return Some(format!(
                    "install it, or route it with `extra_commands` in .dual.toml; a script can test for it with `{name} --version`"
                ));
            }
            Self::BadDockerBin(_) => "fix it or unset it",
            Self::Loop { name, .. } => {
                return Some(format!("install a real `{name}`, or take those wrappers off PATH"));
            }
            Self::NotReadyInSandbox(way) => return Some(format!("ask to run `dual up` outside the sandbox{way}")),
            Self::SyncEnded(_) => "try again; `anonymous_volumes` keeps a large directory out of the sync",
            Self::SyncCut(_) => "the next command, or `dual up`, fetches them",
            Self::NotSent(_) => {
                "make room there, by deleting files on the host or with `dual down`; the next command tries again"
            }
            Self::NotFetched(_) => "it is kept in the container; fix the cause, and the next command fetches it",
            Self::GitIndex { .. } => "keep the index in the repository's git directory, which is synced",
            Self::Refused(failure) | Self::Services(failure) => return failure.hint.clone(),
            Self::NoBroker(_) => "end the `dual __broker` process that `ps` shows; the next command starts another",
            Self::NotStarted { .. } | Self::Ports(_) => "`dual doctor` checks the container",
            Self::Descriptor(Fault::Handle { .. }) => {
                "start the parent in the container too, or give this command a `host` rule"
            }
            Self::Descriptor(Fault::Raced { .. }) => "give each reader an input of its own",
            Self::Io { .. } | Self::Descriptor(Fault::Read { .. }) => {
                "check the command's redirections, and that the disk has room"
            }
            Self::Unmonitored(_) => "list the ports in .dual.toml instead, as in `host_ports = [5432]`",
            Self::EditorUnseen(_) => "if it ends after a few seconds, set `processes = \"host\"` in .dual.toml",
            Self::ServiceRefused { .. } => {
                "start a command in that checkout, or use a port that its stack publishes on localhost"
            }
            Self::ServiceUndecided(_) => "`dual up` starts the broker again",
            Self::Setup { .. } => "fix the cause; the next command runs `setup` again",
            Self::Virtualenv { is_mounted: false, .. } => "add it to `mounts` in .dual.toml, or `deactivate` it",
            Self::Virtualenv { .. } => {
                "remove it and make it again inside, as with `dual run python3 -m venv DIRECTORY`, or choose an image that has its Python"
            }
            Self::LongTemplate(_) => "shorten it, or the variables that it names",
            Self::UnknownTransport(_) => "use direct, stream or plain, or unset it",
            Self::TransportUnavailable { .. } => "unset DUAL_TRANSPORT",
            Self::Unreachable(_) => "`dual up --rebuild` starts afresh, and keeps the volumes",
            Self::OtherVersion => "install dual again, with the supervisor of the same release",
            Self::NotUtf8(_) => "`dual status` says why `plain` is in use",
            Self::DirectoryGone(error) => return error.hint(),
            Self::Workspace(error) => return error.hint(),
            Self::Target(error) => return error.hint(),
            Self::State(error) => return error.hint(),
        };
        Some(hint.into())
    }

    fn code(&self) -> i32 {
        match self {
            Self::NotInContainer(_) | Self::NotOnHost(_) | Self::OnlyAShim(_) | Self::BadDockerBin(_) => NOT_FOUND,
            Self::NotRunnable(_) | Self::NotRunnableOnHost { .. } => REFUSED,
            Self::Refused(failure) | Self::Services(failure) => failure.code,
            _ => FAILED,
        }
    }
}
