//! Finds the networks that are a stack's own, and what is on them.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use ipnet::Ipv4Net;
use serde_json::Value;

use crate::host::docker::Result;
use crate::host::docker::names::BUILT_IN_NETWORKS;
use crate::host::docker::owner::{Found, Holder, Owner, PROJECT, WORKING_DIRECTORY};
use crate::host::state::claims::Kind;

#[derive(Default)]
pub struct Survey {
    pub networks: Vec<Network>,
    /// The engine's address on its default bridge, which is what `host-gateway` stands for.
    pub default_gateway: Option<Ipv4Addr>,
}

pub struct Network {
    pub found: Found,
    /// The workspace's containers on it, in any state.
    pub containers: Vec<Found>,
}

/// Whose a container on one of the workspace's networks is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum User {
    Service,
    /// It is the workspace's, and compose did not make it.
    ByHand,
    Sibling,
    Other,
}

/// Whether a network that the workspace made is for its stack alone. A network that compose uses and did not make is
/// `external` in its files.
fn is_for_the_stack(is_from_compose: bool, users: &[User]) -> bool {
    !users.contains(&User::Sibling) && (is_from_compose || !users.contains(&User::Service))
}

impl Survey {
    pub async fn take(owner: &Owner) -> Result<Self> {
        let mut survey = Self::of_networks(owner).await?;
        if survey.networks.is_empty() {
            return Ok(survey);
        }
        let (listed, claims) = (owner.api.list("/containers/json?all=1").await?, owner.claims()?);
        let listed: Vec<Found> = listed.into_iter().map(Found::new).collect();
        survey.networks.retain_mut(|network| {
            let mut users = Vec::new();
            for container in listed.iter().filter(|container| endpoint(container, &network.found).is_some()) {
                users.push(match owner.holder(Kind::Container, &container.labels, &claims) {
                    Some(Holder::Me) => {
                        network.containers.push(container.clone());
                        if container.labels[WORKING_DIRECTORY].is_string() { User::Service } else { User::ByHand }
                    }
                    Some(other) if owner.has_sibling(&other) => User::Sibling,
                    _ => User::Other,
                });
            }
            !network.containers.is_empty() && is_for_the_stack(network.found.labels[PROJECT].is_string(), &users)
        });
        Ok(survey)
    }

    /// The networks that the workspace has made, with no look at their containers.
    pub(super) async fn of_networks(owner: &Owner) -> Result<Self> {
        let (listed, claims) = (networks(owner).await?, owner.claims()?);
        let default_gateway = listed.iter().find(|found| found.name == "bridge").and_then(gateway);
        // Any other driver, such as macvlan, and a bridge with no address of the engine's may be a part of the LAN.
        let is_private = |found: &Found| {
            found.details["Driver"] == "bridge"
                && found.details["Options"]["com.docker.network.bridge.inhibit_ipv4"] != "true"
        };
        let own = listed.into_iter().filter(|found| {
            is_private(found)
                && owner.owns(Kind::Network, &found.labels, &claims)
                && !owner.shares(Kind::Network, &found.name)
        });
        Ok(Self { networks: own.map(|found| Network { found, containers: Vec::new() }).collect(), default_gateway })
    }
}

impl Network {
    pub fn is_internal(&self) -> bool {
        self.found.details["Internal"] == true
    }

    pub fn gateway(&self) -> Option<Ipv4Addr> {
        gateway(&self.found)
    }

    /// The highest address that no container has or asks for. The engine hands out the lowest, which a service that has
    /// yet to start may have as its fixed address. Returns `None` if no service has a fixed address.
    pub fn spare_address(&self) -> Option<Ipv4Addr> {
        let endpoints: Vec<&Value> = self.containers.iter().filter_map(|it| endpoint(it, &self.found)).collect();
        let mut taken: Vec<Ipv4Addr> = endpoints.iter().filter_map(|it| ip(&it["IPAMConfig"]["IPv4Address"])).collect();
        if taken.is_empty() {
            return None;
        }
        taken.extend(endpoints.iter().filter_map(|it| ip(&it["IPAddress"])).chain(self.gateway()));
        subnet(&pool(&self.found)?["Subnet"])?.hosts().rev().find(|address| !taken.contains(address))
    }
}

pub(super) async fn networks(owner: &Owner) -> Result<Vec<Found>> {
    Ok(owner.api.list("/networks").await?.into_iter().map(Found::new).collect())
}

