//! What commands need of a workspace's publisher.

use std::io;
use std::path::Path;

use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::host::daemon::publisher::PublisherClient;
use crate::host::daemon::{Presence, StartError};
use crate::host::state::identity::Identity;
use crate::host::state::{Home, names};
use crate::host::target::bundle::{build_id, build_id_of};

/// Returns once the ports of the workspace's containers answer.
pub fn refresh(home: &Home, root: &Path, invocation: &Invocation) -> Result<(), StartError> {
    // The publisher finds the workspace by its id, so the stored path must be the present one.
    let identity = Identity::of(home, root).and_then(|identity| identity.register(home)).map_err(io::Error::other)?;
    names::claim_if_unnamed(home, &identity).or_log("give the workspace its name");
    let (publisher, build) = (PublisherClient::new(home, &identity.dir(home)), build_id());
    publisher.retire_other_build(&build, || build_id_of(&home.binary()) == build).or_log("replace the publisher");
    publisher.refresh(invocation)
}

/// Starts the publisher if the workspace had one. After a reboot, the engine starts the containers again, but nothing
/// starts their publisher.
pub fn revive(home: &Home, root: &Path, invocation: &Invocation) {
    let Some(identity) = Identity::of(home, root).or_log("find the workspace") else { return };
    let dir = identity.dir(home);
    if dir.publisher_marker().exists() && PublisherClient::new(home, &dir).daemon.presence() != Presence::Running {
        refresh(home, root, invocation).or_log("start the publisher");
    }
}
