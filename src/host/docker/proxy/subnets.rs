//! An engine gives a subnet, or a bridge's name, to one network only. This says so when a second checkout asks for it.

use ipnet::IpNet;
use serde_json::Value;

use super::{Proxy, Refusal, Reviewed};
use crate::host::docker::owner::Found;
use crate::host::policy::api::field;
use crate::host::state::claims::Kind;

const BRIDGE_NAME: &str = "com.docker.network.bridge.name";

impl Proxy {
    /// For a network that the engine has refused to make. Fails with the cause, if that is another checkout's network.
    pub(super) async fn explain_refused_network(&self, asked: &Value) -> Reviewed<()> {
        let (owner, claims) = (&self.owner, self.owner.claims()?);
        for network in owner.api.list("/networks").await?.into_iter().map(Found::new) {
            let Some(fixed) = in_common(asked, &network.details) else { continue };
            let whose = match owner.holder(Kind::Network, &network.labels, &claims) {
                Some(holder) if !holder.is_me() => format!(" of {holder}"),
                None if !owner.is_main() => String::new(),
                _ => continue,
            };
            return Err(Refusal::new(
                403,
                format!("the network {}{whose} already has {fixed}, which two networks cannot share", network.name),
                "give each checkout its own, as with a variable in its `.env`, or leave the choice to the engine; or first remove that network",
            ));
        }
        Ok(())
    }
}

/// What a request for a network asks for that an existing network has.
fn in_common(asked: &Value, existing: &Value) -> Option<String> {
    let subnets = |network: &Value| -> Vec<IpNet> {
        let pools = field(field(network, "IPAM"), "Config").as_array().into_iter().flatten();
        pools.filter_map(|pool| field(pool, "Subnet").as_str()?.parse().ok()).collect()
    };
    let overlaps = |own: &IpNet| subnets(existing).iter().any(|theirs| own.contains(theirs) || theirs.contains(own));
    if let Some(subnet) = subnets(asked).into_iter().find(overlaps) {
        return Some(format!("addresses of the subnet {subnet}"));
    }
    let bridge = field(asked, "Options")[BRIDGE_NAME].as_str()?;
    (existing["Options"][BRIDGE_NAME] == bridge).then(|| format!("the bridge name `{bridge}`"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn subnets_clash_where_they_overlap() {
        let network = |subnet: &str, bridge: &str| json!({ "IPAM": { "Config": [{ "Subnet": subnet }] }, "Options": { BRIDGE_NAME: bridge } });
        for (subnet, bridge, expected) in [
            ("10.5.0.0/16", "b", Some("addresses of the subnet 10.5.0.0/16")),
            ("10.5.7.0/24", "b", Some("addresses of the subnet 10.5.7.0/24")),
            ("10.0.0.0/8", "b", Some("addresses of the subnet 10.0.0.0/8")),
            ("10.6.0.0/16", "a", Some("the bridge name `a`")),
            ("fd00::/64", "b", None),
            ("nonsense", "b", None),
        ] {
            assert_eq!(in_common(&network(subnet, bridge), &network("10.5.0.0/16", "a")).as_deref(), expected);
        }
    }
}