/// The networks of a listed or inspected container, other than the engine's built-in ones.
pub fn network_names(container: &Found) -> impl Iterator<Item = &str> {
    let all = container.details["NetworkSettings"]["Networks"].as_object().into_iter().flatten();
    all.map(|(name, _)| name.as_str()).filter(|name| !BUILT_IN_NETWORKS.contains(name))
}

/// The directories of the siblings that made one of the container's networks.
pub async fn siblings_with_networks_of(owner: &Owner, container: &Found) -> Result<Vec<PathBuf>> {
    let (listed, claims) = (networks(owner).await?, owner.claims()?);
    let used = listed.iter().filter(|network| endpoint(container, network).is_some());
    let holders = used.filter_map(|network| owner.holder(Kind::Network, &network.labels, &claims));
    let root = |holder: Holder| if let Holder::Other(root, Some(_)) = holder { Some(root) } else { None };
    Ok(holders.filter(|holder| owner.has_sibling(holder)).filter_map(root).collect())
}

/// Until its first start, a container has each network under the name or the id that it was given.
pub(super) fn is_called(network: &Found, name: &str) -> bool {
    name == network.name || name.len() >= 12 && network.id.starts_with(name)
}

impl Found {
    /// Whether this container, in any state, is on that network.
    pub fn is_on(&self, network: &Found) -> bool {
        endpoint(self, network).is_some()
    }
}

/// The container's settings on that network.
pub(super) fn endpoint<'a>(container: &'a Found, network: &Found) -> Option<&'a Value> {
    let mut all = container.details["NetworkSettings"]["Networks"].as_object()?.iter();
    all.find(|(name, _)| is_called(network, name)).map(|(_, endpoint)| endpoint)
}

/// An older engine leaves out a gateway that it chose itself, which is the first address that it may hand out.
fn gateway(network: &Found) -> Option<Ipv4Addr> {
    let pool = pool(network)?;
    ip(&pool["Gateway"]).or_else(|| {
        let lowest = subnet(&pool["Subnet"])?.hosts().next()?;
        Some(subnet(&pool["IPRange"]).map_or(lowest, |range| range.network().max(lowest)))
    })
}

/// The network's IPv4 addresses.
fn pool(network: &Found) -> Option<&Value> {
    network.details["IPAM"]["Config"].as_array()?.iter().find(|pool| subnet(&pool["Subnet"]).is_some())
}

fn subnet(value: &Value) -> Option<Ipv4Net> {
    value.as_str()?.parse().ok()
}

pub(super) fn ip(value: &Value) -> Option<Ipv4Addr> {
    value.as_str()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::User::*;
    use super::*;

    #[test]
    fn a_network_is_the_stacks_unless_it_is_external_or_a_sibling_is_on_it() {
        for (is_from_compose, users, expected) in [
            (true, &[Service, ByHand, Other][..], true),
            (false, &[ByHand, Other], true),
            (false, &[ByHand, Service], false),
            (true, &[Service, Sibling], false),
            (false, &[ByHand, Sibling], false),
        ] {
            assert_eq!(is_for_the_stack(is_from_compose, users), expected, "{is_from_compose} {users:?}");
        }
    }

    #[test]
    fn the_gateway_and_a_spare_address_are_found() {
        for (pool, fixed, expected) in [
            (json!({ "Subnet": "10.5.0.0/16", "Gateway": "10.5.0.9" }), "", "10.5.0.9 -"),
            (json!({ "Subnet": "10.5.0.0/24" }), "10.5.0.2", "10.5.0.1 10.5.0.254"),
            (json!({ "Subnet": "10.5.0.0/24", "Gateway": "10.5.0.253" }), "10.5.0.254", "10.5.0.253 10.5.0.252"),
            (json!({ "Subnet": "10.5.0.0/16", "IPRange": "10.5.7.0/24" }), "", "10.5.7.0 -"),
            (json!({ "Subnet": "10.5.0.0/30" }), "10.5.0.2", "10.5.0.1 -"),
            (json!({ "Subnet": "nonsense/99" }), "10.5.0.2", "- -"),
        ] {
            let found = Found::new(json!({ "Name": "n", "IPAM": { "Config": [{ "Subnet": "fd00::/64" }, pool] } }));
            let service =
                json!({ "NetworkSettings": { "Networks": { "n": { "IPAMConfig": { "IPv4Address": fixed } } } } });
            let network = Network { found, containers: vec![Found::new(service)] };
            let shown =
                [network.gateway(), network.spare_address()].map(|ip| ip.map_or("-".into(), |ip| ip.to_string()));
            assert_eq!(shown.join(" "), expected);
        }
    }
}
