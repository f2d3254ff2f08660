//! Carries a plan out on a target. The caller holds the workspace's lock.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::observe::{is_busy, missing_mount, observe, refuse_exposure, why_outdated};
use super::plan::{Fit, Observed, SetupState, Step, plan};
use super::{WorkspaceError, engine, mounts};
use crate::common::model::backend::Files;
use crate::common::model::dev_container::DevContainer;
use crate::common::model::file_id::FileId;
use crate::common::model::invocation::Invocation;
use crate::common::model::mount::Purpose;
use crate::common::model::record::{Phase, Record};
use crate::common::model::remote::Layout;
use crate::common::model::report;
use crate::common::model::settings::Limits;
use crate::common::model::spec::{self, ContainerSpec};
use crate::common::proto::RUNTIME;
use crate::host::config::TrustedWorkspace;
use crate::host::state::copies;
use crate::host::state::workspace_dir::Once;
use crate::host::target::account::Account;
use crate::host::target::hosts::Hosts;
use crate::host::target::{Container, Image, State, Target, TargetError, running};

/// How long dual tries again while something else keeps changing the container.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(50);

/// A container's record, and its workspace with what the image's metadata adds to the settings.
pub struct Prepared {
    pub workspace: TrustedWorkspace,
    pub record: Record,
}

/// The part of getting ready that runs the workspace's commands.
pub trait Runner {
    type Error: From<WorkspaceError>;
    /// Runs on the host, before a container is made or started.
    fn initialize(&self) -> Result<(), Self::Error>;
    /// Opens the way for commands, and saves the record.
    fn connect(&self, container: &mut Prepared, was_started: bool) -> Result<(), Self::Error>;
    /// Runs once in each container.
    fn set_up(&self, container: &mut Prepared) -> Result<(), Self::Error>;
    /// Runs after each start of the container, and after its `setup`.
    fn start_up(&self, container: &Prepared) -> Result<(), Self::Error>;
    /// Runs before a container with a copy of the files is removed. It fails if the removal must not go on.
    fn fetch_last_changes(&self, old: &Container) -> Result<(), Self::Error>;
}

/// Brings the container to the state in which commands can run, from any other.
pub fn ensure<R: Runner>(
    target: &dyn Target,
    workspace: &TrustedWorkspace,
    invocation: &Invocation,
    rebuilds: bool,
    runner: &R,
) -> Result<Prepared, R::Error> {
    let mut deadline: Option<Instant> = None;
    loop {
        let old = target.observe().map_err(WorkspaceError::from)?;
        let observed = observe(target, old.as_ref(), workspace, invocation, rebuilds)?;
        let progress =
            Progress { target, workspace, invocation, rebuilds, observed, old, new: None, was_started: false };
        if let Some(prepared) = progress.apply(&plan(observed), runner)? {
            return Ok(prepared);
        }
        if Instant::now() > *deadline.get_or_insert(Instant::now() + SETTLE_TIMEOUT) {
            return Err(WorkspaceError::Unsettled.into());
        }
        std::thread::sleep(if observed.state == Some(State::Paused) { Duration::ZERO } else { PAUSE });
    }
}

/// The state of one pass through a plan.
struct Progress<'a> {
    target: &'a dyn Target,
    workspace: &'a TrustedWorkspace,
    invocation: &'a Invocation,
    rebuilds: bool,
    observed: Observed,
    old: Option<Container>,
    new: Option<NewContainer>,
    was_started: bool,
}

struct NewContainer {
    /// The workspace, with what the image's metadata adds to its settings.
    workspace: TrustedWorkspace,
    image: Image,
    spec: ContainerSpec,
    account: Account,
    kept: Vec<PathBuf>,
    /// The volumes whose directories were deleted on the host.
    deleted: Vec<String>,
    id: Option<String>,
}

/// Whether the plan still fits.
#[derive(PartialEq, Eq)]
enum Next {
    GoOn,
    LookAgain,
}

