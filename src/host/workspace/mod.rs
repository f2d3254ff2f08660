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

use crate::common::model::invocation::Invocation;
use crate::host::config::TrustedWorkspace;
use crate::host::target::{self, Subject, Target, site_for, site_of};

/// Fails if the settings have gone from one site to another while commands still run on the first.
pub fn refuse_while_busy_elsewhere(workspace: &TrustedWorkspace) -> Result<()> {
    let Some(last) = workspace.dir.record() else { return Ok(()) };
    let (now, wanted) = (site_of(&last.spec).noun(), site_for(&workspace.settings).noun());
    if now != wanted && workspace.dir.is_leased()? {
        return Err(WorkspaceError::BusyElsewhere(now));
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
