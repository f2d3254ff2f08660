//! A command as the container will see it, whichever transport carries it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::environment::{Environment, translate};
use super::transport::Transport;
use super::{Result, RunError};
use crate::common::model::invocation::{Invocation, inode};
use crate::common::model::record::{Kind, Record};
use crate::common::proto::Refusal;
use crate::host::config::TrustedWorkspace;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Streams {
    /// All of the caller's descriptors, and its terminal.
    Callers,
    /// No input, and both outputs to stderr: for `setup`, which the caller did not ask for.
    ToStderr,
}

pub struct Job {
    pub argv: Vec<OsString>,
    pub environment: Environment,
    pub directory: PathBuf,
    pub directory_inode: Option<(u64, u64)>,
    pub streams: Streams,
    pub umask: u16,
    /// Where shims share a terminal's modes.
    pub terminals: PathBuf,
    /// The caller's ssh agent, where the container cannot reach its socket.
    pub agent: Option<PathBuf>,
    pub unshared: Vec<PathBuf>,
    /// As in `Command`.
    pub monitor: Option<String>,
    pub record: Record,
    host_directory: PathBuf,
}

impl Job {
    pub fn new(
        workspace: &TrustedWorkspace,
        record: &Record,
        invocation: &Invocation,
        transport: Transport,
        streams: Streams,
    ) -> Result<Self> {
        let spec = &record.spec;
        let is_attached = spec.kind == Kind::Attached;
        let host_directory = invocation.working_directory()?;
        let directory = spec.inside(host_directory).ok_or_else(|| not_mounted(host_directory, is_attached))?;
        let mut environment = Environment::of(workspace, record, invocation)?;
        if invocation.path_variable("PWD").is_some_and(|logical| is_attached || spec.inside(logical).is_none()) {
            environment.set("PWD", &directory);
        }
        let is_reachable = |socket: &&Path| {
            spec.is_local && transport != Transport::Stream && spec.shares(socket) && !socket.is_symlink()
        };
        let agent = invocation.path_variable("SSH_AUTH_SOCK").filter(|socket| !is_reachable(socket) && socket.exists());
        if agent.is_some() {
            environment.remove("SSH_AUTH_SOCK");
        }
        Ok(Self {
            argv: invocation.argv.iter().map(|word| translate(word, spec)).collect(),
            environment,
            directory_inode: inode(host_directory)
                .filter(|_| transport == Transport::Direct && spec.shares(host_directory)),
            directory,
            streams,
            umask: invocation.umask,
            terminals: workspace.home.terminals(),
            agent: agent.map(Into::into),
            host_directory: host_directory.into(),
            unshared: super::unshared::directories(record, invocation),
            // `setup` may need `sudo`, which does not work under the filter.
            monitor: (record.monitors_calls() && streams == Streams::Callers).then(|| workspace.dir.id.clone()),
            record: record.clone(),
        })
    }

    pub fn error(&self, refusal: Refusal) -> RunError {
        let name = self.argv[0].clone();
        match refusal {
            Refusal::NotFound => RunError::NotInContainer(name),
            Refusal::NotRunnable(cause) => RunError::NotRunnable(cause),
            Refusal::Directory => not_mounted(&self.host_directory, self.record.spec.kind == Kind::Attached),
            Refusal::Failed(cause) => RunError::NotStarted { name, cause },
        }
    }
}

fn not_mounted(directory: &Path, is_attached: bool) -> RunError {
    if is_attached { RunError::NotMountedInAttached(directory.into()) } else { RunError::NotMounted(directory.into()) }
}
