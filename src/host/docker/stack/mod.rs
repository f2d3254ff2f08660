//! A workspace's own containers, for `dual status`, `dual down` and `dual prune`.

mod disposal;
mod listing;
mod remains;
pub mod removals;

use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;

pub use self::listing::{Listing, Volume};
pub use self::remains::Remains;
use super::owner::{Found, Owner, SERVICE};
use super::{Result, advice, block_on, stack_socket};
use crate::common::model::grants::Docker;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::report;
use crate::host::config::{Config, last_settings};
use crate::host::daemon::publisher::PublisherClient;
use crate::host::engine::Client;
use crate::host::state::Home;
use crate::host::state::claims::Kind;
use crate::host::state::identity::Identity;

#[derive(Debug, Serialize)]
pub struct Container {
    pub name: String,
    pub id: String,
    /// The engine's word for it.
    pub state: String,
    pub image: String,
    /// Its compose service.
    pub service: Option<String>,
}

impl Container {
    fn new(found: &Found) -> Self {
        let text = |value: &serde_json::Value| value.as_str().map(String::from);
        Self {
            state: text(&found.details["State"]).unwrap_or_default(),
            image: text(&found.details["Image"]).unwrap_or_default(),
            service: text(&found.labels[SERVICE]),
            name: found.name.clone(),
            id: found.id.clone(),
        }
    }
}

pub struct Stack {
    owner: Owner,
    is_present: bool,
    /// The workspace has `docker = "own"`.
    is_own: bool,
    /// The most time that a container gets to stop. With none, each gets as much as it asks for.
    grace: Option<Duration>,
}

impl Stack {
    pub fn of(home: &Home, identity: &Identity, is_present: bool, invocation: &Invocation) -> Result<Self> {
        let root = &identity.root;
        let is_own = last_settings(home, identity).grants.docker == Docker::Own
            || is_present
                && Config::load_at(root, invocation).is_ok_and(|config| config.docker_owner().as_ref() == Some(root));
        let owner = Owner::of(home, identity.clone(), is_present, Client::find(invocation)?, invocation);
        Ok(Self { owner, is_present, is_own, grace: None })
    }

    pub fn with_grace(self, grace: Duration) -> Self {
        Self { grace: Some(grace), ..self }
    }

    /// Its containers in that list, with no request to the engine.
    pub fn among(&self, listing: &Listing) -> Result<Vec<Container>> {
        Ok(self.owner.containers_among(&listing.containers, self.is_own)?.into_iter().map(Container::new).collect())
    }

    /// Returns the names of those that it stopped. None is removed, so one that the engine would remove goes on running.
    /// If that container mounts the guarded socket, the publisher goes on serving it, unless `ends_daemons` is set.
    pub fn stop(&self, ends_daemons: bool) -> Result<Vec<String>> {
        if self.is_present {
            block_on(self.owner.await_pause())?;
        }
        let (running, left) = self.split_running(&block_on(self.owner.containers(self.is_own))?)?;
        for Found { name, .. } in &left {
            report::note(format!(
                "left {name} running: it was started with --rm, so `docker stop` would delete it and its unnamed volumes"
            ));
        }
        let stop = async |container: &Found| {
            let ask = async |verb: &str| {
                self.owner.api.ask("POST", &format!("/containers/{}/{verb}", container.id), None).await
            };
            // Podman does not stop a paused one.
            if container.details["State"]["Paused"] == true {
                ask("unpause").await?;
            }
            let asked_for = container.details["Config"]["StopTimeout"].as_u64().unwrap_or(u64::MAX);
            let limit = self.grace.map(|grace| format!("?t={}", grace.as_secs().min(asked_for)));
            let reply = ask(&format!("stop{}", limit.unwrap_or_default())).await?;
            if matches!(reply.status, 204 | 304 | 404) { Ok(()) } else { Err(reply.refusal("stop a container").into()) }
        };
        block_on(async { join_all(running.iter().map(stop)).await.into_iter().collect::<Result<()>>() })?;
        if ends_daemons || stack_socket::users(&self.owner, &left).is_empty() {
            self.close_ports();
            block_on(stack_socket::remove(&self.owner))?;
        }
        Ok(running.into_iter().map(|container| container.name).collect())
    }

    /// Splits those of the listed containers that run: the inspections of those that can be stopped, and the entries of
    /// those that stopping would delete.
    pub fn split_running(&self, containers: &[Found]) -> Result<(Vec<Found>, Vec<Found>)> {
        let (mut stoppable, mut left) = (Vec::new(), Vec::new());
        block_on(async {
            for listed in containers.iter().filter(|listed| listed.is_active()) {
                match self.owner.inspect(Kind::Container, &listed.id).await? {
                    Some(found) if found.details["HostConfig"]["AutoRemove"] == true => left.push(listed.clone()),
                    found => stoppable.extend(found),
                }
            }
            Ok((stoppable, left))
        })
    }

    /// For each of its compose projects, how to go on using it once dual is uninstalled.
    pub fn advice_without_dual(&self) -> Result<Vec<String>> {
        if !self.is_present {
            return Ok(Vec::new());
        }
        advice::without_dual(&self.owner, &block_on(self.owner.containers(self.is_own))?)
    }

    fn close_ports(&self) {
        PublisherClient::new(&self.owner.home, &self.owner.dir()).stop().or_log("stop the publisher");
    }
}
