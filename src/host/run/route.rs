//! Runs a command in its workspace's container, getting that ready first if need be.

use std::time::{Duration, Instant};

use super::prepare::prepare;
use super::services::Services;
use super::session::{Opened, open};
use super::transport::{self, HELLO_TIMEOUT, Transport};
use super::{Result, RunError, broker, publisher};
use crate::common::command::caller::Streams;
use crate::common::model::dev_container::DevContainer;
use crate::common::model::grants::Docker;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::model::report::Failure;
use crate::common::model::settings::Limits;
use crate::common::proto::{LimitReached, Outcome};
use crate::common::sys::signals::{LinuxSignal, Override};
use crate::host::agents::sandbox::way_out;
use crate::host::config::TrustedWorkspace;
use crate::host::daemon::Presence;
use crate::host::state::workspace_dir::LOCK_TIMEOUT;
use crate::host::target::{TargetError, running, site_for};
use crate::host::workspace::{self, Prepared};

/// A supervisor that is silent for longer may be paused, so the engine is asked.
const WARM_HELLO_TIMEOUT: Duration = Duration::from_millis(500);
/// The same over a network, where files may be ahead of the greeting on the link.
const REMOTE_HELLO_TIMEOUT: Duration = Duration::from_secs(5);
/// The end of a command that takes longer counts as a use of the workspace too.
const LONG_COMMAND: Duration = Duration::from_secs(60);

