//! A workspace's container: `observe` how it is, `plan` the steps from there, `apply` them.

mod apply;
mod error;
pub mod mounts;
mod observe;
mod plan;
mod protection;
#[cfg(test)]
mod tests;
mod twins;

pub use apply::{Runner, ensure};
pub use error::{Result, WorkspaceError};
pub use observe::is_current;

use crate::common::model::invocation::Invocation;
use crate::host::config::TrustedWorkspace;
use crate::host::target::{self, Subject, Target};

pub fn target<'a>(workspace: &'a TrustedWorkspace, invocation: &'a Invocation) -> target::Result<Box<dyn Target + 'a>> {
    let TrustedWorkspace { home, dir, root, settings, fingerprint, .. } = workspace;
    target::open(Subject { home, dir, root, settings, fingerprint, invocation })
}
