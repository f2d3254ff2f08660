//! `dual up`, `dual down` and `dual prune`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::workspaces;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Kind;
use crate::common::model::report::{self, Result};
use crate::host::config::{Config, Workspace, last_anonymous_volumes};
use crate::host::docker::stack::Stack;
use crate::host::run::last_round::{self, Place};
use crate::host::run::{broker, route, router};
use crate::host::state::last_trusted::LastTrusted;
use crate::host::state::lock::BRIEF_WAIT;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, StateError, audit, engines, files, focus, names, pods};
use crate::host::target::docker::Engine;
use crate::host::target::{bundle, kube};
use crate::host::workspace::engine;

/// How long to wait for a command that builds or pulls an image.
const DOWN_TIMEOUT: Duration = Duration::from_secs(8);

pub fn up(invocation: &Invocation, rebuilds: bool) -> Result<()> {
    let config = Config::load(invocation)?;
    let workspace = config.to_run_in(invocation)?;
    config.workspace.iter().for_each(Workspace::remember);
    if rebuilds {
        audit::record_command(&config.home, "rebuild", invocation, workspace.root.display().to_string());
    }
    route::up(&workspace, invocation, rebuilds)?;
    Ok(())
}

/// It needs no trust, and works with a broken file: it runs nothing of the workspace's.
pub fn down(invocation: &Invocation, name: Option<&str>) -> Result<()> {
    let config = Config::load(invocation)?;
    let home = &config.home;
    let root = name.map_or_else(|| config.root(invocation), |name| workspaces::named(home, name))?;
    audit::record_command(home, "down", invocation, root.display().to_string());
    let disposable = last_anonymous_volumes(home, &root);
    // First, so that a workspace can be ended while no engine answers.
    LastTrusted::of(home, &root).remove()?;
    let has_pod = pods::of(home, &root)?.is_some();
    if has_pod {
        remove_pod(home, &root, invocation)?;
    }
    let wants_pod = name.is_none() && config.workspace.as_ref().is_some_and(|it| it.settings().kubernetes.is_some());
    if (has_pod || wants_pod) && workspaces::engine(home, true, invocation)?.is_none() {
        return Ok(());
    }
    remove(home, &root, Some(&disposable), invocation)?;
    // Last, so that no command that was still running starts one again.
    stop_stack(home, &root, invocation)
}

/// `dual down --all`: the same steps, in the same order.
pub fn down_all(invocation: &Invocation) -> Result<()> {
    let config = Config::load(invocation)?;
    let home = &config.home;
    audit::record_command(home, "down", invocation, "all workspaces".into());
    let mut roots: BTreeSet<PathBuf> = LastTrusted::roots(home)?.into_iter().collect();
    let disposable: BTreeMap<PathBuf, Vec<PathBuf>> =
        roots.iter().map(|root| (root.clone(), last_anonymous_volumes(home, root))).collect();
    roots.iter().try_for_each(|root| LastTrusted::of(home, root).remove())?;
    // An earlier try may have failed after that.
    roots.extend(names::all(home)?.into_iter().map(|entry| entry.workspace));
    // A cluster that does not answer holds up nothing on this machine.
    let mut outcome = remove_all_pods(home, invocation);
    let wants_pod = config.workspace.as_ref().is_some_and(|it| it.settings().kubernetes.is_some());
    if let Some(engine) = workspaces::engine(home, pods::were_used(home) || wants_pod, invocation)? {
        for root in workspaces::with_container_or_volume(&engine, home)? {
            let disposable = disposable.get(&root).cloned().unwrap_or_else(|| last_anonymous_volumes(home, &root));
            if pods::of(home, &root)?.is_none()
                && let Err(failure) = remove(home, &root, Some(&disposable), invocation)
            {
                // A workspace whose removal is blocked goes on running, and holds up no other.
                outcome = outcome.and(Err(failure));
                roots.remove(&root);
                continue;
            }
            roots.insert(root);
        }
        // A workspace that is only a name by now may be on an engine that the caller has not selected.
        roots.retain(|root| engine::select(home, root, invocation).is_ok());
        roots.iter().try_for_each(|root| stop_stack(home, root, invocation))?;
    }
    outcome
}

/// It tries each, and returns the first failure.
fn remove_all_pods(home: &Home, invocation: &Invocation) -> Result<()> {
    let roots: Vec<PathBuf> = pods::workspaces(home)?;
    let outcomes: Vec<Result<()>> = roots.iter().map(|root| remove_pod(home, root, invocation)).collect();
    outcomes.into_iter().collect()
}

fn remove_pod(home: &Home, root: &Path, invocation: &Invocation) -> Result<()> {
    let dir = WorkspaceDir::of(home, root);
    last_round::before_removal(Place::Cluster, home, root, invocation)?;
    // Not under the lock: a long `setup` holds that, and ends with its pod.
    if let Some(pod) = kube::remove(home, root, invocation)? {
        report::note(format!("removed {pod}, the pod of {}", root.display()));
    }
    let _lock = dir.lock(DOWN_TIMEOUT)?;
    if dir.record().is_none_or(|record| record.spec.pod.is_some()) {
        forget(home, root)?;
    }
    Ok(())
}

fn stack(home: &Home, root: &Path, invocation: &Invocation) -> Result<Stack> {
    Ok(Stack::of(home, root, &engine::select(home, root, invocation)?)?)
}