impl Progress<'_> {
    /// Returns `None` if the container must be observed again.
    fn apply<R: Runner>(mut self, steps: &[Step], runner: &R) -> Result<Option<Prepared>, R::Error> {
        let (dir, mut prepared): (_, Option<Prepared>) = (&self.workspace.dir, None);
        if steps.contains(&Step::Start) {
            runner.initialize()?;
        }
        log::debug!("seen {:?}, so the steps are {steps:?}", self.observed);
        let steps = match steps {
            [Step::Snapshot, rest @ ..] => self.snapshot_before(rest)?,
            steps => steps.to_vec(),
        };
        let is_set_up = !steps.contains(&Step::Setup);
        for step in steps {
            match (step, &mut prepared) {
                (Step::Connect, prepared) => match self.connect(is_set_up, runner) {
                    Ok(None) => return Ok(None),
                    Ok(connected) => *prepared = connected,
                    Err(error) => return Err(self.early_end().map_or(error, Into::into)),
                },
                (Step::Setup, Some(prepared)) => {
                    runner.set_up(prepared)?;
                    prepared.record.phase = phase_after_setup(prepared)?;
                    let record = &prepared.record;
                    let saved = dir.mark_set_up(&record.id, &record.spec.fingerprint).and_then(|()| dir.save(record));
                    saved.map_err(WorkspaceError::from)?;
                }
                (Step::Remove, _) => match self.remove(runner)? {
                    Next::LookAgain => return Ok(None),
                    Next::GoOn => {}
                },
                _ if self.change(step)? == Next::LookAgain => return Ok(None),
                _ => {}
            }
        }
        if let Some(prepared) = prepared.as_mut().filter(|prepared| prepared.record.phase == Phase::Starting) {
            runner.start_up(prepared)?;
            let record = &mut prepared.record;
            record.phase = Phase::Ready;
            dir.mark_run(Once::StartCommands, record).and_then(|()| dir.save(record)).map_err(WorkspaceError::from)?;
        }
        Ok(prepared)
    }

    /// Takes the snapshot, and returns the steps that follow. If the engine refuses, those make and set up a new container.
    /// containerd's store does so once the old container's image has been built again under its name.
    fn snapshot_before(&mut self, rest: &[Step]) -> super::Result<Vec<Step>> {
        let Some(old) = &self.old else { unreachable!("only a container that is there has a snapshot") };
        match self.target.snapshot(old) {
            Err(refused @ TargetError::Refused { .. }) => {
                report::note(format!("`setup` runs again in a new container, because the engine {refused}"));
                self.observed.setup = SetupState::Due;
                Ok(plan(self.observed))
            }
            image => {
                let origin = old.spec.snapshot_of.clone().unwrap_or_else(|| old.image_id.clone());
                self.new = Some(self.describe(image?, Some(origin))?);
                Ok(rest.to_vec())
            }
        }
    }

    fn change(&mut self, step: Step) -> super::Result<Next> {
        let (target, workspace, invocation) = (self.target, self.workspace, self.invocation);
        match (step, &self.old, &mut self.new) {
            (Step::FetchImage, ..) => {
                self.new = Some(
                    self.describe(Image { is_rebuilt: self.rebuilds, ..target.fetch_image(self.rebuilds)? }, None)?,
                )
            }
            (Step::PrepareMounts, _, Some(new)) => new.prepare_mounts(invocation)?,
            (Step::Create, _, Some(new)) => return new.create(target, invocation),
            (Step::Start, old, Some(new)) => {
                if new.start(target, invocation)? == Next::LookAgain {
                    return Ok(Next::LookAgain);
                }
                old.iter().for_each(|old| target.discard_image(old));
                self.was_started = true;
            }
            (Step::Start, Some(old), None) => {
                start(target, &old.id).map_err(|error| error.naming_mount(&old.spec))?;
                self.was_started = true;
            }
            // A worktree that is copying this workspace's volumes ends the pause itself.
            (Step::Unpause, ..) if copies::wait_for_pause(&workspace.home, &workspace.root)? => {}
            (Step::Unpause, Some(old), _) => target.unpause(&old.id)?,
            (Step::GoOnWithoutMounts, Some(old), _) => {
                refuse_exposure(&old.spec, workspace)?;
                if let Some(path) = missing_mount(&old.spec, workspace, invocation) {
                    let version = if path.is_dir() { "" } else { "the host's new version of " };
                    report::note(format!(
                        "the container lacks {version}{}, and gets it once nothing runs in it; `dual status` shows what does, `dual up --rebuild` ends it",
                        path.display()
                    ));
                }
            }
            (Step::RefuseOutdated, Some(old), _) => {
                return Err(WorkspaceError::Outdated(why_outdated(&old.spec, workspace)));
            }
            _ => unreachable!("{step:?} does not follow from the steps before it"),
        }
        Ok(Next::GoOn)
    }

    fn describe(&self, image: Image, snapshot_of: Option<String>) -> super::Result<NewContainer> {
        let metadata = if snapshot_of.is_some() { image.metadata.clone() } else { self.admit(&image.metadata)? };
        let workspace = self.workspace.with_metadata(&metadata, self.invocation).into_owned();
        // A container that was removed behind dual's back still has its record.
        let last = self.old.as_ref().map(|old| old.spec.clone()).or_else(|| Some(workspace.dir.record()?.spec));
        let wanted_shared_pids = workspace.settings.wants_shared_pids();
        let shares_pids = wanted_shared_pids && !image.files.is_synced();
        // A snapshot's account files have been changed already.
        let remote_user = match &last {
            Some(last) if snapshot_of.is_some() => last.remote_user.clone(),
            _ => self.target.remote_user(&image, &workspace.settings)?,
        };
        let spec = ContainerSpec {
            remote_user,
            wanted_shared_pids,
            process_tools: if shares_pids { image.process_tools.clone() } else { None },
            workspace: workspace.root.clone(),
            workspace_identity: FileId::of(&workspace.root),
            fingerprint: workspace.fingerprint.clone(),
            backend: image.backend.clone(),
            files: image.files.clone(),
            init: image.init.clone(),
            is_local: image.is_local,
            architecture: image.architecture.clone(),
            inherited_volumes: match &last {
                Some(last) => last.inherited_volumes.clone(),
                None => workspace.dir.inherited_volumes()?,
            },
            // If the engine keeps its data under /var/tmp, mounting that would put the container's own files inside
            // it, and each `docker cp` would then multiply the mounts.
            unshared: [PathBuf::from("/var/tmp")].into_iter().filter(|it| image.engine_data.starts_with(it)).collect(),
            snapshot_of,
            metadata,
            generation: spec::GENERATION,
            fixed_hosts: if image.has_fixed_hosts() { Some(Hosts::read_fixed()?.hash()) } else { None },
            ..ContainerSpec::default()
        };
        let deleted = last.as_ref().map(|last| mounts::deleted_volumes(last, &workspace, self.rebuilds)).transpose()?;
        let kept = last.map(|last| mounts::kept(&last, &workspace)).unwrap_or_default();
        let account = Account::of_caller(image.users, self.invocation);
        Ok(NewContainer { workspace, account, image, spec, kept, deleted: deleted.unwrap_or_default(), id: None })
    }

    /// Checks an image's metadata against what is trusted, and returns the part that is applied. It is shown here,
    /// because the image may not have been there at `dual trust`.
    fn admit(&self, label: &str) -> super::Result<String> {
        let read = self.workspace.read_metadata(label, self.invocation);
        let Some(metadata) = read.transpose().map_err(WorkspaceError::BadMetadata)? else { return Ok(String::new()) };
        self.workspace.admit(&metadata)?;
        let asked = metadata.summary();
        if !asked.is_empty() {
            report::note(format!("the image's metadata adds {}", asked.join("; ")));
        }
        Ok(metadata.label)
    }

    fn remove<R: Runner>(&self, runner: &R) -> Result<Next, R::Error> {
        let Some(old) = &self.old else { unreachable!("only a container that is there is removed") };
        if !self.is_free_to_remove(old)? {
            return Ok(Next::LookAgain);
        }
        if old.spec.files.is_synced() {
            runner.fetch_last_changes(old)?;
            self.workspace.dir.forget().map_err(WorkspaceError::from)?;
        }
        self.target.remove(old).map_err(WorkspaceError::from)?;
        Ok(Next::GoOn)
    }

    fn is_free_to_remove(&self, old: &Container) -> super::Result<bool> {
        // Without a record, new commands queue at the lock. A command may have started just before, so look again.
        let (dir, last) = (&self.workspace.dir, self.workspace.dir.record());
        dir.forget()?;
        let may_be_busy = old.state == State::Running && self.observed.fit != Fit::Discarded;
        let is_busy = may_be_busy && is_busy(self.target, old, self.workspace)?;
        // The sync's last round needs the record too.
        if is_busy || old.spec.files.is_synced() {
            last.iter().try_for_each(|last| dir.save(last))?;
        }
        Ok(!is_busy)
    }

    fn connect<R: Runner>(&mut self, is_set_up: bool, runner: &R) -> Result<Option<Prepared>, R::Error> {
        let Some(mut prepared) = self.place_supervisor(is_set_up)? else { return Ok(None) };
        runner.connect(&mut prepared, self.was_started)?;
        Ok(Some(prepared))
    }

    /// A container that ends just after its start makes any request fail, each with another message. This gives the cause.
    fn early_end(&self) -> Option<WorkspaceError> {
        let spec = self.new.as_ref().map(|new| &new.spec).or(self.old.as_ref().map(|old| &old.spec))?;
        let runs = || Ok(self.target.observe()?.is_some_and(|now| now.state == State::Running));
        let has_ended = self.was_started && running::stops_soon(runs).unwrap_or(false);
        has_ended.then(|| TargetError::stopped_at_once(spec).into())
    }

    fn place_supervisor(&mut self, is_set_up: bool) -> super::Result<Option<Prepared>> {
        let container = if self.was_started { self.target.observe()? } else { self.old.take() };
        let container =
            container.filter(|container| container.state == State::Running).ok_or(TargetError::StoppedAtOnce)?;
        let id = container.id.clone();
        let with_limits = self
            .set_limits(&container)
            .and_then(|limits| Ok(Record { limits: Some(limits), ..self.target.place_supervisor(container)? }));
        let mut record = match with_limits {
            Ok(record) => record,
            // For a moment after a container has died, the engine still says that it runs.
            Err(_) if !self.was_started && self.has_stopped(&id)? => return Ok(None),
            Err(error) => return Err(error),
        };
        record.is_bare = self.workspace.is_bare;
        let workspace = self.workspace.with_metadata(&record.spec.metadata, self.invocation).into_owned();
        if is_set_up && self.observed.setup == SetupState::Done {
            // A container that was made from a snapshot has what `setup` did, and needs a mark of its own.
            workspace.dir.mark_set_up(&record.id, &record.spec.fingerprint)?;
        }
        let mut prepared = Prepared { workspace, record };
        prepared.record.phase = if is_set_up { phase_after_setup(&prepared)? } else { Phase::SettingUp };
        Ok(Some(prepared))
    }

    /// Returns the limits that the running container has. Not every engine takes them before the start.
    fn set_limits(&self, container: &Container) -> super::Result<Limits> {
        let wanted = self.workspace.settings.limits;
        let has_them = |last: Record| {
            (last.id, last.started_at, last.limits)
                == (container.id.clone(), container.started_at.clone(), Some(wanted))
        };
        if self.workspace.dir.record().is_some_and(has_them) {
            return Ok(wanted);
        }
        Ok(self.target.set_limits(&container.id, !self.was_started)?)
    }

    fn has_stopped(&self, id: &str) -> super::Result<bool> {
        Ok(self.target.observe()?.is_none_or(|now| now.id != id || now.state != State::Running))
    }
}

