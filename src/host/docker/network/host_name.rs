//! Gives a new container an address for `host.docker.internal` whose connections arrive on one of the stack's bridges.
//!
//! That is usually the engine's own `host-gateway`, which a container reaches by its default route. If the container is
//! also on a network that is not the stack's, that route may lead there. It then gets the gateway of one of its own
//! networks, which is an address of the host's too. In a virtual machine it is not, so there the container keeps the usual
//! address, and gets its default route on that network.

use std::net::Ipv4Addr;

use serde_json::Value;

use super::relay::EngineKind;
use super::survey::{Network, Survey, is_called};
use crate::common::proto::link::gateway::HOST_NAME;
use crate::host::docker::Result;
use crate::host::docker::names::BUILT_IN_NETWORKS;
use crate::host::docker::owner::{Owner, PROJECT};
use crate::host::policy::api::field;
use crate::host::state::claims::Kind;

/// The label of a container that was given a gateway's address. Its value is that address.
pub const ADDRESS: &str = "dual.host";
const HOST_GATEWAY: &str = "host-gateway";

/// What to change in a request for a container.
pub struct Change {
    pub extra_hosts: Vec<String>,
    /// The value for the label `ADDRESS`.
    pub address: Option<Ipv4Addr>,
    /// The network that is to have the default route, as the request calls it.
    pub route: Option<String>,
}

/// `project` is the container's compose project. Returns `None` if the request is to stay as it is.
pub async fn change(owner: &Owner, body: &Value, project: Option<&str>) -> Result<Option<Change>> {
    let config = field(body, "HostConfig");
    let mode = field(config, "NetworkMode").as_str().unwrap_or_default();
    let endpoints = field(field(body, "NetworkingConfig"), "EndpointsConfig").as_object().into_iter().flatten();
    let mut asked: Vec<&str> = std::iter::once(mode).chain(endpoints.map(|(name, _)| name.as_str())).collect();
    asked.retain(|name| !name.is_empty() && *name != "default");
    if mode.contains(':') || asked.iter().all(|name| BUILT_IN_NETWORKS.contains(name)) {
        return Ok(None);
    }
    let survey = Survey::of_networks(owner).await?;
    let own: Vec<&Network> =
        survey.networks.iter().filter(|network| project.is_none() || network.found.project().is_some()).collect();
    let find = |name: &&str| own.iter().copied().find(|network| is_called(&network.found, name));
    // Under an older engine, compose names one network here and joins the others later.
    let mut of_project: Vec<&Network> = own
        .iter()
        .copied()
        .filter(|network| project.is_some() && network.found.labels[PROJECT].as_str() == project)
        .collect();
    of_project.sort_by_key(|network| network.found.labels["com.docker.compose.network"] != "default");
    let Some(network) = asked.iter().filter_map(find).chain(of_project).find(|network| !network.is_internal()) else {
        return Ok(None);
    };
    let has_external = owner.own_claims()?.iter().any(|claim| claim.kind == Kind::Network && claim.is_external);
    let may_have_other_route = asked.iter().any(|name| find(name).is_none()) || project.is_some() && has_external;
    // Podman knows `host-gateway` only from version 5.
    let (mut address, mut route) = (None, None);
    if may_have_other_route || owner.api.is_podman() {
        match EngineKind::of(&owner.api).await? {
            EngineKind::Linux => address = network.gateway(),
            EngineKind::VirtualMachine if !owner.api.is_podman() => {
                route = asked.iter().find(|name| is_called(&network.found, name)).map(|name| name.to_string());
            }
            EngineKind::VirtualMachine | EngineKind::RootlessPodman => return Ok(None),
        }
    }
    let given = field(config, "ExtraHosts").as_array().into_iter().flatten().filter_map(Value::as_str);
    Ok(extra_hosts(given, address).map(|extra_hosts| Change { extra_hosts, address, route }))
}

/// Returns `None` if the container has another address for the name, which is the user's choice.
fn extra_hosts<'a>(given: impl Iterator<Item = &'a str>, address: Option<Ipv4Addr>) -> Option<Vec<String>> {
    let mut entries: Vec<(&str, &str)> = given.map(|entry| entry.split_once([':', '='])).collect::<Option<_>>()?;
    match entries.iter().find(|(name, _)| name.eq_ignore_ascii_case(HOST_NAME)) {
        Some((_, HOST_GATEWAY)) => {}
        Some(_) => return None,
        None => entries.push((HOST_NAME, HOST_GATEWAY)),
    }
    let entry = |(name, value): (&str, &str)| match address {
        Some(address) if value == HOST_GATEWAY => format!("{name}:{address}"),
        _ => format!("{name}:{value}"),
    };
    Some(entries.into_iter().map(entry).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_is_added_and_a_users_own_address_is_kept() {
        for (given, address, expected) in [
            ("", "", Some("H:host-gateway")),
            ("a:::1 H:host-gateway", "", Some("a:::1 H:host-gateway")),
            ("a=host-gateway b:10.0.0.7", "10.5.0.1", Some("a:10.5.0.1 b:10.0.0.7 H:10.5.0.1")),
            ("H=host-gateway", "10.5.0.1", Some("H:10.5.0.1")),
            ("H:10.0.0.7", "10.5.0.1", None),
            ("nonsense", "", None),
        ] {
            let found = extra_hosts(given.replace('H', HOST_NAME).split_whitespace(), address.parse().ok());
            assert_eq!(found.map(|all| all.join(" ").replace(HOST_NAME, "H")).as_deref(), expected, "{given}");
        }
    }
}
