//! Calls from a container to the host. The broker starts a session for each, which decides whether it
//! is offered, and runs the service as a command with the caller's streams.

mod admission;
pub mod credentials;
mod environment;
pub mod service;
pub mod session;
mod url;

use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::model::report::{Failure, Result};
use crate::host::state::Home;
use crate::host::state::workspace_dir::WorkspaceDir;

/// The first argument that selects each role. The workspace's id follows.
pub const SESSION_ROLE: &str = "__call";
pub const SERVICE_ROLE: &str = "__serve";

fn workspace(invocation: &Invocation) -> Result<(Home, WorkspaceDir, Record)> {
    let home = Home::locate(invocation)?;
    let dir = WorkspaceDir::named(&home, invocation.argv.get(2).and_then(|id| id.to_str()).unwrap_or_default());
    let record =
        dir.record().ok_or_else(|| Failure::new("the workspace has no container").hint("run `dual up` in it"))?;
    Ok((home, dir, record))
}