fn start(target: &dyn Target, id: &str) -> Result<(), TargetError> {
    target.set_limits(id, false)?;
    target.start(id)
}

/// The phase of a container whose `setup` has run.
fn phase_after_setup(Prepared { workspace, record }: &Prepared) -> super::Result<Phase> {
    let is_starting = workspace.settings.dev_container.as_ref().is_some_and(DevContainer::runs_at_start)
        && record.spec.fingerprint == workspace.fingerprint
        && !workspace.dir.has_run(Once::StartCommands, record)?;
    Ok(if is_starting { Phase::Starting } else { Phase::Ready })
}

impl NewContainer {
    fn prepare_mounts(&mut self, invocation: &Invocation) -> super::Result<()> {
        mounts::prepare(&mut self.spec, &self.workspace, invocation, &self.account, &self.kept, &self.image.volumes)
    }

    fn create(&mut self, target: &dyn Target, invocation: &Invocation) -> super::Result<Next> {
        self.deleted.iter().try_for_each(|volume| target.remove_volume(volume))?;
        loop {
            let created = target.create(&self.image, &self.spec, &self.account, &self.workspace.settings);
            match created.map_err(|error| error.naming_mount(&self.spec)) {
                Ok(id) => break self.id = Some(id),
                Err(TargetError::NameTaken) => return Ok(Next::LookAgain),
                Err(error) => self.work_around(error, invocation)?,
            }
        }
        Ok(Next::GoOn)
    }

