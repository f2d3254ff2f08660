//! A workspace's own containers, for `dual status` and `dual down`.

use std::path::Path;

use futures_util::future::join_all;
use serde::Serialize;

use super::owner::{Owner, SERVICE};
use super::{Result, advice, block_on};
use crate::common::model::invocation::Invocation;
use crate::common::model::report;
use crate::host::config::Config;
use crate::host::run::publisher;
use crate::host::state::Home;
use crate::host::state::claims::Kind;
use crate::host::state::files;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::docker::Api;

#[derive(Debug, Serialize)]
pub struct Container {
    pub name: String,
    pub id: String,
    /// The engine's word for it.
    pub state: String,
    pub image: String,
    /// In compose.
    pub service: Option<String>,
}

pub struct Stack {
    owner: Owner,
    is_own: bool,
}

impl Stack {
    pub fn of(home: &Home, root: &Path, invocation: &Invocation) -> Result<Self> {
        let is_own =
            Config::load_at(root, invocation).is_ok_and(|config| config.docker_owner().as_deref() == Some(root));
        Ok(Self { owner: Owner::new(home, root, Api::find(invocation)?, invocation), is_own })
    }

    pub fn containers(&self) -> Result<Vec<Container>> {
        let text = |value: &serde_json::Value| value.as_str().map(String::from);
        let found = block_on(self.owner.containers(self.is_own))?.into_iter();
        Ok(found
            .map(|found| Container {
                state: text(&found.details["State"]).unwrap_or_default(),
                image: text(&found.details["Image"]).unwrap_or_default(),
                service: text(&found.labels[SERVICE]),
                name: found.name,
                id: found.id,
            })
            .collect())
    }

    /// Says which it stopped. None is removed, so one that the engine would remove goes on running.
    pub fn stop(&self) -> Result<Vec<String>> {
        let mut running = self.containers()?;
        running.retain(|container| ["running", "paused", "restarting"].contains(&container.state.as_str()));
        let mut left: Vec<String> = Vec::new();
        block_on(async {
            for container in &running {
                let found = self.owner.inspect(Kind::Container, &container.id).await?;
                if found.is_some_and(|found| found.details["HostConfig"]["AutoRemove"] == true) {
                    left.push(container.name.clone());
                }
            }
            Ok(())
        })?;
        running.retain(|container| !left.contains(&container.name));
        for name in left {
            report::note(format!(
                "left {name} running: it was started with --rm, so `docker stop` would delete it and its unnamed volumes"
            ));
        }
        let stop = async |container: &Container| {
            let ask = async |verb: &str| {
                self.owner.api.ask("POST", &format!("/containers/{}/{verb}", container.id), None).await
            };
            // Podman does not stop a paused one.
            if container.state == "paused" {
                ask("unpause").await?;
            }
            let reply = ask("stop").await?;
            if matches!(reply.status, 204 | 304 | 404) { Ok(()) } else { Err(reply.refusal("stop a container").into()) }
        };
        block_on(async { join_all(running.iter().map(stop)).await.into_iter().collect::<Result<()>>() })?;
        self.close_ports();
        Ok(running.into_iter().map(|container| container.name).collect())
    }

    /// For each of its compose projects, how to go on using it once dual is uninstalled.
    pub fn advice_without_dual(&self) -> Result<Vec<String>> {
        if files::is_absent(&self.owner.root) {
            return Ok(Vec::new());
        }
        advice::without_dual(&self.owner, &block_on(self.owner.containers(self.is_own))?)
    }

    pub fn close_ports(&self) {
        let Owner { home, root, .. } = &self.owner;
        let _ = publisher::ask(home, &WorkspaceDir::of(home, root), publisher::STOP);
    }
}
