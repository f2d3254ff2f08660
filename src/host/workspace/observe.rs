//! Compares a container with what its workspace and this caller need.

use std::path::Path;

use super::plan::{Fit, Observed, SetupState};
use super::protection::Protected;
use super::{Result, WorkspaceError, mounts, synced};
use crate::common::model::dev_container::DevContainer;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{ContainerSpec, FileId, Kind, Mount, Purpose, Source};
use crate::common::model::settings;
use crate::common::proto::RUNTIME;
use crate::host::config::TrustedWorkspace;
use crate::host::target::{Container, State, Target};

/// Whether the container is what this caller would get if it were made now. Asks no engine.
pub fn is_current(spec: &ContainerSpec, workspace: &TrustedWorkspace, invocation: &Invocation) -> bool {
    fit(spec, workspace, invocation) == Fit::Current
}

pub fn observe(
    target: &dyn Target,
    container: Option<&Container>,
    workspace: &TrustedWorkspace,
    invocation: &Invocation,
    rebuilds: bool,
) -> Result<Observed> {
    let is_done =
        container.map_or(Ok(false), |container| workspace.dir.is_set_up(&container.id, &container.spec.fingerprint))?;
    let settings = &workspace.settings;
    // A dev container's image may bring commands of its own.
    let has_none = settings.setup.is_empty() && settings.root_setup.is_empty() && settings.dev_container.is_none();
    let setup = match (has_none, is_done) {
        (true, _) => SetupState::None,
        (_, true) => SetupState::Done,
        (_, false) => SetupState::Due,
    };
    let Some(container) = container else {
        return Ok(Observed { state: None, fit: Fit::Current, is_busy: false, setup });
    };
    let fit = match fit(&container.spec, workspace, invocation) {
        _ if container.spec.kind == Kind::Attached => Fit::Current,
        _ if rebuilds => Fit::Discarded,
        Fit::Current if container.state == State::Stopped && container.spec.synced.is_none() => {
            can_start(&container.spec, workspace)
        }
        fit => fit,
    };
    let may_be_kept = container.state == State::Running && matches!(fit, Fit::LacksMounts | Fit::Outdated);
    Ok(Observed {
        state: Some(container.state),
        fit,
        is_busy: may_be_kept && is_busy(target, container, workspace)?,
        setup,
    })
}

pub fn is_busy(target: &dyn Target, container: &Container, workspace: &TrustedWorkspace) -> Result<bool> {
    Ok(workspace.dir.is_leased()? || target.is_busy(container)?)
}

fn fit(spec: &ContainerSpec, workspace: &TrustedWorkspace, invocation: &Invocation) -> Fit {
    let is_same = spec.fingerprint == workspace.fingerprint;
    if spec.kind == Kind::Attached {
        return if is_same { Fit::Current } else { Fit::Outdated };
    }
    if let Some(layout) = &spec.synced {
        let is_same = is_same && FileId::is_same(spec.workspace_identity, &workspace.root);
        return if is_same && *layout == synced::layout(workspace) { Fit::Current } else { Fit::Outdated };
    }
    // The others matter only to a caller that expects them.
    let is_stale = |mount: &&Mount| mount.purpose == Purpose::Required && !mount.is_current();
    if spec.mounts.iter().any(|mount| is_stale(&mount)) {
        // With its workspace or its socket's directory gone, it is of no use to what runs in it either.
        let needed = [&workspace.root, &Path::new(RUNTIME).join("run")];
        let is_usable = needed.iter().all(|path| spec.mount_at(path).is_none_or(Mount::is_current));
        return if is_usable { Fit::Outdated } else { Fit::Discarded };
    }
    if !is_same || !FileId::is_same(spec.workspace_identity, &workspace.root) {
        return Fit::Outdated;
    }
    let is_there = |path: &Path| {
        let is_fresh = |mount: &Mount| mount.purpose == Purpose::Required || mount.is_current();
        spec.shares(path) && spec.mount_at(path).is_some_and(is_fresh)
            || spec.unshared.iter().any(|unshared| unshared == path)
    };
    let has_all = mounts::expected(workspace, invocation).iter().all(|(path, _)| is_there(path));
    if has_all && Protected::of(&workspace.home).lacking(spec).is_none() { Fit::Current } else { Fit::LacksMounts }
}

fn can_start(spec: &ContainerSpec, workspace: &TrustedWorkspace) -> Fit {
    let has_init = spec.init.as_ref().is_none_or(|init| workspace.home.libexec().join(init).exists());
    let has_sources =
        spec.mounts.iter().all(|mount| !matches!(&mount.source, Source::Host(source) if !source.exists()));
    if has_init && has_sources { Fit::Current } else { Fit::LacksMounts }
}

/// What runs in an outdated container is not ended, but no new command gets what was taken away.
pub fn refuse_wider_access(container: &Container, workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<()> {
    let spec = &container.spec;
    let workspace = &*workspace.with_metadata(&spec.metadata, invocation);
    let privileges = workspace.settings.dev_container.as_ref().map(DevContainer::privileges).unwrap_or_default();
    if let Some(privilege) = spec.privileges.iter().find(|privilege| !privileges.contains(privilege)) {
        return Err(WorkspaceError::TooMuchAccess(format!("the host ({privilege})")));
    }
    if let Some(layout) = &spec.synced {
        let now = synced::layout(workspace);
        let taken_away = layout.roots().find(|root| now.roots().all(|kept| !root.starts_with(kept)));
        return taken_away.map_or(Ok(()), |root| Err(WorkspaceError::TooMuchAccess(root.display().to_string())));
    }
    // Replacing a file on the host undoes a read-only mount of it.
    let has_lapsed = |mount: &&Mount| {
        let outer = mount.target.parent().and_then(|parent| spec.mount_at(parent));
        mount.purpose == Purpose::Required
            && mount.read_only
            && !mount.is_current()
            && outer.is_some_and(|outer| !outer.read_only)
    };
    let exposed = || {
        let lacking =
            spec.mounts.iter().find(has_lapsed).cloned().or_else(|| Protected::of(&workspace.home).lacking(spec));
        lacking.filter(|_| spec.is_protected).map(|mount| mount.target)
    };
    match mounts::excess(spec, workspace, invocation)?.or_else(exposed) {
        Some(path) => Err(WorkspaceError::TooMuchAccess(path.display().to_string())),
        // What the compose files give is known only to compose.
        None if spec.service.is_some() && matches!(workspace.settings.source, settings::Source::Compose(_)) => Ok(()),
        None if container.shares_network && !workspace.settings.shares_network => {
            Err(WorkspaceError::TooMuchAccess("the host's network".into()))
        }
        None if container.shares_processes && !workspace.settings.shares_processes => {
            Err(WorkspaceError::TooMuchAccess("the host's processes".into()))
        }
        None => Ok(()),
    }
}
