//! Keeps git in a container from harming the worktrees that it cannot see.
//!
//! git takes a worktree whose directory is missing for one that was deleted. `git worktree prune`, and in time
//! `git gc`, then remove its HEAD and its index from `.git/worktrees`. So that directory is read-only in the container,
//! but for the workspace's own entry. That holds even while there is no other worktree, because one may be added.

use std::path::PathBuf;

use super::{add, bind};
use crate::common::model::logs::OrLog;
use crate::common::model::mount::{Mount, Purpose};
use crate::common::model::spec::{Access, ContainerSpec};
use crate::host::config::TrustedWorkspace;
use crate::host::state::files;
use crate::host::state::git::{PLACEHOLDER, Repository};

pub fn protect(spec: &mut ContainerSpec, workspace: &TrustedWorkspace) {
    let Some(repository) = &workspace.repository else { return };
    let entries = repository.worktrees();
    if spec.access(&entries) != Access::Write || spec.unshared.contains(&entries) {
        return;
    }
    // git removes the directory once it is empty, and that would undo the mount. It keeps a locked entry, and does not
    // list one that names no directory.
    let lock = entries.join(PLACEHOLDER).join("locked");
    let reason = b"This entry keeps the directory in place, so that dual can make it read-only in containers.\n";
    if files::is_absent(&lock)
        && files::write(&lock, reason, 0o644).or_log("keep .git/worktrees").is_none()
        && !entries.is_dir()
    {
        // A routed command runs as the same user, so it cannot make the directory either.
        return spec.unshared.push(entries);
    }
    let views: Vec<PathBuf> =
        spec.views(&entries).filter(|(_, mount)| !mount.read_only).map(|(view, _)| view).collect();
    for view in views {
        add(spec, Mount { purpose: Purpose::Worktrees, ..bind(&entries, &view, true) });
        if let Ok(own) = repository.own.strip_prefix(&entries) {
            add(spec, Mount { purpose: Purpose::Worktrees, ..bind(&repository.own, &view.join(own), false) });
        }
    }
}

pub fn are_protected(spec: &ContainerSpec, workspace: &TrustedWorkspace) -> bool {
    let Some(entries) = workspace.repository.as_ref().map(Repository::worktrees) else { return true };
    let is_current = spec.mounts.iter().all(|mount| mount.purpose != Purpose::Worktrees || mount.is_current());
    is_current && (spec.access(&entries) != Access::Write || spec.unshared.contains(&entries))
}

/// The directory, if git in this container could remove a live worktree's entry from it.
pub fn endangered(spec: &ContainerSpec, workspace: &TrustedWorkspace) -> Option<PathBuf> {
    let repository = workspace.repository.as_ref()?;
    let is_endangered = !are_protected(spec, workspace) && repository.checkouts().any(|top| !spec.shares(&top));
    is_endangered.then(|| repository.worktrees())
}
