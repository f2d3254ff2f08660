//! Decides which of a workspace's volumes `dual reset` replaces, and with what. Nothing is changed before `Plan::run`.

use std::path::Path;

use super::fit::{self, Misfit};
use super::job::{Job, Replacement};
use super::source::{Source, first_compose_file};
use super::{COMPOSE_KEY, COPIED_FROM, client};
use crate::common::model::report::{self, Failure};
use crate::host::docker::owner::{Found, Owner};
use crate::host::docker::{DockerError, Result, block_on};
use crate::host::policy::api::is_id;
use crate::host::state::claims::Kind;
use crate::host::target::docker::labels::{HELPER_LABEL, ID_LABEL};

/// What takes the place of the volumes' files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin<'a> {
    Main,
    /// The workspace in that directory. The user has chosen it, so its images do not matter.
    Named(&'a Path),
    Empty,
}

pub struct Plan<'a> {
    owner: &'a Owner,
    source: Option<Source<'a>>,
    volumes: Vec<Replacement>,
    /// Those of the volumes that did not begin as a copy, and so may hold the only instance of some data.
    pub originals: Vec<String>,
    /// Why each other volume of the workspace stays as it is.
    kept: Vec<String>,
}

impl<'a> Plan<'a> {
    /// `None` if the workspace has no volumes but those in `left_out`.
    pub fn make(owner: &'a Owner, origin: Origin<'_>, left_out: &[&str]) -> Result<Option<Self>> {
        owner.check_checkout()?;
        let source = match origin {
            Origin::Main => Some(main_source(owner)?),
            Origin::Named(root) => Some(Source::at(owner, root)?),
            Origin::Empty => None,
        };
        block_on(async {
            owner.settle_copies().await?;
            let (mut own, claims) = (owner.own_volumes().await?, owner.claims()?);
            own.retain(|volume| !left_out.contains(&owner.wanted(Kind::Volume, &volume.name, &claims).as_str()));
            let mut plan = Self { owner, source, volumes: Vec::new(), originals: Vec::new(), kept: Vec::new() };
            // A volume that was not copied along with the others would not fit, or had no original.
            let keeps_originals = origin == Origin::Main && own.iter().any(is_copy);
            for volume in &own {
                plan.add(volume, origin, keeps_originals).await?;
            }
            if !own.is_empty() && plan.volumes.is_empty() {
                let message = format!("no volume can be reset: {}", plan.kept.join("; "));
                return Err(refusal(message, "`dual reset --empty` empties any volume that has no driver options"));
            }
            Ok((!own.is_empty()).then_some(plan))
        })
    }

    async fn add(&mut self, volume: &Found, origin: Origin<'_>, keeps_originals: bool) -> Result<()> {
        let (owner, claims) = (self.owner, self.owner.claims()?);
        let shown = volume.labels[COMPOSE_KEY].as_str();
        let shown = shown.map_or_else(|| owner.wanted(Kind::Volume, &volume.name, &claims), String::from);
        let mut keep = |cause: &dyn std::fmt::Display| {
            self.kept.push(format!("the volume {shown} stays as it is, because {cause}"));
            Ok(())
        };
        if fit::has_driver(&volume.details) {
            return keep(&Misfit::Driver);
        } else if keeps_originals && !is_copy(volume) {
            return keep(&"it did not begin as a copy");
        }
        let mut original = None;
        if let Some(source) = &self.source {
            let containers = owner.mounting(std::slice::from_ref(&volume.name)).await?;
            let Some(found) = counterpart(source, volume, &containers).await? else {
                return keep(&format!("{} has no such volume", source.theirs.root.display()));
            };
            let mut mounts = containers.iter().filter_map(|it| it.details["Mounts"].as_array()).flatten();
            let built = mounts
                .find_map(|it| fit::build_directory(it["Destination"].as_str()?).filter(|_| it["Name"] == volume.name));
            if let Some(misfit) = fit::has_driver(&found.details).then_some(Misfit::Driver).or(built) {
                return keep(&misfit);
            }
            let theirs = source.theirs.mounting(std::slice::from_ref(&found.name)).await?;
            let theirs = source.theirs.writers_among(&theirs, &found.name)?;
            if origin == Origin::Main
                && let Some(misfit) = fit::other_image(&owner.writers_among(&containers, &volume.name)?, &theirs)
            {
                let hint = format!("{}; `dual reset --empty` gives empty volumes", source.way_to_copy_anyway());
                return Err(refusal(format!("cannot reset the volume {shown}, because {misfit}"), hint));
            }
            original = Some(found.name);
        }
        if !is_copy(volume) {
            self.originals.push(shown.clone());
        }
        self.volumes.push(Replacement { name: volume.name.clone(), shown, original });
        Ok(())
    }

