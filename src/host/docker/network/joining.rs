//! Keeps a workspace's container on its stack's own networks, so that routed commands reach the services by name.

use super::service_names;
use super::survey::{Network, Survey, endpoint};
use crate::common::model::logs::OrLog;
use crate::host::docker::owner::{Found, Owner};
use crate::host::docker::{Result, take};
use crate::host::state::claims::{self, Kind};
use crate::host::state::lock::Mode;
use crate::host::target::docker::networks;

/// When the container leaves a network.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leave {
    /// When the stack has no container there. A service that restarts then changes nothing for routed commands.
    WhenEmpty,
    /// When none of the stack's containers runs there. Without dual, the network could then be removed.
    WhenIdle,
}

/// Joins and leaves networks, and returns the survey that it went by. `is_own` says whether the workspace has
/// `docker = "own"`.
pub async fn update(owner: &Owner, is_own: bool, leave: Leave) -> Result<Survey> {
    // Without the lock, one process could join a network on old news, just after another has left it for its removal.
    let _lock = take(claims::name_lock(&owner.home, &owner.dir().id)?, Mode::Exclusive).await?;
    let survey = if is_own { Survey::take(owner).await? } else { Survey::default() };
    // An attached container has another name. It is left alone, because it may serve other checkouts too.
    if let Some(container) = owner.inspect(Kind::Container, &owner.dir().id).await? {
        match container.details["HostConfig"]["NetworkMode"].as_str().unwrap_or_default() {
            "host" if leave == Leave::WhenEmpty => service_names::write(owner, &container, &survey).await?,
            mode if mode == "host" || mode == "none" || mode.contains(':') => {}
            _ => move_container(owner, &container, &survey, leave).await?,
        }
    }
    Ok(survey)
}

async fn move_container(owner: &Owner, container: &Found, survey: &Survey, leave: Leave) -> Result<()> {
    let runs = container.details["State"]["Running"] == true;
    let is_wanted = |network: &Network, leave: Leave| {
        let mut others = network.containers.iter().filter(|other| other.id != container.id);
        runs && others.any(|other| leave == Leave::WhenEmpty || other.is_active())
    };
    for name in networks::joined(&container.details) {
        if !survey.networks.iter().any(|network| network.found.name == name && is_wanted(network, leave)) {
            networks::leave(&owner.api, &container.id, name).await?;
        }
    }
    let mut is_on_one = false;
    for network in survey.networks.iter().filter(|network| is_wanted(network, Leave::WhenIdle)) {
        if endpoint(container, &network.found).is_some() {
            is_on_one = true;
            continue;
        }
        let joining = networks::join(&owner.api, &container.id, &network.found.name, network.spare_address());
        // One network that is full or has just been removed must not keep the container from the others.
        is_on_one |= joining.await.or_log("reach the stack's services").is_some();
    }
    if leave == Leave::WhenEmpty && is_on_one {
        service_names::guard(owner, container).await.or_log("keep the services' names from the siblings");
    }
    Ok(())
}
