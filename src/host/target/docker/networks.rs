//! Joins a workspace's container to a network of its stack, and takes it out again.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::Engine;
use crate::host::engine::{self, Client, EngineRequest, IfFound};
use crate::host::target::Result;

/// The container has this alias on each network that dual joined it to. Its other networks are never left.
const MARK: &str = "dual-workspace";

/// The names of the networks that dual has joined the inspected container to.
pub fn joined(container: &Value) -> Vec<&str> {
    let is_marked = |endpoint: &Value| endpoint["Aliases"].as_array().is_some_and(|all| all.contains(&json!(MARK)));
    let networks = container["NetworkSettings"]["Networks"].as_object().into_iter().flatten();
    networks.filter(|(_, endpoint)| is_marked(endpoint)).map(|(name, _)| name.as_str()).collect()
}

/// The engine picks the address if it will not give that one.
pub async fn join(client: &Client, container: &str, network: &str, address: Option<Ipv4Addr>) -> engine::Result<()> {
    let connect = async |address: Option<Ipv4Addr>| {
        // From Docker 28 on, the priority keeps the container's default route as it is.
        let mut endpoint = json!({ "Aliases": [MARK], "GwPriority": -1 });
        if let Some(address) = address {
            endpoint["IPAMConfig"] = json!({ "IPv4Address": address });
        }
        let request = EngineRequest::new("join the stack's network", "POST", &format!("/networks/{network}/connect"));
        client.fetch(&request.json(&json!({ "Container": container, "EndpointConfig": endpoint }))).await.map(drop)
    };
    match connect(address).await {
        Err(error) if address.is_some() && error.status().is_some() => connect(None).await,
        joined => joined,
    }
}

pub async fn leave(client: &Client, container: &str, network: &str) -> engine::Result<()> {
    let request = EngineRequest::new("leave the stack's network", "POST", &format!("/networks/{network}/disconnect"));
    // Without `Force`, the engine refuses if the network is gone.
    client.fetch(&request.json(&json!({ "Container": container, "Force": true }))).await.if_found().map(drop)
}

impl Engine {
    /// Prepares a stopped container for its start. Its stack's networks may have been removed since it ran, and the
    /// engine would then refuse to start it.
    pub(super) fn leave_stack(&self, id: &str) -> Result<()> {
        Ok(self.wait_for(async {
            let found = self.client.get(&format!("/containers/{id}/json")).await?.unwrap_or_default();
            for network in joined(&found) {
                leave(&self.client, id, network).await?;
            }
            Ok(())
        })?)
    }
}
