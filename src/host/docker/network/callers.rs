//! Finds whose container has connected to a port that the main checkout has on every address. A sibling's container gets
//! there by `host.docker.internal` when its own stack has nothing on that port.

use std::net::IpAddr;
use std::path::Path;

use ipnet::IpNet;
use serde_json::Value;

use super::survey::networks;
use crate::host::docker::Result;
use crate::host::docker::owner::{Found, Owner};
use crate::host::state::claims::Kind;
use crate::host::state::git;
use crate::host::target::docker::labels::WORKSPACE_LABEL;

/// Whether a sibling's container has that address. The container may be in the sibling's stack, or run its commands.
pub async fn is_a_siblings(owner: &Owner, address: IpAddr) -> Result<bool> {
    let listed = networks(owner).await?;
    let Some(network) = listed.iter().find(|network| has_address(network, address)) else { return Ok(false) };
    // Unlike the list of containers, a network knows an address before the container's process starts.
    let Some(network) = owner.inspect(Kind::Network, &network.id).await? else { return Ok(false) };
    let has_it = |endpoint: &Value| {
        ["IPv4Address", "IPv6Address"].iter().filter_map(|key| cidr(&endpoint[key])).any(|own| own.addr() == address)
    };
    let mut endpoints = network.details["Containers"].as_object().into_iter().flatten();
    let Some((id, _)) = endpoints.find(|(_, endpoint)| has_it(endpoint)) else { return Ok(false) };
    // A container that is gone by now cannot be shown to be this checkout's.
    let Some(container) = owner.inspect(Kind::Container, id).await? else { return Ok(true) };
    Ok(match owner.holder(Kind::Container, &container.labels, &owner.claims()?) {
        Some(holder) => owner.has_sibling(&holder),
        None => {
            container.labels[WORKSPACE_LABEL].as_str().is_some_and(|root| git::is_sibling(&owner.root, Path::new(root)))
        }
    })
}

fn has_address(network: &Found, address: IpAddr) -> bool {
    let pools = network.details["IPAM"]["Config"].as_array().into_iter().flatten();
    pools.filter_map(|pool| cidr(&pool["Subnet"])).any(|subnet| subnet.contains(&address))
}

fn cidr(value: &Value) -> Option<IpNet> {
    value.as_str()?.parse().ok()
}
