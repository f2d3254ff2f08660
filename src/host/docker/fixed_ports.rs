//! The fixed ports that containers ask for, which are known also while a container is stopped.

use std::collections::BTreeMap;

use super::Result;
use super::owner::Found;
use super::ports;
use crate::host::engine::Client;

/// Each fixed port on localhost, with the port inside its container. Of a range, it has the first number.
pub async fn of_all(engine: &Client, containers: &[Found]) -> Result<BTreeMap<u16, u16>> {
    let mut all = BTreeMap::new();
    for container in containers {
        let mut fixed = ports::released(&container.labels);
        let may_have_ports =
            container.details["State"] != "running" || ports::open(&container.details).next().is_some();
        if fixed.is_empty() && may_have_ports {
            // dual has not moved these, so the engine itself holds them while the container runs.
            fixed = ports::asked(&engine.get(&format!("/containers/{}/json", container.id)).await?.unwrap_or_default());
        }
        all.extend(fixed.iter().filter(|fixed| fixed.is_local()).map(|fixed| (fixed.port, fixed.inside)));
    }
    Ok(all)
}
