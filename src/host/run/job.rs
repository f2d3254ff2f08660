//! A command as the container will see it, whichever transport carries it.

use std::path::{Path, PathBuf};

use super::environment::{self, translate};
use super::transport::Transport;
use super::{Result, RunError};
use crate::common::command::caller::{Event, Request, Streams};
use crate::common::model::invocation::{Invocation, inode};
use crate::common::model::record::{Kind, Record};
use crate::common::model::report;
use crate::common::proto::Refusal;
use crate::host::config::TrustedWorkspace;

pub struct Job {
    pub request: Request,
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
        let mut environment = environment::of(workspace, record, invocation)?;
        if invocation.path_variable("PWD").is_some_and(|logical| is_attached || spec.inside(logical).is_none()) {
            environment.set("PWD", &directory);
        }
        let is_reachable = |socket: &&Path| {
            spec.is_local && transport != Transport::Stream && spec.shares(socket) && !socket.is_symlink()
        };
        let agent = invocation.path_variable("SSH_AUTH_SOCK").filter(|socket| !is_reachable(socket) && socket.exists());
        let stand_in = format!("/dev/shm/.dual-sockets-{}/agent", std::process::id());
        match agent {
            Some(_) if transport == Transport::Plain => environment.remove("SSH_AUTH_SOCK"),
            Some(_) => environment.set("SSH_AUTH_SOCK", &stand_in),
            None => {}
        }
        let request = Request {
            argv: invocation.argv.iter().map(|word| translate(word, spec)).collect(),
            environment,
            directory_inode: inode(host_directory)
                .filter(|_| transport == Transport::Direct && spec.shares(host_directory)),
            directory,
            streams,
            umask: invocation.umask,
            terminals: workspace.home.terminals(),
            adjustments: Default::default(),
            sockets: agent.map(|agent| (agent.into(), stand_in)).into_iter().collect(),
            passes_descriptors: transport == Transport::Direct,
            unshared: super::unshared::directories(record, invocation),
            // `setup` may need `sudo`, which does not work under the filter.
            monitor: (record.monitors_calls() && streams == Streams::Callers).then(|| workspace.dir.id.clone()),
            editors: match workspace.settings.shares_processes && spec.is_local && !is_attached {
                true => Vec::new(),
                false => super::editors::of(&invocation.argv),
            },
        };
        Ok(Self { request, record: record.clone(), host_directory: host_directory.into() })
    }

    /// Tells the user what the supervisor saw.
    pub fn report(&self, event: Event) {
        match event {
            Event::Wrote(paths) => super::unshared::warn(&paths, &self.record),
            Event::NoInterpreter { .. } => {}
            Event::Elsewhere(notice) => super::notice::say(&notice),
            Event::Unmonitored(cause) if self.request.monitor.is_none() => report::warn(RunError::EditorUnseen(cause)),
            Event::Unmonitored(cause) => report::warn(RunError::Unmonitored(cause)),
        }
    }

    pub fn error(&self, refusal: Refusal) -> RunError {
        let name = self.request.argv[0].clone();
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
