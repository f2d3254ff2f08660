//! The fixed ports that containers ask for, which are known also while a container is stopped.

use std::collections::BTreeMap;

use super::Result;
use super::owner::Found;
use super::ports;
use crate::host::engine::Client;

/// Each fixed port on localhost, with the port inside its container.
pub async fn of_all(engine: &Client, containers: &[Found]) -> Result<BTreeMap<u16, u16>> {
    let mut fixed = BTreeMap::new();
    for container in containers {
        let labelled = ports::labelled(&container.details);
        let may_have_ports =
            container.details["State"] != "running" || !ports::published(&container.details).is_empty();
        fixed.extend(if labelled.is_empty() && may_have_ports {
            on_engine(engine, container).await?
        } else {
            labelled
        });
    }
    Ok(fixed)
}

/// The ports that dual has not moved, so that the engine itself holds them while the container runs.
async fn on_engine(engine: &Client, container: &Found) -> Result<Vec<(u16, u16)>> {
    let mut details = engine.get(&format!("/containers/{}/json", container.id)).await?.unwrap_or_default();
    let mut found = Vec::new();
    ports::release(&mut details, |fixed| {
        if fixed.is_local {
            found.push((fixed.port, fixed.inside));
        }
        false
    });
    Ok(found)
}
