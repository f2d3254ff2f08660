//! What an engine has, asked once for any number of workspaces.

use std::collections::HashSet;

use crate::common::model::invocation::Invocation;
use crate::host::docker::images::all_tags;
use crate::host::docker::owner::Found;
use crate::host::docker::{Result, block_on};
use crate::host::engine::Client;
use crate::host::state::Home;
use crate::host::state::claims::{self, Claim, Kind};
use crate::host::state::identity::Identity;
use crate::host::target::docker::labels::ID_LABEL;

pub struct Listing {
    api: Client,
    /// In any state.
    pub(super) containers: Vec<Found>,
}

impl Listing {
    pub fn take(invocation: &Invocation) -> Result<Self> {
        let api = Client::find(invocation)?;
        let containers = list(&api, "/containers/json?all=1")?;
        Ok(Self { api, containers })
    }

    /// Whether dual has made a container for the workspace. The label alone would not show that, because labels pass
    /// on to an image that is committed from a container, and from there to other containers.
    pub fn has_container_of(&self, identity: &Identity) -> bool {
        self.containers.iter().any(|found| found.name == identity.id && found.labels[ID_LABEL] == identity.id)
    }

    /// The ids of the workspaces for whose containers dual has made a volume.
    pub fn workspaces_with_volumes(&self) -> Result<HashSet<String>> {
        let volumes = list(&self.api, "/volumes")?;
        Ok(volumes.iter().filter_map(|found| found.labels[ID_LABEL].as_str()).map(String::from).collect())
    }

    /// Frees the names of these removed worktrees under which the engine has nothing any more. A project's name is
    /// free once all of its worktree's other names are.
    pub fn free_unused_names(&self, home: &Home, removed: &[&Identity]) -> Result<()> {
        let labels: HashSet<_> = removed.iter().map(|identity| identity.label()).collect();
        if claims::all(home)?.iter().all(|claim| !labels.contains(&claim.owner)) {
            return Ok(());
        }
        let things = self.things()?;
        let is_in_use = |claim: &Claim| !claim.is_external && things.contains(&(claim.kind, claim.actual.clone()));
        Ok(claims::update(home, |claims| {
            let with_things: HashSet<_> = claims.iter().filter(|it| is_in_use(it)).map(|it| it.owner.clone()).collect();
            claims.retain(|claim| {
                let is_projects = claim.kind == Kind::Project && with_things.contains(&claim.owner);
                !labels.contains(&claim.owner) || is_in_use(claim) || is_projects
            });
        })?)
    }

    /// Every name on the engine, and every compose project that has a thing there.
    fn things(&self) -> Result<HashSet<(Kind, String)>> {
        let (volumes, networks) = (list(&self.api, "/volumes")?, list(&self.api, "/networks")?);
        let mut things: HashSet<(Kind, String)> = HashSet::new();
        for (kind, all) in [(Kind::Container, &self.containers), (Kind::Volume, &volumes), (Kind::Network, &networks)] {
            for found in all {
                things.insert((kind, found.name.clone()));
                things.extend(found.project().map(|project| (Kind::Project, project.into())));
            }
        }
        things.extend(block_on(all_tags(&self.api))?.into_keys().map(|tag| (Kind::Image, tag)));
        Ok(things)
    }
}

fn list(api: &Client, target: &str) -> Result<Vec<Found>> {
    block_on(async { Ok(api.list(target).await?.into_iter().map(Found::new).collect()) })
}
