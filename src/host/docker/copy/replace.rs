//! The worker's part of `dual reset`.
//!
//! The volumes and their containers stay the same. The copy is made in a directory inside each volume, and takes the
//! place of the old files only once it is whole in all of them. So a reset that fails has lost nothing.

use std::path::Path;

use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::all;
use super::job::Replacement;
use super::source::writes_to;
use super::worker::{Attempt, Worker};
use crate::common::model::logs::OrLog;
use crate::common::model::report::Failure;
use crate::host::docker::owner::{Found, Owner};
use crate::host::docker::proxy::Proxy;
use crate::host::docker::{DockerError, block_on};
use crate::host::engine::EngineRequest;
use crate::host::state::claims::Kind;
use crate::host::state::copies::{Stage, Stopped, Unfinished};
use crate::host::target::docker::Engine;
use crate::host::target::docker::copier::{Copier, Pair, blank, chores};
use crate::host::target::docker::labels::ID_LABEL;

type Result<T, E = Failure> = std::result::Result<T, E>;

impl Worker {
    /// Returns why the copy must be made again, if it must. With no `source`, the volumes become as new ones would be.
    pub(super) fn replace(&self, source: Option<&Path>, volumes: &[Replacement]) -> Result<Option<String>> {
        let (owner, names) = (&self.owner, Vec::from_iter(volumes.iter().map(|volume| volume.name.clone())));
        let containers = block_on(owner.mounting(&names))?;
        let stopped = block_on(to_stop(owner, &containers))?;
        self.note(names.clone(), Stage::Staging, stopped.clone())?;
        let mut pairs = Vec::new();
        for (index, Replacement { name, original, .. }) in volumes.iter().enumerate() {
            let source = match original {
                Some(original) => original.clone(),
                None => {
                    blank::make(&self.engine, &owner.home, &owner.identity.id, index, first_use(&containers, name))?
                }
            };
            pairs.push(Pair { source, destination: name.clone() });
        }
        // This checks for room, and so comes before anything is stopped.
        let copier = Copier::start_beside(&self.engine, &owner.home, &self.copier_name(), &pairs)?;
        block_on(all(stopped.iter().map(|container| stop(owner, container))))?;
        let size = match self.copy(copier, source, &pairs)? {
            Attempt::Whole(size) => size,
            Attempt::Broken(cause) => return Ok(Some(cause)),
        };
        self.caller.check()?;
        self.note(names, Stage::Replacing, stopped)?;
        // From here on the reset can only be completed, so a step that fails is tried once more.
        if let Err(failure) = self.settle() {
            if self.unfinished().read()?.is_none() {
                return Err(failure);
            }
            self.settle().map_err(|failure| {
                Failure::new(format!("the copy is whole, but has not yet replaced the old files: {failure}"))
                    .hint("the next start of the stack completes the reset")
            })?;
        }
        let shown = super::volumes(&Vec::from_iter(volumes.iter().map(|volume| volume.shown.as_str())));
        let text = match source {
            Some(source) => {
                format!("replaced {shown} with a copy from {} ({})", source.display(), HumanBytes(size.bytes))
            }
            None => format!("emptied {shown}"),
        };
        self.caller.note(text, None);
        Ok(None)
    }

    /// Completes a reset whose copy is whole, or else undoes it. The containers then run as they did before.
    pub(super) fn settle_reset(&self, owner: Owner, engine: &Engine, unfinished: &Unfinished) -> Result<()> {
        let (id, is_whole) = (&owner.identity.id, unfinished.stage == Stage::Replacing);
        blank::remove(engine, id, unfinished.volumes.len())?;
        chores::settle_beside(engine, &owner.home, &self.copier_name(), &unfinished.volumes, is_whole)?;
        let (proxy, mut outcome) = (Proxy::for_dual(owner), Ok(()));
        for container in &unfinished.stopped {
            match block_on(start(&proxy, container)) {
                Err(DockerError::Engine(error)) if error.status().is_none() => return Err(error.into()),
                started => outcome = outcome.and(started),
            }
        }
        // A container that cannot start must not keep all others from starting.
        self.unfinished().remove()?;
        outcome.map_err(|error| {
            let state = if is_whole { "are reset" } else { "are as they were" };
            Failure::new(format!("the volumes {state}, but a container did not start again: {error}"))
                .hint("fix that, then start the stack as usual")
        })
    }
}

