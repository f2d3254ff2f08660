//! What commands need of a workspace's publisher.

use std::io;
use std::path::Path;

use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::host::daemon::publisher::PublisherClient;
pub use crate::host::daemon::publisher::marker;
use crate::host::daemon::{Presence, StartError};
use crate::host::state::Home;
use crate::host::state::workspace_dir::WorkspaceDir;

pub fn client(home: &Home, root: &Path) -> PublisherClient {
    PublisherClient::new(home, &WorkspaceDir::of(home, root), root)
}

/// Returns once the ports of the workspace's containers answer.
pub fn refresh(home: &Home, root: &Path, invocation: &Invocation) -> Result<(), StartError> {
    client(home, root).refresh(invocation)
}

/// Starts the publisher if the workspace had one. After a reboot, the engine starts the containers again, but nothing
/// starts their publisher.
pub fn revive(home: &Home, root: &Path, invocation: &Invocation) {
    let dir = WorkspaceDir::of(home, root);
    let publisher = PublisherClient::new(home, &dir, root);
    if marker(&dir).exists() && publisher.daemon.presence() != Presence::Running {
        publisher.refresh(invocation).or_log("start the publisher");
    }
}

pub const STOP: Stop = Stop;
pub struct Stop;

/// A bridge to `PublisherClient::stop`.
pub fn ask(home: &Home, dir: &WorkspaceDir, _: Stop) -> io::Result<()> {
    PublisherClient::new(home, dir, Path::new("")).stop()
}
