//! What the proxy does so that a workspace and its stack reach each other by the time that a client could try.

use std::path::PathBuf;

use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use super::create::object;
use super::{Action, Proxy, Reviewed};
use crate::common::model::logs::OrLog;
use crate::common::model::report::{self, Context};
use crate::host::docker::network::joining::{self, Leave};
use crate::host::docker::network::{self, host_name};
use crate::host::docker::owner::Found;
use crate::host::docker::ports;
use crate::host::policy::api::set_field;
use crate::host::run::publisher;

impl Proxy {
    /// Puts `host.docker.internal` in a request for a container.
    pub(super) async fn name_the_host(&self, body: &mut Value, project: Option<&str>) -> Reviewed<()> {
        let Some(change) = host_name::change(&self.owner, body, project).await? else { return Ok(()) };
        set_field(object(body, "HostConfig"), "ExtraHosts", json!(change.extra_hosts));
        if let Some(address) = change.address {
            object(body, "Labels")[host_name::ADDRESS] = json!(address);
        }
        if let Some(network) = change.route {
            let endpoints = object(object(body, "NetworkingConfig"), "EndpointsConfig");
            let has_priority = |endpoint: &Value| endpoint["GwPriority"].as_i64().is_some_and(|priority| priority != 0);
            if !endpoints.as_object().is_some_and(|all| all.values().any(has_priority))
                && let Some(endpoint) = endpoints.get_mut(&network).filter(|endpoint| endpoint.is_object())
            {
                endpoint["GwPriority"] = 1.into();
            }
        }
        Ok(())
    }

    /// For a request that removes networks, or looks at one as compose does before it removes it. The workspace's
    /// container must not be what keeps a network in use.
    pub(super) async fn release_networks(&self) -> Action {
        joining::update(&self.owner, true, Leave::WhenIdle).await.or_log("leave the stack's networks");
        Action::Forward
    }

    /// Like `release_networks`, for a removal that may come just after the networks' last container has stopped.
    pub(super) async fn release_stopped_networks(&self) -> Reviewed<Action> {
        // Each inspection brings the engine's list up to date.
        for listed in self.owner.containers(true).await?.iter().filter(|listed| listed.is_active()) {
            self.owner.if_running(listed).await?;
        }
        Ok(self.release_networks().await)
    }

    /// Tells the publishers of a container that is about to start, has started, or has joined a network. A sibling that
    /// made one of the container's networks must leave it, or the container's names would answer that sibling.
    pub(super) async fn announce(&self, container: &Found) -> report::Result<()> {
        let has_networks = network::network_names(container).next().is_some();
        let mut bindings = container.details["NetworkSettings"]["Ports"].as_object().into_iter().flatten();
        // A container that has exited has no bindings, but the workspace keeps its claim to the released ports.
        let has_ports = !ports::released(&container.labels).is_empty()
            || bindings.any(|(_, list)| list.as_array().is_some_and(|list| !list.is_empty()));
        if !has_networks && !has_ports {
            return Ok(());
        }
        let mut roots =
            if has_networks { network::siblings_with_networks_of(&self.owner, container).await? } else { Vec::new() };
        roots.push(self.owner.root.clone());
        self.refresh_publishers(roots).await
    }

    pub(super) async fn refresh_publishers(&self, roots: Vec<PathBuf>) -> report::Result<()> {
        let (home, invocation) = (self.owner.home.clone(), self.owner.invocation.clone());
        let refresh =
            move || roots.iter().map(|root| publisher::refresh(&home, root, &invocation)).fold(Ok(()), Result::and);
        spawn_blocking(refresh).await.context("wait for the publisher")?.context("reach the publisher")
    }
}
