//! Compares a container with what its workspace and this caller need.

use std::path::PathBuf;

use super::mounts::protection::Protected;
use super::mounts::{self, synced, worktrees};
use super::plan::{Fit, Observed, SetupState};
use super::{Result, WorkspaceError};
use crate::common::model::backend::{Backend, Files};
use crate::common::model::file_id::FileId;
use crate::common::model::invocation::Invocation;
use crate::common::model::mount::{Mount, Purpose, Source};
use crate::common::model::spec::{Access, ContainerSpec, GENERATION};
use crate::host::config::TrustedWorkspace;
use crate::host::target::{Container, State, Target};

pub fn observe(
    target: &dyn Target,
    container: Option<&Container>,
    workspace: &TrustedWorkspace,
    invocation: &Invocation,
    rebuilds: bool,
) -> Result<Observed> {
    let is_done =
        container.map_or(Ok(false), |container| workspace.dir.is_set_up(&container.id, &container.spec.fingerprint))?;
    let setup = match (has_no_setup(workspace), is_done) {
        (true, _) => SetupState::None,
        (_, true) => SetupState::Done,
        (_, false) => SetupState::Due,
    };
    let Some(container) = container else {
        return Ok(Observed { state: None, fit: Fit::Current, is_busy: false, setup });
    };
    let fit = match fit(&container.spec, workspace, invocation) {
        _ if container.spec.backend == Backend::Attached => Fit::Current,
        _ if rebuilds => Fit::Discarded,
        Fit::Current if container.state == State::Stopped && !container.spec.files.is_synced() => {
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

fn has_no_setup(workspace: &TrustedWorkspace) -> bool {
    let settings = &workspace.settings;
    // A dev container's image may bring commands of its own.
    settings.setup.is_empty() && settings.root_setup.is_empty() && settings.dev_container.is_none()
}

pub fn is_busy(target: &dyn Target, container: &Container, workspace: &TrustedWorkspace) -> Result<bool> {
    Ok(workspace.dir.is_leased()? || target.is_busy(container)?)
}

/// Compares the container with one that this caller would get if it were made now. Asks no engine.
pub fn fit(spec: &ContainerSpec, workspace: &TrustedWorkspace, invocation: &Invocation) -> Fit {
    let is_same = spec.fingerprint == workspace.fingerprint;
    if spec.backend == Backend::Attached {
        return if is_same { Fit::Current } else { Fit::Outdated };
    }
    if spec.workspace != workspace.root {
        return Fit::Outdated;
    }
    if let Files::Synced(layout) = &spec.files {
        let is_same = is_same && FileId::is_same(spec.workspace_identity, &workspace.root);
        return if is_same && *layout == synced::layout(workspace) { Fit::Current } else { Fit::Outdated };
    }
    // A mount that is not required matters only to a caller that expects it.
    let (saved, broken): (Vec<&Mount>, Vec<&Mount>) = stale_mounts(spec).partition(|it| was_saved(it, spec, workspace));
    if !broken.is_empty() {
        // With the workspace's directory gone, the container is of no use to what runs in it either.
        let is_usable = spec.mount_at(&workspace.root).is_none_or(Mount::is_current);
        return if is_usable { Fit::Outdated } else { Fit::Discarded };
    }
    let wants_shared_pids = workspace.settings.wants_shared_pids();
    if !is_same || spec.process_tools.is_some() && !wants_shared_pids {
        return Fit::Outdated;
    }
    // The workspace's directory was made anew. An outer mount shows the new one, so only `setup` is missing there.
    if !FileId::is_same(spec.workspace_identity, &workspace.root) {
        return if has_no_setup(workspace) { Fit::LacksMounts } else { Fit::Outdated };
    }
    let is_protected =
        || Protected::of(&workspace.home).lacking(spec).is_none() && worktrees::are_protected(spec, workspace);
    let is_up_to_date = spec.generation == GENERATION && (spec.wanted_shared_pids || !wants_shared_pids);
    if is_up_to_date && saved.is_empty() && missing_mount(spec, workspace, invocation).is_none() && is_protected() {
        Fit::Current
    } else {
        Fit::LacksMounts
    }
}

fn stale_mounts(spec: &ContainerSpec) -> impl Iterator<Item = &Mount> {
    spec.mounts.iter().filter(|mount| mount.purpose == Purpose::Required && !mount.is_current())
}

/// Whether a stale mount is only of a read-only file that the host has saved anew, as git and editors do. The container
/// then still has the earlier text, and nothing that a command writes can be lost.
fn was_saved(mount: &Mount, spec: &ContainerSpec, workspace: &TrustedWorkspace) -> bool {
    let Source::Host(file) = &mount.source else { return false };
    let mut asked = workspace.settings.mounts.iter().chain(spec.backend.service_mounts());
    // In a directory that the container shares, saving the file has taken the mount away, and with it the protection.
    let is_exposed = file.parent().is_some_and(|directory| spec.access(directory) == Access::Write);
    mount.read_only && file.is_file() && !is_exposed && asked.any(|it| it.target == spec.original(&mount.target))
}

/// A directory or a version of a file of the host's that this caller expects, and the container lacks.
pub fn missing_mount(spec: &ContainerSpec, workspace: &TrustedWorkspace, invocation: &Invocation) -> Option<PathBuf> {
    let is_fresh = |mount: &Mount| mount.purpose == Purpose::Required || mount.is_current();
    let is_there =
        |path: &PathBuf| spec.shares(path) && spec.mount_at(path).is_some_and(is_fresh) || spec.unshared.contains(path);
    // No container of an earlier generation has /var/tmp, and the caller need not be told so at every command.
    let is_new = |path: &PathBuf| spec.generation != GENERATION && path.ends_with("var/tmp");
    mounts::expected(workspace, invocation)
        .into_iter()
        .map(|(path, _)| path)
        .find(|path| !is_there(path) && !is_new(path))
        .or_else(|| stale_mounts(spec).next().map(|mount| mount.target.clone()))
}

fn can_start(spec: &ContainerSpec, workspace: &TrustedWorkspace) -> Fit {
    let has_bundles = spec.init.iter().chain(&spec.process_tools).all(|id| workspace.home.libexec().join(id).exists());
    let has_sources =
        spec.mounts.iter().all(|mount| !matches!(&mount.source, Source::Host(source) if !source.exists()));
    if has_bundles && has_sources { Fit::Current } else { Fit::LacksMounts }
}

/// The reason, for the message that refuses a command.
pub fn why_outdated(spec: &ContainerSpec, workspace: &TrustedWorkspace) -> String {
    match stale_mounts(spec).find(|mount| !was_saved(mount, spec, workspace)) {
        _ if spec.workspace != workspace.root => format!("the workspace was moved from {}", spec.workspace.display()),
        Some(mount) => {
            let path = if let Source::Host(source) = &mount.source { source } else { &mount.target };
            format!("{} was deleted or replaced on the host", path.display())
        }
        None if spec.fingerprint != workspace.fingerprint => {
            "the workspace's settings or its image's files have changed".into()
        }
        None if spec.wanted_shared_pids != workspace.settings.wants_shared_pids() => "`processes` has changed".into(),
        None => "the workspace's directories have changed".into(),
    }
}

/// A container that only lacks mounts goes on taking commands, unless those mounts were to protect something.
pub fn refuse_exposure(spec: &ContainerSpec, workspace: &TrustedWorkspace) -> Result<()> {
    let own_files = Protected::of(&workspace.home).lacking(spec);
    // An upgrade ends nothing that runs, so the worktrees that an earlier release did not protect stay as they were.
    let of_git = if spec.generation == GENERATION { worktrees::endangered(spec, workspace) } else { None };
    match own_files.map(|mount| mount.target).or(of_git) {
        Some(path) => Err(WorkspaceError::TooMuchAccess(path.display().to_string())),
        None => Ok(()),
    }
}
