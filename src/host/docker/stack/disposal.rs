//! The requests that put the stack of a checkout that is gone to rest, and those that delete it. Each may be repeated, and
//! may meet another process's, so a thing that is not there any more is no error.

use serde_json::{Value, json};

use super::{Remains, Stack};
use crate::common::model::logs::OrLog;
use crate::host::docker::owner::Found;
use crate::host::docker::{Result, block_on};
use crate::host::engine::{EngineRequest, IfFound};
use crate::host::state::claims::Kind;
use crate::host::target::docker::networks;

impl Stack {
    /// Only a container knows its unnamed volumes, so call this before it is removed.
    pub fn note_unnamed_volumes(&self, container: &Found) -> Result<()> {
        Ok(self.owner.dir().keep_unnamed_volumes(self.unnamed_volumes_of(container)?)?)
    }

    /// A dev container's service is both dual's own container and one of the stack's.
    pub fn note_unnamed_volumes_of_own_container(&self, remains: &Remains) -> Result<()> {
        let mut own = remains.containers.iter().filter(|found| found.name == self.owner.identity.id);
        own.try_for_each(|found| self.note_unnamed_volumes(found))
    }

    /// The engine would otherwise start a stopped container again at its own next start.
    pub fn end_restart_policies(&self, containers: &[Found]) -> Result<()> {
        block_on(async {
            for listed in containers {
                let Some(found) = self.owner.inspect(Kind::Container, &listed.id).await? else { continue };
                if found.details["HostConfig"]["RestartPolicy"]["Name"]
                    .as_str()
                    .is_some_and(|it| !["", "no"].contains(&it))
                {
                    let (path, body) =
                        (format!("/containers/{}/update", found.id), json!({ "RestartPolicy": { "Name": "no" } }));
                    // Podman before version 5.1 cannot change a restart policy.
                    self.post("end a restart policy", &path, body).await.or_log("keep a container stopped");
                }
            }
            Ok(())
        })
    }

    /// Removes the network, on which none of the `containers` runs. They move to a built-in network first, because a
    /// container whose network is gone cannot be started, and someone may yet want a dump of its database.
    pub fn free_network(&self, network: &Found, containers: &[Found]) -> Result<()> {
        let built_in = if network.details["Internal"] == true { "none" } else { "bridge" };
        block_on(async {
            for listed in containers.iter().filter(|listed| listed.is_on(network)) {
                networks::leave(&self.owner.api, &listed.id, &network.name).await.or_log("free a stopped container");
                let Some(found) = self.owner.inspect(Kind::Container, &listed.id).await? else { continue };
                if found.details["NetworkSettings"]["Networks"].as_object().is_none_or(|others| others.is_empty()) {
                    let (path, body) = (format!("/networks/{built_in}/connect"), json!({ "Container": found.id }));
                    self.post("connect a container", &path, body).await.or_log("keep a container startable");
                }
            }
            Ok(())
        })?;
        self.delete(EngineRequest::new("remove a network", "DELETE", &format!("/networks/{}", network.id)))
    }

    /// The engine refuses if this is the last tag of an image that a container has.
    pub fn remove_tag(&self, tag: &str) -> Result<()> {
        self.delete(EngineRequest::new("remove an image", "DELETE", &format!("/images/{tag}")))
    }

    async fn post(&self, action: &'static str, path: &str, body: Value) -> Result<()> {
        self.owner.api.fetch(&EngineRequest::new(action, "POST", path).json(&body)).await.if_found()?;
        Ok(())
    }

    fn delete(&self, request: EngineRequest) -> Result<()> {
        block_on(async { Ok(self.owner.api.fetch(&request).await.if_found().map(drop)?) })
    }
}
