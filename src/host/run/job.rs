//! A command as the container will see it, whichever transport carries it.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::environment::{self, translate};
use super::transport::Transport;
use super::virtualenv::Virtualenv;
use super::{Result, RunError, git_index, image, outside, siblings_virtualenv};
use crate::common::command::caller::{RemoteCommand, Streams};
use crate::common::model::backend::{Backend, Files};
use crate::common::model::invocation::{Invocation, inode};
use crate::common::model::logs::OrLog;
use crate::common::model::record::Record;
use crate::common::model::report::{self, Failure};
use crate::common::proto::adjustments::Adjustments;
use crate::common::proto::calls::LOGICAL_DIRECTORY;
use crate::common::proto::{Finding, LimitReached, Outcome, Refusal};
use crate::common::sys::processes;
use crate::host::config::TrustedWorkspace;
use crate::host::policy::which::NO_DIRECTORY;
use crate::host::state::lock::BRIEF_WAIT;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::TargetError;

const NOT_MOUNTED: &str = "it is not mounted";

pub struct Job {
    pub request: RemoteCommand,
    pub record: Record,
    pub dir: WorkspaceDir,
    host_directory: PathBuf,
    copies: Vec<outside::Copied>,
    virtualenv: Option<Virtualenv>,
    /// The fault of the virtualenv, for the error message if the command does not start.
    virtualenv_fault: RefCell<Option<String>>,
    /// What the command wrote in directories that are not the host's. The supervisor reports it at the command's end.
    unshared_writes: Cell<Option<Vec<PathBuf>>>,
    /// What the user has been told, so that a server that restarts on each save is mentioned once.
    reported: RefCell<Vec<Finding>>,
}

impl Job {
    pub fn new(
        workspace: &TrustedWorkspace,
        record: &Record,
        invocation: &Invocation,
        transport: Transport,
        streams: Streams,
    ) -> Result<Self> {
        let replaced = siblings_virtualenv::replace(workspace, invocation, streams)?;
        let invocation = replaced.as_ref().unwrap_or(invocation);
        let spec = &record.spec;
        let is_attached = spec.backend == Backend::Attached;
        let host_directory = invocation.working_directory()?;
        let directory = match spec.inside(host_directory) {
            Some(directory) => directory,
            None if host_directory == Path::new(NO_DIRECTORY) => NO_DIRECTORY.into(),
            None => return Err(not_mounted(host_directory, is_attached)),
        };
        let mut environment = environment::of(workspace, record, invocation)?;
        environment.remove(LOGICAL_DIRECTORY);
        if invocation.path_variable("PWD").is_some_and(|logical| is_attached || spec.inside(logical).is_none()) {
            environment.set("PWD", &directory);
            if let Some(logical) = invocation.logical_directory() {
                environment.set(LOGICAL_DIRECTORY, logical);
            }
        }
        let git_index = match &spec.files {
            Files::Synced(layout) => git_index::carry(&mut environment, layout, host_directory)?,
            Files::Mounted => None,
        };
        // Only the supervisor can write the copy of the index.
        if git_index.is_some() && transport == Transport::Plain {
            let why = "it cannot carry the index that GIT_INDEX_FILE names".into();
            return Err(RunError::TransportUnavailable { name: transport.name(), why });
        }
        let carried = outside::Context { workspace, record, invocation, transport }.carry(&mut environment);
        let mut argv: Vec<OsString> = invocation.argv.iter().map(|word| translate(word, spec)).collect();
        // The virtualenv is not checked for `setup`, which may be about to make it anew.
        let virtualenv = if streams == Streams::Callers { Virtualenv::find(workspace, spec, invocation) } else { None };
        let mut missing_program = None;
        match virtualenv.as_ref().map(|it| (it, &it.inside, it.has(invocation))) {
            Some((it, None, true)) => return Err(it.error(NOT_MOUNTED)),
            Some((it, None, false)) => report::warn(it.error(NOT_MOUNTED)),
            // There is no supervisor to check the virtualenv, so the full path keeps PATH from giving another program.
            Some((_, Some(inside), true)) if transport == Transport::Plain => {
                argv[0] = inside.join("bin").join(invocation.name()).into();
                missing_program = Some("its interpreter is not there".into());
            }
            _ => {}
        }
        let visible_pids = super::editors::of(&invocation.argv);
        let adjustments = Adjustments {
            pid_namespace: if spec.is_local && !visible_pids.is_empty() { processes::pid_namespace() } else { None },
            replacements: carried.replacements,
            git_index,
            virtualenv: virtualenv.as_ref().and_then(|it| Some(it.inside.as_ref()?.to_str()?.into())),
            ..image::adjustments(workspace, record, invocation, &environment)
        };
        let is_same_directory = transport == Transport::Direct && spec.shares(host_directory);
        let request = RemoteCommand {
            argv,
            adjustments,
            environment,
            directory_inode: if is_same_directory { inode(host_directory) } else { None },
            directory,
            streams,
            umask: invocation.umask,
            terminals: workspace.home.terminals(),
            is_nested: false,
            sockets: carried.sockets,
            passes_descriptors: transport == Transport::Direct,
            unshared: super::unshared::directories(record, invocation),
            // `setup` may need `sudo`, which does not work under the filter.
            monitor: (record.monitors_calls() && streams == Streams::Callers).then(|| workspace.dir.id.clone()),
            visible_pids,
        };
        Ok(Self {
            request,
            record: record.clone(),
            dir: workspace.dir.clone(),
            host_directory: host_directory.into(),
            copies: carried.copies,
            virtualenv,
            virtualenv_fault: RefCell::new(missing_program),
            unshared_writes: Cell::default(),
            reported: RefCell::default(),
        })
    }

