//! Which engine a workspace is on. It is the one that was selected at `dual init` or `dual trust`, and it stays so
//! under another `DOCKER_HOST` or context, as in a deployment script.

use std::path::{Path, PathBuf};

use super::{Result, WorkspaceError};
use crate::common::model::invocation::{ENGINE_VARIABLES, Invocation};
use crate::host::state::Home;
use crate::host::state::git::Repository;
use crate::host::state::identity::{Identity, OwnEngine};
use crate::host::target::docker::Engine;
use crate::host::target::site_of;

/// The same call, aimed at the workspace's engine. It fails if that engine is elsewhere and the caller has not
/// selected it, because only the caller's environment has the login for it.
pub fn select(home: &Home, root: &Path, invocation: &Invocation) -> Result<Invocation> {
    select_for(home, &Identity::of(home, root)?, invocation)
}

/// As `select`, for a caller that has the workspace's identity.
pub fn select_for(home: &Home, identity: &Identity, invocation: &Invocation) -> Result<Invocation> {
    let mut aimed = Invocation { engine: None, ..invocation.clone() };
    let own = match &identity.engine {
        Some(own) => Some(own.clone()),
        None => inherit(home, identity, &aimed)?,
    };
    match own {
        Some(own) if own.is_local => aimed.engine = Some(own.address),
        Some(own) if selected(&aimed).ok().as_ref() != Some(&own) => {
            return Err(WorkspaceError::OtherEngine(own.address));
        }
        _ => {}
    }
    Ok(aimed)
}

/// The engine that a call would use.
pub fn selected(invocation: &Invocation) -> Result<OwnEngine> {
    Ok(describe(&Engine::find(invocation)?))
}

pub fn describe(engine: &Engine) -> OwnEngine {
    OwnEngine { address: engine.address().into(), is_local: engine.is_local() }
}

/// Finds the engine of a workspace in which `dual trust` has noted none. That is the engine that has its container, or
/// else the engine of the same workspace in another worktree.
fn inherit(home: &Home, identity: &Identity, invocation: &Invocation) -> Result<Option<OwnEngine>> {
    let found = match identity.dir(home).record() {
        // A directory with no file has no `dual trust` to move it, and can only have the `host` image.
        Some(record) if record.is_bare => None,
        Some(record)
            if site_of(&record.spec).has_engine()
                && let Some(found) = with_container(&record.id, invocation) =>
        {
            identity.update(home, |stored| stored.engine = Some(found.clone()))?;
            Some(found)
        }
        _ => of_another_worktree(home, &identity.root, invocation)?,
    };
    Ok(found)
}

fn with_container(id: &str, invocation: &Invocation) -> Option<OwnEngine> {
    let mut by_default = invocation.clone();
    by_default.environment.retain(|(name, _)| ENGINE_VARIABLES.iter().all(|variable| name != variable));
    let at_socket =
        |socket: PathBuf| Invocation { engine: Some(format!("unix://{}", socket.display())), ..invocation.clone() };
    let mut calls =
        [invocation.clone(), by_default].into_iter().chain(Engine::sockets(invocation).into_iter().map(at_socket));
    // An engine that does not answer may have the container too. Nothing is noted then, so the next command looks again.
    let has_it =
        |call: &Invocation| Engine::find(call).and_then(|engine| engine.container(id)).is_ok_and(|it| it.is_some());
    selected(&calls.find(has_it)?).ok()
}

/// Worktrees share their trust, so the caller may choose among their engines. Otherwise a local engine comes first.
fn of_another_worktree(home: &Home, root: &Path, invocation: &Invocation) -> Result<Option<OwnEngine>> {
    let Some(repository) = Repository::around(root).filter(|found| found.is_member) else { return Ok(None) };
    let within = root.strip_prefix(&repository.top).unwrap_or(root);
    let (callers, mut others) = (selected(invocation).ok(), Vec::new());
    for top in repository.checkouts() {
        match Identity::of(home, &top.components().chain(within.components()).collect::<PathBuf>())?.engine {
            Some(engine) if Some(&engine) == callers.as_ref() => return Ok(Some(engine)),
            engine => others.extend(engine),
        }
    }
    Ok(others.into_iter().max_by_key(|other| other.is_local))
}

/// Whether the user has chosen an engine for the workspace, so that its files may go there.
pub fn is_chosen(home: &Home, identity: &Identity, invocation: &Invocation) -> Result<bool> {
    Ok(identity.engine.is_some() || of_another_worktree(home, &identity.root, invocation)?.is_some())
}
