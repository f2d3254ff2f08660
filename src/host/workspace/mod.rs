//! Gets a workspace's container ready: `observe` finds how it is, `plan` decides the steps, and `apply` takes them.

mod apply;
pub mod engine;
mod error;
pub mod mounts;
mod observe;
mod plan;
mod readiness;
#[cfg(test)]
mod tests;

pub use apply::{Prepared, Runner, ensure};
pub use error::{Result, WorkspaceError};
pub use readiness::is_ready;

use crate::common::model::backend::Backend;
use crate::common::model::invocation::Invocation;
use crate::common::model::settings::Source;
use crate::host::config::TrustedWorkspace;
use crate::host::target::{self, Subject, Target, running, site_for, site_of};

/// Fails if the settings have gone from one site to another while commands still run on the first. It also fails if they
/// have left a container that has `[servers]`, because those would be ended without a word or never be found again.
pub fn refuse_while_busy_elsewhere(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<()> {
    let Some(last) = workspace.dir.record() else { return Ok(()) };
    let (now, wanted) = (site_of(&last.spec).noun(), site_for(&workspace.settings).noun());
    if now != wanted && workspace.dir.is_leased()? {
        return Err(WorkspaceError::BusyElsewhere(now));
    }
    let was_attached = last.spec.backend == Backend::Attached;
    let is_left = match &workspace.settings.source {
        Source::Attached(name) => !was_attached || *name != last.name && !last.id.starts_with(name),
        _ => was_attached || now != wanted,
    };
    if is_left && workspace.dir.has_started_servers(&last.id)? && running::runs(&last, invocation).unwrap_or(false) {
        return Err(WorkspaceError::ServersElsewhere(now));
    }
    Ok(())
}

pub fn target<'a>(workspace: &'a TrustedWorkspace, invocation: &'a Invocation) -> target::Result<Box<dyn Target + 'a>> {
    site_for(&workspace.settings).open(subject(workspace, invocation))
}

pub fn subject<'a>(workspace: &'a TrustedWorkspace, invocation: &'a Invocation) -> Subject<'a> {
    let TrustedWorkspace { home, dir, root, settings, fingerprint, .. } = workspace;
    Subject { home, dir, root, settings, fingerprint, invocation }
}