    fn start(&mut self, target: &dyn Target, invocation: &Invocation) -> super::Result<Next> {
        while let Err(error) = start(target, self.id.as_deref().unwrap_or_default()) {
            self.work_around(error.naming_mount(&self.spec), invocation)?;
            target.observe()?.iter().try_for_each(|refused| target.remove(refused))?;
            if self.create(target, invocation)? == Next::LookAgain {
                return Ok(Next::LookAgain);
            }
        }
        Ok(Next::GoOn)
    }

    /// Changes the spec so that it does without what the engine cannot mount. Any other error is returned.
    fn work_around(&mut self, error: TargetError, invocation: &Invocation) -> super::Result<()> {
        let is_optional =
            |path: &PathBuf| self.spec.mount_at(path).is_some_and(|mount| mount.purpose != Purpose::Required);
        match error {
            TargetError::MountRefused { target, .. }
                if is_optional(&target) && !self.spec.unshared.contains(&target) =>
            {
                self.spec.unshared.push(target);
                self.prepare_mounts(invocation)
            }
            TargetError::MountRefused { target, .. } if self.needs_sync_for(&target) => self.turn_to_sync(invocation),
            TargetError::OtherFiles if !self.spec.files.is_synced() => self.turn_to_sync(invocation),
            error => Err(error.into()),
        }
    }

    /// Whether the refused mount is one that every command needs. A service's mounts are compose's to make.
    fn needs_sync_for(&self, target: &Path) -> bool {
        let workspace = &self.workspace;
        let mut own = workspace.implied_mounts.iter().chain([&workspace.root]);
        let is_duals = target.starts_with(RUNTIME) || workspace.home.root.starts_with(target);
        let is_own = is_duals || own.any(|path| path == target);
        is_own && !self.spec.files.is_synced() && self.spec.backend.service().is_none()
    }

    fn turn_to_sync(&mut self, invocation: &Invocation) -> super::Result<()> {
        if !self.workspace.is_bare && !engine::is_chosen(&self.workspace.home, &self.workspace.identity, invocation)? {
            return Err(WorkspaceError::EngineNotChosen(engine::selected(invocation)?.address));
        }
        (self.spec.files, self.spec.is_local) = (Files::Synced(Layout::default()), false);
        self.spec.process_tools = None;
        self.spec.unshared.clear();
        self.spec.repeated_mounts.clear();
        self.prepare_mounts(invocation)?;
        report::note("the engine does not see this machine's files, so it gets a copy of the workspace, kept in step");
        Ok(())
    }
}