    /// Tells the user what the supervisor saw.
    pub fn report(&self, finding: Finding) {
        if self.reported.borrow().contains(&finding) {
            return;
        }
        self.reported.borrow_mut().push(finding.clone());
        match finding {
            // They are checked later, so that a warning comes after the last of the command's output.
            Finding::UnsharedWrites(paths) => {
                self.unshared_writes.set(Some(paths.into_iter().map(|path| OsString::from_vec(path).into()).collect()));
            }
            Finding::NoInterpreter { cause, is_needed: true } => drop(self.virtualenv_fault.replace(Some(cause))),
            Finding::NoInterpreter { cause, is_needed: false } => {
                if let Some(virtualenv) = &self.virtualenv {
                    report::warn(virtualenv.error(cause));
                }
            }
            Finding::PortTaken(notice) => super::notice::say(&notice),
            Finding::ServiceRefused { name, sibling } => {
                Failure::from(RunError::ServiceRefused { name, sibling }).print()
            }
            Finding::ServiceUndecided(name) => Failure::from(RunError::ServiceUndecided(name)).print(),
            Finding::Unmonitored(cause) if self.request.monitor.is_none() => {
                report::warn(RunError::EditorUnseen(cause))
            }
            Finding::Unmonitored(cause) => report::warn(RunError::Unmonitored(cause)),
            Finding::Limit(limit) => self.report_limit(limit),
        }
    }

    fn report_limit(&self, limit: LimitReached) {
        let mut notice = Failure::from(limit);
        if let LimitReached::Memory { limit: Some(_), in_files } = limit {
            if self.record.spec.backend == Backend::Attached {
                notice = notice.hint("raise that limit where the container is made");
            }
            if self.record.limits.is_some_and(|limits| limits.with_room_beside(in_files) != limits) {
                self.have_limits_set_again().or_log("note that files fill the container's memory");
            }
        }
        super::notice::say_on_stderr(&notice);
    }

    /// The next command then makes room for itself, so that it can delete the files that fill the memory.
    fn have_limits_set_again(&self) -> Result<()> {
        let _lock = self.dir.lock(BRIEF_WAIT)?;
        Ok(self.dir.record().map_or(Ok(()), |record| self.dir.save(&Record { limits: None, ..record }))?)
    }

    /// What the command wrote that did not reach the host. Only the first call returns it.
    fn take_lost_write(&self) -> Option<Failure> {
        let checked = super::unshared::check(&self.unshared_writes.take()?, &self.record, &self.request);
        checked.and_then(|()| self.copies.iter().try_for_each(outside::Copied::check)).err()
    }

    /// Makes a lost write only a warning. This is for a command that is meant to write in the container, such as `dual
    /// run --root`.
    pub fn only_warn_of_lost_write(&self) {
        if let Some(lost) = self.take_lost_write() {
            report::warn(lost);
        }
    }

    /// A command does not succeed if something that it wrote never reached the host.
    pub fn outcome(&self, ended: std::result::Result<Outcome, Refusal>) -> Result<Outcome> {
        match (ended.map_err(|refusal| self.error(refusal))?, self.take_lost_write()) {
            // `setup` is exempt, because it is meant to write in the container.
            (Outcome::Code(0), Some(lost)) if self.request.streams == Streams::Callers => Err(RunError::Refused(lost)),
            (outcome, lost) => {
                if let Some(lost) = lost {
                    report::warn(lost);
                }
                Ok(outcome)
            }
        }
    }

    fn error(&self, refusal: Refusal) -> RunError {
        let name = self.request.argv[0].clone();
        if refusal != Refusal::Directory
            && let Some(virtualenv) = &self.virtualenv
            && let Some(cause) = self.virtualenv_fault.take()
        {
            return virtualenv.error(cause);
        }
        match refusal {
            Refusal::NotFound => RunError::NotInContainer(name),
            Refusal::NotRunnable(cause) => RunError::NotRunnable(cause),
            Refusal::Directory => not_mounted(&self.host_directory, self.record.spec.backend == Backend::Attached),
            Refusal::Failed(cause) => RunError::NotStarted { name, cause },
            Refusal::ProcessLimit(limit) => TargetError::from(LimitReached::Processes(limit)).into(),
        }
    }
}

fn not_mounted(directory: &Path, is_attached: bool) -> RunError {
    if is_attached { RunError::NotMountedInAttached(directory.into()) } else { RunError::NotMounted(directory.into()) }
}