fn stop_stack(home: &Home, root: &Path, invocation: &Invocation) -> Result<()> {
    let stopped = stack(home, root, invocation)?.stop()?;
    if !stopped.is_empty() {
        report::note(format!("stopped {}; no data is removed", stopped.join(", ")));
    }
    let _ = router::ask::<()>(home, &router::Request::Forget { id: WorkspaceDir::of(home, root).id });
    Ok(())
}

/// For `dual setup --uninstall`. The volumes stay, as the private homes do.
pub fn remove_all(home: &Home, invocation: &Invocation) -> Result<()> {
    remove_all_pods(home, invocation)?;
    let Some(engine) = workspaces::engine(home, pods::were_used(home), invocation)? else { return Ok(()) };
    workspaces::with_container(&engine, home)?.iter().try_for_each(|root| remove(home, root, None, invocation))?;
    // A stack that went on would have ports that nothing leads to any more.
    let named = names::all(home)?.into_iter().map(|entry| entry.workspace);
    for root in LastTrusted::roots(home)?.into_iter().chain(named).collect::<BTreeSet<PathBuf>>() {
        stop_stack(home, &root, invocation)?;
        stack(home, &root, invocation)?.advice_without_dual()?.into_iter().for_each(report::note);
    }
    if !engine.workspaces_with_volumes(home)?.is_empty() {
        let filter = report::quote(&format!("label=dual.home={}", home.root.display()));
        report::note(format!("the workspaces' volumes are kept; `docker volume ls --filter {filter}` lists them"));
    }
    Ok(())
}

pub fn prune(invocation: &Invocation) -> Result<()> {
    let home = Home::locate(invocation)?;
    let mut all: BTreeSet<PathBuf> = pods::workspaces(&home)?.into_iter().collect();
    let engine = workspaces::engine(&home, pods::were_used(&home), invocation)?;
    if let Some(engine) = &engine {
        all.extend(workspaces::with_container_or_volume(engine, &home)?);
    }
    let gone: Vec<PathBuf> = all.into_iter().filter(|root| files::is_absent(root)).collect();
    if gone.is_empty() && !workspaces::with_published_ports(&home)?.any(|root| files::is_absent(&root)) {
        report::note("nothing to remove: every container's workspace is still there");
    }
    for root in gone {
        let dir = WorkspaceDir::of(&home, &root);
        if dir.is_leased()? {
            report::note(format!("kept {}: {} is gone, but a command still runs there", dir.id, root.display()));
            continue;
        }
        audit::record_command(&home, "prune", invocation, root.display().to_string());
        if pods::of(&home, &root)?.is_some() {
            remove_pod(&home, &root, invocation)?;
        }
        if engine.is_some() {
            remove(&home, &root, Some(&last_anonymous_volumes(&home, &root)), invocation)?;
        }
        files::remove(&dir.directory)?;
    }
    let is_over = |root: &PathBuf| files::is_absent(root) && WorkspaceDir::of(&home, root).record().is_none();
    for root in LastTrusted::roots(&home)?.into_iter().filter(is_over) {
        if engine.is_some() {
            stop_stack(&home, &root, invocation)?;
        }
        LastTrusted::of(&home, &root).remove()?;
        engines::forget(&home, &root)?;
    }
    Ok(bundle::sweep(&home)?)
}

/// Removes the workspace's container, and with `disposable` its `anonymous_volumes`: those at these paths, and those
/// that are labelled so. Any other volume holds data.
fn remove(home: &Home, root: &Path, disposable: Option<&[PathBuf]>, invocation: &Invocation) -> Result<()> {
    let invocation = &engine::select(home, root, invocation)?;
    let (engine, dir) = (Engine::find(invocation)?, WorkspaceDir::of(home, root));
    let lock = dir.lock(BRIEF_WAIT);
    last_round::before_removal(Place::Engine, home, root, invocation)?;
    // A long `setup` holds the lock, and ends with its container.
    let (lock, was_removed) = match lock {
        Err(StateError::LockTimeout) => engine.remove(&dir).map(|was_removed| (dir.lock(DOWN_TIMEOUT), was_removed))?,
        lock => (lock, false),
    };
    let _lock = lock?;
    // A container that was removed behind dual's back has left only its record.
    dir.record().iter().try_for_each(|record| dir.keep_inherited_volumes(&record.spec.inherited_volumes))?;
    if engine.remove(&dir)? || was_removed {
        report::note(format!("removed {}, the container of {}", dir.id, root.display()));
    }
    if let Some(paths) = disposable {
        paths.iter().try_for_each(|path| engine.remove_volume(&dir.volume_name(path)))?;
        engine.remove_disposable_volumes(&dir)?;
    }
    let kept = [engine.volumes_of(&dir)?, dir.inherited_volumes()?.into_values().collect()].concat();
    if !kept.is_empty() {
        report::note(format!("kept the volumes of {}: {}", root.display(), kept.join(", ")));
    }
    forget(home, root)
}

/// What dual has on the host for a container that is gone.
fn forget(home: &Home, root: &Path) -> Result<()> {
    let dir = WorkspaceDir::of(home, root);
    broker::stop(&dir);
    let _ = router::ask::<()>(home, &router::Request::Forget { id: dir.id.clone() });
    focus::end(home, root)?;
    match dir.record().filter(|record| record.spec.kind == Kind::Attached && root.exists()) {
        // The record stays, as it says that `setup` has run there.
        Some(record) => report::note(format!("left `{}` as it is: dual only attaches to it", record.name)),
        None => dir.forget().and_then(|()| dir.forget_setup())?,
    }
    Ok(())
}
