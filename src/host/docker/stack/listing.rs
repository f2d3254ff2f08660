//! What an engine has, asked once for any number of workspaces.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::host::config::{grants, last_settings};
use crate::host::docker::images::all_tags;
use crate::host::docker::owner::{Found, OWNER};
use crate::host::docker::{Result, block_on};
use crate::host::engine::Client;
use crate::host::state::Home;
use crate::host::state::claims::{self, Claim, Kind};
use crate::host::state::identity::Identity;
use crate::host::target::docker::labels::ID_LABEL;

/// An older engine measures its disk for one client at a time, and refuses the others.
const TURN_TIMEOUT: Duration = Duration::from_secs(120);
/// It also fails if a container or a volume is removed meanwhile.
const MEASURING_RETRIES: u32 = 5;

/// Only the containers are listed at once. All else is asked for when it is first needed.
pub struct Listing {
    api: Client,
    /// In any state.
    pub(super) containers: Vec<Found>,
    volumes: OnceCell<Vec<Found>>,
    networks: OnceCell<Vec<Found>>,
    tags: OnceCell<BTreeSet<String>>,
    sizes: OnceCell<HashMap<String, u64>>,
    shared_names: OnceCell<HashSet<String>>,
}

#[derive(Debug, Serialize)]
pub struct Volume {
    pub name: String,
    /// `None` if the engine cannot tell, as for a volume of another driver.
    pub bytes: Option<u64>,
}

impl Listing {
    pub fn take(invocation: &Invocation) -> Result<Self> {
        let api = Client::find(invocation)?;
        let containers = list(&api, "/containers/json?all=1")?;
        let (volumes, networks, tags, sizes, shared_names) = Default::default();
        Ok(Self { api, containers, volumes, networks, tags, sizes, shared_names })
    }

    /// Whether dual has made a container for the workspace. The label alone would not show that, because labels pass
    /// on to an image that is committed from a container, and from there to other containers.
    pub fn has_container_of(&self, identity: &Identity) -> bool {
        self.containers.iter().any(|found| found.name == identity.id && found.labels[ID_LABEL] == identity.id)
    }

    /// The ids of the workspaces for whose containers dual has made a volume.
    pub fn workspaces_with_volumes(&self) -> Result<HashSet<String>> {
        Ok(self.volumes()?.iter().filter_map(|found| found.labels[ID_LABEL].as_str()).map(String::from).collect())
    }

    /// The engine reads all of its volumes to answer, which can be slow. With no names, it is not asked.
    pub fn with_sizes(&self, names: &[String]) -> Vec<Volume> {
        let sizes = || self.sizes.get_or_init(|| self.measure().or_log("measure the volumes").unwrap_or_default());
        names.iter().map(|name| Volume { name: name.clone(), bytes: sizes().get(name).copied() }).collect()
    }

    /// Frees the names of a checkout that is gone under which the engine has nothing any more. A project's name is free
    /// once all of the checkout's other names are.
    pub fn free_unused_names(&self, home: &Home, gone: &Identity) -> Result<()> {
        let label = gone.label();
        if claims::all(home)?.iter().all(|claim| claim.owner != label) {
            return Ok(());
        }
        let things = self.things()?;
        // Only its claim says that a volume which the checkout made is an external one.
        let is_labelled =
            |found: &&Found| found.labels[OWNER].as_str().is_some_and(|theirs| label.as_os_str() == theirs);
        let made: Vec<&Found> = self.volumes()?.iter().chain(self.networks()?).filter(is_labelled).collect();
        let is_in_use = |claim: &Claim| {
            things.contains(&(claim.kind, &*claim.actual))
                && (!claim.is_external || made.iter().any(|found| found.name == claim.actual))
        };
        Ok(claims::update(home, |claims| {
            let has_things = claims.iter().any(|claim| claim.owner == label && is_in_use(claim));
            claims
                .retain(|claim| claim.owner != label || is_in_use(claim) || claim.kind == Kind::Project && has_things);
        })?)
    }

    pub(super) fn volumes(&self) -> Result<&Vec<Found>> {
        once(&self.volumes, || list(&self.api, "/volumes"))
    }

    pub(super) fn networks(&self) -> Result<&Vec<Found>> {
        once(&self.networks, || list(&self.api, "/networks"))
    }

    pub(super) fn tags(&self) -> Result<&BTreeSet<String>> {
        once(&self.tags, || Ok(block_on(all_tags(&self.api))?.into_keys().collect()))
    }

    /// The volumes and networks that any workspace lists under `shared`, or did when it was last seen.
    pub(super) fn shared_names(&self, home: &Home, invocation: &Invocation) -> Result<&HashSet<String>> {
        let shared = |identity: &Identity| match identity.present_root(home) {
            Some(root) => grants::shared(home, &root, invocation),
            None => last_settings(home, identity).shared,
        };
        once(&self.shared_names, || Ok(Identity::each(home)?.flatten().flat_map(|it| shared(&it).names).collect()))
    }

    fn measure(&self) -> Result<HashMap<String, u64>> {
        let (deadline, mut retries) = (Instant::now() + TURN_TIMEOUT, 0..MEASURING_RETRIES);
        block_on(async {
            loop {
                let reply = self.api.ask("GET", "/system/df?type=volume", None).await?;
                let is_busy = reply.body["message"].as_str().is_some_and(|said| said.contains("already running"));
                match reply.status {
                    200 => {
                        // From Docker 29 on, the list is in an object of its own.
                        let lists = [&reply.body["Volumes"], &reply.body["VolumeUsage"]["Items"]];
                        let listed = lists.into_iter().filter_map(|list| list.as_array()).flatten();
                        let sizes = listed
                            .filter_map(|it| Some((it["Name"].as_str()?.into(), it["UsageData"]["Size"].as_u64()?)));
                        return Ok(sizes.collect());
                    }
                    _ if is_busy && Instant::now() < deadline || retries.next().is_some() => {
                        tokio::time::sleep(Duration::from_millis(200)).await
                    }
                    _ => return Err(reply.refusal("measure the volumes").into()),
                }
            }
        })
    }

    /// Every name on the engine, and every compose project that has a thing there.
    fn things(&self) -> Result<HashSet<(Kind, &str)>> {
        let mut things: HashSet<(Kind, &str)> = HashSet::new();
        let (volumes, networks) = (self.volumes()?, self.networks()?);
        for (kind, all) in [(Kind::Container, &self.containers), (Kind::Volume, volumes), (Kind::Network, networks)] {
            for found in all {
                things.insert((kind, &found.name));
                things.extend(found.project().map(|project| (Kind::Project, project)));
            }
        }
        things.extend(self.tags()?.iter().map(|tag| (Kind::Image, tag.as_str())));
        Ok(things)
    }
}

fn once<T>(cell: &OnceCell<T>, ask: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(known) => Ok(known),
        None => ask().map(|answer| cell.get_or_init(|| answer)),
    }
}

fn list(api: &Client, target: &str) -> Result<Vec<Found>> {
    block_on(async { Ok(api.list(target).await?.into_iter().map(Found::new).collect()) })
}