/// The running containers that mount the volumes, and those that are in their networks, which a restart would leave
/// with none. They are in the order in which they were started.
async fn to_stop(owner: &Owner, mounting: &[Found]) -> Result<Vec<Stopped>, DockerError> {
    let is_active =
        |found: &Found| matches!(found.details["State"]["Status"].as_str(), Some("running" | "paused" | "restarting"));
    let claims = owner.claims()?;
    let refuse = |found: &Found, cause: String, hint: &str| {
        Err(DockerError::Refused(
            Failure::new(format!("cannot reset the volumes: the container {} {cause}", found.name)).hint(hint),
        ))
    };
    for found in mounting {
        let is_own = found.labels[ID_LABEL] == owner.identity.id;
        match owner.holder(Kind::Container, &found.labels, &claims) {
            _ if is_own => {}
            Some(other) if !other.is_me() => {
                return refuse(found, format!("uses one, and belongs to {other}"), "remove that container first");
            }
            None if is_active(found) => {
                return refuse(found, "uses one, and is not this workspace's".into(), "stop it first");
            }
            _ => {}
        }
    }
    let mut active: Vec<Found> = mounting.iter().filter(|found| is_active(found)).cloned().collect();
    for listed in owner.api.list("/containers/json").await?.into_iter().map(Found::new) {
        let host =
            listed.details["HostConfig"]["NetworkMode"].as_str().and_then(|mode| mode.strip_prefix("container:"));
        if active.iter().any(|found| Some(found.id.as_str()) == host)
            && active.iter().all(|found| found.id != listed.id)
        {
            active.extend(owner.inspect(Kind::Container, &listed.id).await?);
        }
    }
    if let Some(found) = active.iter().find(|found| found.details["HostConfig"]["AutoRemove"] == true) {
        return refuse(found, "was started with --rm, so stopping it would delete it".into(), "end it first");
    }
    active.sort_by_key(|found| {
        found.details["State"]["StartedAt"].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok())
    });
    // A container cannot start before the one whose network it has.
    active.sort_by_key(|found| {
        found.details["HostConfig"]["NetworkMode"].as_str().is_some_and(|mode| mode.starts_with("container:"))
    });
    let stopped = |found: Found| Stopped {
        was_paused: found.details["State"]["Status"] == "paused",
        restart_policy: found.details["HostConfig"]["RestartPolicy"].clone(),
        id: found.id,
    };
    Ok(active.into_iter().map(stopped).collect())
}

/// The image and the mount point from which the engine would fill the volume if it were new.
fn first_use<'a>(containers: &'a [Found], volume: &str) -> Option<(&'a str, &'a str)> {
    let mut writers: Vec<&Found> = containers.iter().filter(|found| writes_to(found, volume)).collect();
    writers
        .sort_by_key(|found| found.details["Created"].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok()));
    writers.into_iter().find_map(|Found { details, .. }| {
        let asked = |name: &str| details["HostConfig"][name].as_array().into_iter().flatten();
        let is_off = asked("Mounts").any(|it| it["Source"] == volume && it["VolumeOptions"]["NoCopy"] == true);
        let mount = details["Mounts"].as_array()?.iter().find(|mount| mount["Name"] == volume)?;
        let is_off = is_off || mount["Mode"].as_str().is_some_and(|mode| mode.contains("nocopy"));
        details["Image"].as_str().zip(mount["Destination"].as_str()).filter(|_| !is_off)
    })
}

/// The engine starts a container with the policy `always` after a crash even if it was stopped, so that is turned off.
async fn stop(owner: &Owner, container: &Stopped) -> Result<(), DockerError> {
    set_restart_policy(owner, container, json!({ "Name": "no" })).await;
    let request =
        |verb: &str| EngineRequest::new("stop a container", "POST", &format!("/containers/{}/{verb}", container.id));
    // Podman does not stop a paused container.
    if container.was_paused {
        owner.api.fetch(&request("unpause")).await?;
    }
    Ok(owner.api.fetch(&request("stop")).await.map(drop)?)
}

async fn start(proxy: &Proxy, container: &Stopped) -> Result<(), DockerError> {
    let owner = &proxy.owner;
    let Some(found) = owner.inspect(Kind::Container, &container.id).await? else { return Ok(()) };
    set_restart_policy(owner, container, container.restart_policy.clone()).await;
    if found.details["State"]["Status"] == "paused" {
        return Ok(());
    }
    proxy.start_container(&container.id).await?;
    if container.was_paused {
        owner
            .api
            .fetch(&EngineRequest::new(
                "pause a container again",
                "POST",
                &format!("/containers/{}/pause", container.id),
            ))
            .await?;
    }
    Ok(())
}

/// Older releases of Podman cannot change the policy, but they start nothing by themselves either.
async fn set_restart_policy(owner: &Owner, container: &Stopped, policy: Value) {
    if container.restart_policy["Name"] == "always" {
        let request =
            EngineRequest::new("set a restart policy", "POST", &format!("/containers/{}/update", container.id));
        owner.api.fetch(&request.json(&json!({ "RestartPolicy": policy }))).await.or_log("change a container");
    }
}
