//! A workspace's container: `observe` how it is, `plan` the steps from there, `apply` them.

mod apply;
pub mod engine;
mod error;
pub mod mounts;
mod observe;
mod plan;
#[cfg(test)]
mod tests;

pub use apply::{Runner, ensure};
pub use error::{Result, WorkspaceError};
pub use observe::{is_current, will_do_for_now};

use crate::common::model::invocation::Invocation;
use crate::host::config::TrustedWorkspace;
use crate::host::target::{self, Subject, Target};

/// For settings that have gone from an engine to a cluster, or back.
pub fn refuse_while_busy_elsewhere(workspace: &TrustedWorkspace) -> Result<()> {
    let (dir, wants_pod) = (&workspace.dir, workspace.settings.kubernetes.is_some());
    if dir.record().is_some_and(|last| last.spec.pod.is_some() != wants_pod) && dir.is_leased()? {
        return Err(WorkspaceError::BusyElsewhere(if wants_pod { "container" } else { "pod" }));
    }

    Ok(())
}

pub fn target<'a>(workspace: &'a TrustedWorkspace, invocation: &'a Invocation) -> target::Result<Box<dyn Target + 'a>> {
    let TrustedWorkspace { home, dir, root, settings, fingerprint, .. } = workspace;
    target::open(Subject { home, dir, root, settings, fingerprint, invocation })
}
