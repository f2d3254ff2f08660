//! Brings what earlier releases stored up to date. Each step can be killed at any point and run again, and none of them
//! touches a container. No step moves or removes a file, because an earlier release's daemons may still be reading it.
//!
//! Some old formats need no step, because they are read as they are:
//!
//! - Version 1 of `workspaces/<id>.json`, by the defaults in `Identity`.
//! - Trust records with no `mounts` or `credentials`, by `Records::inherited_mounts` and `Trust::is_of_first_release`.
//! - The keys `shape` and `reach` of a container's record and label, and `ContainerSpec::inherited_volumes`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::files::Files;
use super::workspace::Workspace;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Phase;
use crate::common::model::settings::Source;
use crate::host::state::claims::{self, Claim};
use crate::host::state::identity::Identity;
use crate::host::state::shims::{self, Kind};
use crate::host::state::trust::Records;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, Result, StateError, files, names};

/// For a command that may come before `dual setup` has finished. An installation that has stored nothing is left alone.
pub fn run_if_needed(home: &Home, invocation: &Invocation) -> Result<()> {
    let is_needed = files::is_absent(&home.migrated())
        && [home.trust(), home.workspaces(), home.names()].iter().any(|stored| !files::is_absent(stored));
    if is_needed { run(home, invocation) } else { Ok(()) }
}

/// Runs every step, unless they have all run to their end before.
pub fn run(home: &Home, invocation: &Invocation) -> Result<()> {
    if files::is_absent(&home.migrated()) {
        list_rules_shims(home)?;
        give_identities(home)?;
        for identity in Identity::each(home)?.flatten() {
            let has_files = Files::at(&identity.root).exist();
            let workspace = has_files.then(|| Workspace::read(home, identity.root.clone(), invocation));
            fill_in_first_release(&identity, workspace.as_ref(), home)?;
            skip_damaged(keep_dev_containers_project(&identity, workspace.as_ref(), home))?;
        }
        files::write(&home.migrated(), b"", 0o600)?;
    }
    Ok(())
}

/// From 37caa0c, which told a rule's shim by the spelling of its link.
fn list_rules_shims(home: &Home) -> Result<()> {
    for name in shims::list(home) {
        if home.bin().join(&name).read_link().is_ok_and(|target| target == Path::new("../bin/dual")) {
            shims::link_anew(home, &name, Kind::ByRule)?;
        }
    }
    Ok(())
}

/// From a1e1b54 and before, which knew a workspace by its path. Each path that any file mentions keeps its names. All
/// are reserved before any is registered, so that none is taken for a new workspace whose suffix may change.
fn give_identities(home: &Home) -> Result<()> {
    let roots = mentioned_roots(home)?;
    for root in &roots {
        skip_damaged(Identity::reserve(home, root))?;
    }
    for root in roots.iter().filter(|root| root.is_dir()) {
        skip_damaged(Identity::of(home, root).and_then(|identity| identity.register(home)).map(drop))?;
    }
    Ok(())
}

/// A damaged file stops only its own workspace, which reports it when it is next used.
fn skip_damaged(step: Result<()>) -> Result<()> {
    match step {
        Err(StateError::Stored { .. }) => Ok(()),
        step => step,
    }
}

/// A damaged list is passed over. The commands that need that list report it.
fn mentioned_roots(home: &Home) -> Result<BTreeSet<PathBuf>> {
    #[derive(Deserialize)]
    struct Mention {
        workspace: PathBuf,
    }
    let stored = [files::list(&home.workspaces())?, files::list(&home.pods())?].concat();
    let mentions = stored.iter().filter_map(|file| files::read_json::<Mention>(file).ok());
    let mut roots: BTreeSet<PathBuf> = mentions.map(|mention| mention.workspace).collect();
    roots.extend(Records::all(home)?.into_iter().map(|(root, _)| root));
    roots.extend(WorkspaceDir::all(home).iter().filter_map(WorkspaceDir::record).map(|record| record.spec.workspace));
    roots.extend(names::all(home).unwrap_or_default().iter().map(|given| given.owner().into()));
    roots.extend(claims::all(home).unwrap_or_default().iter().map(|claim| claim.owner.clone()));
    // A workspace that has been moved since an earlier run has its names already.
    for identity in Identity::each(home)?.flatten().filter(|identity| identity.label() != identity.root) {
        roots.remove(&identity.root);
    }
    Ok(roots)
}

/// From 37caa0c, which did not store the mounts that were trusted or the rules that were last in force, and had it only
/// in the container's record that `setup` has run.
fn fill_in_first_release(identity: &Identity, workspace: Option<&Workspace>, home: &Home) -> Result<()> {
    if let Some(workspace) = workspace {
        workspace.record_mounts_in_use();
    }
    let dir = identity.dir(home);
    // Every later release has the workspace's name in the record.
    let Some(record) = dir.record().filter(|record| record.workspace_name.is_empty()) else { return Ok(()) };
    if record.phase != Phase::SettingUp {
        dir.mark_set_up(&record.id, &record.spec.fingerprint)?;
    }
    if identity.last_trusted.is_none() && !record.is_bare {
        let in_force = workspace.and_then(Workspace::trusted_text).map(String::from);
        let text = in_force.or_else(|| Records::of(home, &identity.root).ok()?.latest());
        identity.update(home, |stored| stored.last_trusted = text)?;
    }
    Ok(())
}

/// From a1e1b54, which missed a project's name that `.env` gives as `NAME: value` or with a default. It named such a dev
/// container's project for the workspace, and the volumes are under that name.
fn keep_dev_containers_project(identity: &Identity, workspace: Option<&Workspace>, home: &Home) -> Result<()> {
    let Some(Source::Compose(compose)) = workspace.map(|workspace| &workspace.settings().source) else { return Ok(()) };
    let Some(wanted) = &compose.name else { return Ok(()) };
    let (owner, kind) = (identity.label(), claims::Kind::Project);
    claims::update(home, |all| {
        if claims::own(all, &owner, kind, &identity.id).is_some() && claims::own(all, &owner, kind, wanted).is_none() {
            all.push(Claim { owner, kind, wanted: wanted.clone(), actual: identity.id.clone(), is_external: false });
        }
    })
}
