//! Runs a command in its workspace's container, getting that ready first if need be.

use std::time::Duration;

use super::prepare::prepare;
use super::session::{Opened, open};
use super::transport::{HELLO_TIMEOUT, Transport};
use super::{Result, RunError, broker};
use crate::common::command::caller::Streams;
use crate::common::model::dev_container::DevContainer;
use crate::common::model::grants::Docker;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{ContainerSpec, Record};
use crate::common::proto::Outcome;
use crate::common::sys::signals::Override;
use crate::host::config::TrustedWorkspace;
use crate::host::daemon::Presence;
use crate::host::state::workspace_dir::LOCK_TIMEOUT;
use crate::host::target::{TargetError, bundle, running};
use crate::host::workspace;

/// A supervisor that is silent for longer may be paused, so the engine is asked.
const WARM_HELLO_TIMEOUT: Duration = Duration::from_millis(500);
/// Over a network, where files may be ahead of it on the link.
const REMOTE_HELLO_TIMEOUT: Duration = Duration::from_secs(5);

pub fn run(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<Outcome> {
    Transport::forced(invocation)?;
    invocation.working_directory()?;
    let invocation = &on_own_engine(workspace, invocation)?;
    // After an upgrade, a server keeps the old container. Commands beside it must not be slow for all that time.
    let beside_others =
        || workspace.dir.is_in_use().then(|| warm(workspace, invocation, workspace::will_do_for_now))?;
    let opened = match warm(workspace, invocation, workspace::is_current).or_else(beside_others) {
        Some(opened) => opened,
        None => {
            let (_lock, has_waited) = workspace.dir.lock(LOCK_TIMEOUT)?;
            match has_waited.then(|| warm(workspace, invocation, workspace::is_current)).flatten() {
                Some(opened) => opened,
                None => cold(workspace, invocation)?,
            }
        }
    };
    opened.run(invocation)
}

/// The same call, aimed at the workspace's engine. A pod has none.
pub fn on_own_engine(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<Invocation> {
    if workspace.settings.kubernetes.is_some() || workspace.is_bare {
        return Ok(invocation.clone());
    }
    Ok(workspace::engine::select_for(&workspace.home, &workspace.identity, invocation)?)
}

/// `dual up`.
pub fn up(workspace: &TrustedWorkspace, invocation: &Invocation, rebuilds: bool) -> Result<Record> {
    let invocation = &on_own_engine(workspace, invocation)?;
    let _lock = workspace.dir.lock(LOCK_TIMEOUT)?;
    if !rebuilds {
        let _children_can_be_waited_for = Override::reset(libc::SIGCHLD);
        workspace::target(workspace, invocation)?.start_companions()?;
    }
    prepare(workspace, invocation, rebuilds)
}

/// Goes by the record alone. Whatever is wrong, `cold` will fix it or say so.
fn warm(
    workspace: &TrustedWorkspace,
    invocation: &Invocation,
    fits: fn(&ContainerSpec, &TrustedWorkspace, &Invocation) -> bool,
) -> Option<Opened> {
    let lease = workspace.dir.lease().ok()?;
    let record = workspace.dir.record()?;
    let workspace = &*workspace.with_metadata(&record.spec.metadata, invocation);
    let is_ready = record.is_set_up
        && !record.is_starting
        && record.is_bare == workspace.is_bare
        && record.build == bundle::build_id()
        && fits(&record.spec, workspace, invocation)
        && (&record.ports, &record.localhost) == (&workspace.settings.ports, &workspace.settings.localhost)
        && record.grants == workspace.settings.grants
        && super::hosts::is_current(&record);
    let broker = if record.transport.supervisor().is_some() { broker::presence(workspace) } else { Presence::Running };
    let lacks_broker = || broker == Presence::Absent;
    // A restart of the container takes the stubs along, and without them the image's own programs would run.
    let needs_stubs = record.grants.docker != Docker::None || !record.grants.host_commands.is_empty();
    let runs_at_start = workspace.settings.dev_container.as_ref().is_some_and(DevContainer::runs_at_start);
    let is_ready = is_ready && broker != Presence::Confined && !((needs_stubs || runs_at_start) && lacks_broker());
    let timeout = if record.spec.synced.is_some() { REMOTE_HELLO_TIMEOUT } else { WARM_HELLO_TIMEOUT };
    let opened = is_ready.then(|| open(workspace, &record, invocation, Streams::Callers, timeout, lease).ok())??;
    if !needs_stubs && lacks_broker() {
        broker::revive(workspace, invocation);
    }
    Some(opened)
}

fn cold(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<Opened> {
    let attempt = || {
        let record = prepare(workspace, invocation, false)?;
        let workspace = &*workspace.with_metadata(&record.spec.metadata, invocation);
        open(workspace, &record, invocation, Streams::Callers, HELLO_TIMEOUT, workspace.dir.lease()?)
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

/// The container, if its end explains the error.
fn stopped_before(error: &RunError, workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<Option<Record>> {
    let may_have_died = matches!(error, RunError::Unreachable(_) | RunError::Target(TargetError::Refused { .. }));
    let Some(record) = workspace.dir.record().filter(|_| may_have_died) else { return Ok(None) };
    Ok(running::stops_soon(|| running::runs(&record, invocation))?.then_some(record))
}