    /// The engine's names of the volumes that are replaced.
    pub fn names(&self) -> Vec<String> {
        self.volumes.iter().map(|volume| volume.name.clone()).collect()
    }

    /// Returns the ids of the containers that ran with the volumes, and that have been started again.
    pub fn run(self) -> Result<Vec<String>> {
        let (names, source) = (self.names(), self.source.map(|source| source.theirs.root));
        block_on(async {
            client::run(self.owner, &Job::Replace { source, volumes: self.volumes }).await?;
            self.kept.into_iter().for_each(report::note);
            let mut containers = self.owner.mounting(&names).await?;
            containers.retain(|found| found.details["State"]["Status"] == "running");
            Ok(containers.into_iter().map(|found| found.id).collect())
        })
    }
}

fn main_source(owner: &Owner) -> Result<Source<'_>> {
    let ways = "`dual reset --from NAME` copies a worktree's volumes, and `dual reset --empty` empties these";
    match Source::main(owner)? {
        Some(main) if main.theirs.root != owner.root => Ok(main),
        Some(_) => Err(refusal("this is the main checkout, so there is none to copy from", ways)),
        None => Err(refusal("there is no main checkout to copy from", ways)),
    }
}

/// The source's volume that stands for this one. `containers` are those that mount this one.
async fn counterpart(source: &Source<'_>, volume: &Found, containers: &[Found]) -> Result<Option<Found>> {
    // Copies go back to one volume of the main checkout's, whatever each checkout calls its project.
    let first = |volume: &Found| volume.labels[COPIED_FROM].as_str().unwrap_or(&volume.name).to_string();
    if let Some(related) = source.theirs.own_volumes().await?.into_iter().find(|theirs| first(theirs) == first(volume))
    {
        return Ok(Some(related));
    }
    let (own, claims) = (source.own, source.own.claims()?);
    let wanted = own.wanted(Kind::Volume, &volume.name, &claims);
    let mut names = source.spellings(&wanted);
    if let Some(project) = volume.project().map(|project| own.wanted(Kind::Project, project, &claims))
        && wanted.contains(&project)
        && let Some(file) = containers.iter().find_map(first_compose_file)
    {
        names.extend(source.projects_of(&file).await?.iter().map(|theirs| wanted.replacen(&project, theirs, 1)));
    }
    source.volume(names).await
}

fn is_copy(volume: &Found) -> bool {
    volume.labels[COPIED_FROM].is_string()
}

fn refusal(message: impl Into<String>, hint: impl Into<String>) -> DockerError {
    DockerError::Refused(Failure::new(message).hint(hint))
}

impl Owner {
    /// The named volumes of the workspace's stack, without those that are external or shared.
    pub async fn own_volumes(&self) -> Result<Vec<Found>> {
        let (claims, shared) = (self.claims()?, self.shared());
        let mut all: Vec<Found> = self.api.list("/volumes").await?.into_iter().map(Found::new).collect();
        all.retain(|found| {
            let claim = self.own_claim(Kind::Volume, &found.name, &claims).filter(|claim| claim.actual == found.name);
            let is_duals = [HELPER_LABEL, ID_LABEL].iter().any(|label| found.labels[label].is_string());
            claim.map_or_else(|| self.owns(Kind::Volume, &found.labels, &claims), |claim| !claim.is_external)
                && !is_duals
                && !is_id(&found.name)
                && !shared.has_name(&found.name)
        });
        all.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(all)
    }
}
