//! A command as the container will see it, whichever transport carries it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::environment::{Environment, translate};
use super::transport::Transport;
use crate::common::model::invocation::{Invocation, inode};
use crate::common::model::record::{Kind, Record};
use crate::common::model::report::{Failure, NOT_FOUND, REFUSED, Result};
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
    /// The caller's ssh agent, where the container cannot reach its socket.
    pub agent: Option<PathBuf>,
    pub unshared: Vec<PathBuf>,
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
            agent: agent.map(Into::into),
            host_directory: host_directory.into(),
            unshared: super::unshared::directories(record, invocation),
            record: record.clone(),
        })
    }

    pub fn failure(&self, refusal: Refusal) -> Failure {
        let name = self.argv[0].display();
        match refusal {
            Refusal::NotFound => {
                let next = "add it to the image, or choose another in .dual.toml";
                Failure::new(format!("{name}: command not found in the container; {next}")).code(NOT_FOUND)
            }
            Refusal::NotRunnable(cause) => {
                Failure::new(format!("cannot run {cause}; check its mode and its #! line")).code(REFUSED)
            }
            Refusal::Directory => not_mounted(&self.host_directory, self.record.spec.kind == Kind::Attached),
            Refusal::Failed(cause) => Failure::new(format!("cannot start {name} in the container: {cause}"))
                .hint("`dual doctor` checks the container"),
        }
    }
}

fn not_mounted(directory: &Path, is_attached: bool) -> Failure {
    let next = match is_attached {
        true => "mount it there, as the `mounts` key cannot change an attached container",
        false => "add it to `mounts` in .dual.toml, or run `dual down` if it is listed",
    };
    Failure::new(format!("{} is not mounted in the container; {next}", directory.display()))
}

/// For a command that may have started. It is not tried again.
pub fn lost() -> Failure {
    Failure::new("the container or its supervisor went away while the command ran; the next command brings it back")
}