pub fn run(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<Outcome> {
    Transport::forced(invocation)?;
    invocation.working_directory()?;
    let invocation = &on_own_engine(workspace, invocation)?;
    workspace.dir.note_use();
    let (site, started) = (site_for(&workspace.settings), Instant::now());
    let ended = match open_when_ready(workspace, invocation) {
        Err(_) if workspace.home.forbids_writing() => return Err(RunError::NotReadyInSandbox(way_out(invocation))),
        opened => opened?.run(invocation),
    };
    if started.elapsed() > LONG_COMMAND {
        workspace.dir.note_use();
    }
    match ended {
        Err(RunError::Lost) if let Some(limit) = site.limit_that_ended(workspace::subject(workspace, invocation)) => {
            Failure::from(LimitReached::Memory { limit: Some(limit), in_files: 0 }).print();
            Ok(Outcome::Signal(LinuxSignal::of(libc::SIGKILL)))
        }
        ended => ended,
    }
}

fn open_when_ready(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<Opened> {
    if let Some(opened) = warm(workspace, invocation, false) {
        return Ok(opened);
    }
    // A server holds no lease, and commands beside it must not be slow for as long as it keeps the container.
    let has_servers = |record: Record| workspace.dir.has_started_servers(&record.id).unwrap_or(false);
    if (workspace.dir.is_in_use() || workspace.dir.record().is_some_and(has_servers))
        && let Some(opened) = warm(workspace, invocation, true)
    {
        return Ok(opened);
    }
    let (_lock, has_waited) = workspace.dir.lock(LOCK_TIMEOUT)?;
    // The command that had the lock may have done all that was needed.
    match if has_waited { warm(workspace, invocation, false) } else { None } {
        Some(opened) => Ok(opened),
        None => cold(workspace, invocation),
    }
}

/// The same call, aimed at the workspace's engine, if it has one.
pub fn on_own_engine(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<Invocation> {
    if !site_for(&workspace.settings).has_engine() || workspace.is_bare {
        return Ok(invocation.clone());
    }
    Ok(workspace::engine::select_for(&workspace.home, &workspace.identity, invocation)?)
}

/// `dual up`: starts the workspace's `services`, and gets its container ready.
pub fn up_with_services(workspace: &TrustedWorkspace, invocation: &Invocation, rebuilds: bool) -> Result<Record> {
    let invocation = &on_own_engine(workspace, invocation)?;
    workspace.dir.note_use();
    let (_lock, services) = (workspace.dir.lock(LOCK_TIMEOUT)?, Services::new(workspace, invocation));
    // These come first, because one of them may be the container that the workspace attaches to.
    services.start_without_container().map_err(RunError::Services)?;
    let record = match if rebuilds { None } else { up_by_record(workspace, invocation)? } {
        Some(record) => record,
        None => prepare_with_companions(workspace, invocation, rebuilds, &services)?.record,
    };
    services.start_all().map_err(RunError::Services)?;
    Ok(record)
}

/// The record, if the container is ready as it is. People and scripts repeat a `dual up` that has servers or services, so
/// that one goes by the record as a warm command does.
fn up_by_record(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<Option<Record>> {
    let Some(record) = workspace.dir.record() else { return Ok(None) };
    // A copy of the files must be synced, and only the request for the servers would do that.
    let has_services = !workspace.settings.services.is_empty() && !record.spec.files.is_synced();
    let is_ready = (has_services || workspace.dir.has_started_servers(&record.id)?)
        && workspace::is_ready(&record, &workspace.with_metadata(&record.spec.metadata, invocation), invocation, false)
        && broker::presence(workspace) == Presence::Running
        && transport::greet(broker::open_command(&workspace.dir, &record), hello_timeout(&record)).is_ok();
    if !is_ready {
        return Ok(None);
    }
    start_companions(workspace, invocation)?;
    publisher::revive(&workspace.home, &workspace.root, invocation);
    Ok(Some(record))
}

/// Gets the container ready.
pub fn up(workspace: &TrustedWorkspace, invocation: &Invocation, rebuilds: bool) -> Result<Record> {
    Ok(prepared(workspace, invocation, rebuilds)?.record)
}

pub(super) fn prepared(workspace: &TrustedWorkspace, invocation: &Invocation, rebuilds: bool) -> Result<Prepared> {
    let invocation = &on_own_engine(workspace, invocation)?;
    workspace.dir.note_use();
    let _lock = workspace.dir.lock(LOCK_TIMEOUT)?;
    prepare_with_companions(workspace, invocation, rebuilds, &Services::new(workspace, invocation))
}

fn prepare_with_companions(
    workspace: &TrustedWorkspace,
    invocation: &Invocation,
    rebuilds: bool,
    services: &Services<'_>,
) -> Result<Prepared> {
    if !rebuilds {
        start_companions(workspace, invocation)?;
    }
    prepare(workspace, invocation, rebuilds, services)
}

fn start_companions(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<()> {
    let _children_can_be_waited_for = Override::reset(libc::SIGCHLD);
    Ok(workspace::target(workspace, invocation)?.start_companions()?)
}

/// Opens the way by the record alone, if the container is ready. Whatever is wrong, `cold` will fix it or say so.
fn warm(workspace: &TrustedWorkspace, invocation: &Invocation, is_busy: bool) -> Option<Opened> {
    let lease = workspace.dir.lease().ok()?;
    let record = workspace.dir.record()?;
    let workspace = &*workspace.with_metadata(&record.spec.metadata, invocation);
    if !workspace::is_ready(&record, workspace, invocation, is_busy) {
        return None;
    }
    let broker = if record.transport.supervisor().is_some() { broker::presence(workspace) } else { Presence::Running };
    // A caller that may not write to dual's directory cannot start a better broker.
    let replaces_broker = broker == Presence::Confined && !workspace.home.forbids_writing();
    if replaces_broker || broker == Presence::Absent && must_notice_restart(&record, workspace) {
        return None;
    }
    let opened = open(workspace, &record, invocation, Streams::Callers, hello_timeout(&record), lease).ok()?;
    if broker == Presence::Absent {
        broker::revive(workspace, invocation);
    }
    Some(opened)
}

fn hello_timeout(record: &Record) -> Duration {
    if record.spec.files.is_synced() { REMOTE_HELLO_TIMEOUT } else { WARM_HELLO_TIMEOUT }
}

/// A broker ends when its container does, so a missing one may mean a restart. That takes the stubs away, without which
/// the image's own programs would run, and it makes a dev container's start commands due again. Podman 4 also drops the
/// limits that were set live, and every engine ends the redirector.
fn must_notice_restart(record: &Record, workspace: &TrustedWorkspace) -> bool {
    let needs_stubs = record.grants.docker != Docker::None || !record.grants.host_commands.is_empty();
    needs_stubs
        || record.monitors_calls()
        || workspace.settings.limits != Limits::default()
        || workspace.settings.dev_container.as_ref().is_some_and(DevContainer::runs_at_start)
}

/// Gets the container ready, and opens the way. The caller holds the workspace's lock.
fn cold(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<Opened> {
    let services = Services::new(workspace, invocation);
    let attempt = || {
        let Prepared { workspace, record } = prepare(workspace, invocation, false, &services)?;
        open(&workspace, &record, invocation, Streams::Callers, HELLO_TIMEOUT, workspace.dir.lease()?)
    };
    let error = match attempt() {
        Ok(opened) => return Ok(opened),
        Err(error) => error,
    };
    match (stopped_before(&error, workspace, invocation)?, error) {
        (Some(_), _) => {}
        // The container runs, so it is the link that is dead, as after a machine's sleep.
        (None, RunError::Unreachable(_)) => broker::stop(&workspace.dir),
        (None, error) => return Err(error),
    }
    attempt().map_err(|error| match stopped_before(&error, workspace, invocation) {
        Ok(Some(record)) => TargetError::stopped_at_once(&record.spec).into(),
        _ => error,
    })
}

/// The container's record, if the container has stopped and that explains the error.
fn stopped_before(error: &RunError, workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<Option<Record>> {
    if !matches!(error, RunError::Unreachable(_) | RunError::Target(TargetError::Refused { .. })) {
        return Ok(None);
    }
    let Some(record) = workspace.dir.record() else { return Ok(None) };
    Ok(running::stops_soon(|| running::runs(&record, invocation))?.then_some(record))
}
