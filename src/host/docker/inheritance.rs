//! Decides which workspace gets a name as the project's files spell it, and with that name any data that is under it.

use std::collections::HashSet;
use std::path::Path;

use super::owner::{Found, Holder, OWNER, Owner, PROJECT, WORKING_DIRECTORY, real_path};
use super::{DockerError, Result};
use crate::common::model::report::{self, Failure};
use crate::host::compose::project_name;
use crate::host::config::place::Place;
use crate::host::state::claims::{self, Claim, Kind};
use crate::host::state::files;
use crate::host::state::git::{Repository, main_checkout};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Whose {
    Mine,
    MainCheckouts,
    Others,
}

/// What the engine shows of a thing that has the name already.
#[derive(Debug, Default)]
struct Evidence {
    /// Whose the thing is by its own labels, and by those of the containers that use it.
    labelled: Vec<Whose>,
    /// The checkout whose compose project made it.
    maker: Option<Whose>,
}

/// Whether the workspace may have the name as it is written.
fn keeps_name(evidence: &Evidence, by_default: bool) -> bool {
    match &evidence.labelled[..] {
        [] => evidence.maker.map_or(by_default, |maker| maker == Whose::Mine),
        // The labels can be mixed, because before dual a second worktree's `up` replaced only some of the containers.
        labelled => labelled.contains(&Whose::Mine) && !labelled.contains(&Whose::MainCheckouts),
    }
}

/// A name that the workspace asks for, and what has been found out about it.
pub struct Wish {
    kind: Kind,
    wanted: String,
    outcome: Outcome,
}

enum Outcome {
    /// This is the name, and the list needs no change.
    Settled(String),
    /// This is the name, and the list must say so.
    Noted { actual: String, is_external: bool },
    /// The workspace gets the plain name if it may have it and no other has claimed it, and otherwise its suffix.
    Open { may_have_plain: bool, expects_plain: bool },
}

impl Wish {
    /// A name that every checkout has alike.
    pub fn shared(kind: Kind, wanted: &str) -> Self {
        Self { kind, wanted: wanted.into(), outcome: Outcome::Settled(wanted.into()) }
    }

    /// A name that follows from another, or that the workspace only uses. `own` are the workspace's claims.
    pub fn known(kind: Kind, wanted: &str, actual: String, is_external: bool, own: &[Claim]) -> Self {
        let is_listed = own.iter().any(|claim| {
            claim.kind == kind && claim.wanted == wanted && claim.actual == actual && claim.is_external == is_external
        });
        let outcome = if is_listed { Outcome::Settled(actual) } else { Outcome::Noted { actual, is_external } };
        Self { kind, wanted: wanted.into(), outcome }
    }
}

impl Owner {
    /// Finds out whether the workspace may have a name as it is written. `by_default` decides where nothing tells.
    pub async fn wish(&self, kind: Kind, wanted: &str, by_default: bool, own: &[Claim]) -> Result<Wish> {
        let outcome = match self.own_claim(kind, wanted, own).filter(|claim| !claim.is_external) {
            Some(claim) => Outcome::Settled(claim.actual.clone()),
            None if kind == Kind::Image => Outcome::Noted { actual: self.new_tag(wanted)?, is_external: false },
            None => Outcome::Open {
                may_have_plain: wanted.contains(&self.suffix())
                    || wanted.contains(&self.identity.id)
                    || keeps_name(&self.evidence(kind, wanted, own).await?, by_default),
                expects_plain: by_default,
            },
        };
        Ok(Wish { kind, wanted: wanted.into(), outcome })
    }

    /// Returns the engine's name for each wish, which the workspace keeps from here on. The list is written at most once.
    pub fn grant(&self, wishes: &[Wish]) -> Result<Vec<String>> {
        let settled = |wish: &Wish| if let Outcome::Settled(name) = &wish.outcome { Some(name.clone()) } else { None };
        if let Some(names) = wishes.iter().map(settled).collect() {
            return Ok(names);
        }
        let label = self.label();
        Ok(claims::update(&self.home, |claims| {
            let mut own: Vec<Claim> = claims.extract_if(.., |claim| claim.owner == label).collect();
            let taken: HashSet<(Kind, &str)> =
                claims.iter().filter(|claim| !claim.is_external).map(|claim| (claim.kind, &*claim.actual)).collect();
            let names = wishes.iter().map(|wish| self.grant_one(wish, &mut own, &taken)).collect();
            claims.extend(own);
            names
        })?)
    }

    /// `taken` are the names that other workspaces have.
    fn grant_one(&self, wish: &Wish, own: &mut Vec<Claim>, taken: &HashSet<(Kind, &str)>) -> String {
        let (kind, wanted) = (wish.kind, wish.wanted.as_str());
        let (actual, is_external) = match &wish.outcome {
            Outcome::Settled(actual) => return actual.clone(),
            Outcome::Noted { actual, is_external } => (actual.clone(), *is_external),
            // Another command of this workspace's may have been first.
            Outcome::Open { .. }
                if let Some(claim) = self.own_claim(kind, wanted, own).filter(|it| !it.is_external) =>
            {
                return claim.actual.clone();
            }
            Outcome::Open { may_have_plain: true, .. } if !taken.contains(&(kind, wanted)) => (wanted.into(), false),
            Outcome::Open { expects_plain, .. } => {
                let actual = format!("{wanted}{}", self.suffix());
                if kind == Kind::Volume && *expects_plain {
                    report::note(format!(
                        "the volume `{wanted}` is another checkout's, so this workspace's is `{actual}`"
                    ));
                }
                (actual, false)
            }
        };
        claims::put(
            own,
            Claim { owner: self.label(), kind, wanted: wanted.into(), actual: actual.clone(), is_external },
        );
        actual
    }

    /// Notes that the workspace has this name for a thing.
    pub async fn note(&self, kind: Kind, wanted: &str, actual: &str) -> Result<()> {
        let claim =
            Claim { owner: self.label(), kind, wanted: wanted.into(), actual: actual.into(), is_external: false };
        self.change_claims(|claims| claims::put(claims, claim)).await
    }

    /// The broker calls it, so it must not block the runtime.
    pub async fn change_claims(&self, change: impl FnOnce(&mut Vec<Claim>) + Send + 'static) -> Result<()> {
        let home = self.home.clone();
        let changed = tokio::task::spawn_blocking(move || claims::update(&home, change)).await;
        Ok(changed.map_err(std::io::Error::from).map_err(DockerError::io("note a name"))??)
    }

    /// The claims of this workspace alone.
    pub fn own_claims(&self) -> Result<Vec<Claim>> {
        let label = self.label();
        Ok(self.claims()?.iter().filter(|claim| claim.owner == label).cloned().collect())
    }

    pub fn own_claim<'a>(&self, kind: Kind, name: &str, claims: &'a [Claim]) -> Option<&'a Claim> {
        claims::own(claims, &self.label(), kind, name)
    }

    pub fn other_claim<'a>(&self, kind: Kind, name: &str, claims: &'a [Claim]) -> Option<&'a Claim> {
        claims::of_others(claims, &self.label(), kind, name).next()
    }

    pub async fn project_containers(&self, project: &str) -> Result<Vec<Found>> {
        let mut all = self.list(Kind::Container, &format!("{PROJECT}={project}")).await?;
        all.retain(|found| found.labels[WORKING_DIRECTORY].is_string());
        Ok(all)
    }

    async fn evidence(&self, kind: Kind, name: &str, claims: &[Claim]) -> Result<Evidence> {
        let things = match kind {
            Kind::Project => match self.project_containers(name).await? {
                none if none.is_empty() => self.list(Kind::Volume, &format!("{PROJECT}={name}")).await?,
                containers => containers,
            },
            _ => self.inspect(kind, name).await?.into_iter().filter(|found| found.name == name).collect(),
        };
        let mut labelled: Vec<Whose> = things.iter().filter_map(|found| self.whose(found)).collect();
        if kind == Kind::Volume {
            labelled.extend(self.users(name).await?);
        }
        let project = match things.first().and_then(Found::project) {
            Some(project) if kind != Kind::Project && labelled.is_empty() => project,
            _ => return Ok(Evidence { labelled, maker: None }),
        };
        let maker = if self.own_claim(Kind::Project, project, claims).is_some_and(|claim| claim.actual == project) {
            Some(Whose::Mine)
        } else {
            labelled.extend(self.project_containers(project).await?.iter().filter_map(|found| self.whose(found)));
            self.named_for(project)
        };
        Ok(Evidence { labelled, maker })
    }

    /// The workspace's own volume that its files would name so, if there is one. No name is claimed.
    pub async fn existing_volume(&self, wanted: &str) -> Result<Option<Found>> {
        let claims = self.claims()?;
        let exactly = async |name: &str| -> Result<Option<Found>> {
            Ok(self.inspect(Kind::Volume, name).await?.filter(|found| found.name == name))
        };
        if let Some(claim) = self.own_claim(Kind::Volume, wanted, &claims).filter(|claim| !claim.is_external) {
            return exactly(&claim.actual).await;
        }
        if let Some(suffixed) = exactly(&format!("{wanted}{}", self.suffix())).await? {
            return Ok(Some(suffixed));
        }
        let Some(found) = exactly(wanted).await? else { return Ok(None) };
        let is_own = self.other_claim(Kind::Volume, wanted, &claims).is_none()
            && keeps_name(&self.evidence(Kind::Volume, wanted, &claims).await?, self.is_main());
        Ok(is_own.then_some(found))
    }

    /// Whose containers mount a volume.
    async fn users(&self, volume: &str) -> Result<Vec<Whose>> {
        Ok(self
            .filtered(Kind::Container, "volume", volume)
            .await?
            .iter()
            .filter_map(|found| self.whose(found))
            .collect())
    }

    /// Whether the workspace has a volume of that name from before dual, although another has the project's name. Two
    /// repositories may have used one project name, each with its own volumes.
    pub async fn has_older_volume(&self, name: &str, project: &str) -> Result<bool> {
        let claims = self.claims()?;
        if let Some(claim) = self.own_claim(Kind::Volume, name, &claims) {
            return Ok(claim.actual == name);
        }
        let holders = self
            .project_containers(project)
            .await?
            .into_iter()
            .filter_map(|found| self.holder(Kind::Container, &found.labels, &claims));
        let claimed = self.other_claim(Kind::Project, project, &claims).map(|claim| self.with_claim(claim));
        Ok(!holders.chain(claimed).any(|holder| self.has_sibling(&holder))
            && self.other_claim(Kind::Volume, name, &claims).is_none()
            && self.inspect(Kind::Volume, name).await?.is_some_and(|found| found.labels[OWNER].is_null())
            && self.users(name).await?.iter().all(|whose| *whose == Whose::Mine))
    }

    /// Fails if `actual` would be a new, empty volume in place of someone else's that has the typed name. A sibling's
    /// is no such volume, because each checkout is meant to have its own.
    pub async fn refuse_empty_substitute(&self, typed: &str, actual: &str) -> Result<()> {
        if typed == actual || self.inspect(Kind::Volume, actual).await?.is_some() {
            return Ok(());
        }
        match self.inspect(Kind::Volume, typed).await? {
            Some(volume) if !self.is_of_repository(&volume).await? => Err(DockerError::Refused(
                Failure::new(format!(
                    "the volume `{typed}` is not known to belong to this repository, and this workspace would get a new, empty one in its place"
                ))
                .hint(claims::ways_to_a_volume(typed)),
            )),
            _ => Ok(()),
        }
    }

    /// Whether the volume is this workspace's or a sibling's. To use a volume, as an external one is used, is not to own it.
    pub async fn is_of_repository(&self, volume: &Found) -> Result<bool> {
        let claims = self.claims()?;
        let is_ours = |holder: &Holder| match holder {
            Holder::Me => true,
            Holder::Other(root, _) if self.is_in_checkout(root) => true,
            other => self.has_sibling(other),
        };
        let is_claim = |claim: &&Claim| claim.kind == Kind::Volume && claim.actual == volume.name && !claim.is_external;
        let claimants = claims.iter().filter(is_claim).map(|claim| self.with_claim(claim));
        let mut holders: Vec<Holder> = claimants.chain(self.holder(Kind::Volume, &volume.labels, &claims)).collect();
        let project = volume.labels[PROJECT].as_str();
        if holders.is_empty()
            && let Some(project) = project
        {
            let containers = self.project_containers(project).await?;
            holders.extend(containers.iter().filter_map(|found| self.holder(Kind::Container, &found.labels, &claims)));
        }
        if !holders.is_empty() {
            return Ok(holders.iter().any(is_ours));
        }
        Ok(project.is_some_and(|project| {
            self.own_claim(Kind::Project, project, &claims).is_some() || self.named_for(project).is_some()
        }))
    }

    /// `None` if its labels name neither a workspace nor a directory that is still there.
    fn whose(&self, found: &Found) -> Option<Whose> {
        match found.labels[OWNER].as_str().and_then(|label| self.with_label(label.as_ref())) {
            Some(Holder::Me) => Some(Whose::Mine),
            Some(Holder::Other(root, _)) if self.whose_directory(&root) == Whose::MainCheckouts => {
                Some(Whose::MainCheckouts)
            }
            Some(_) => Some(Whose::Others),
            None => {
                let directory = Path::new(found.labels[WORKING_DIRECTORY].as_str()?);
                (!files::is_absent(directory)).then(|| self.whose_directory(&real_path(directory)))
            }
        }
    }

    pub fn is_in_checkout(&self, directory: &Path) -> bool {
        self.whose_directory(directory) == Whose::Mine
    }

    fn whose_directory(&self, directory: &Path) -> Whose {
        let (own, place) = (Repository::around(&self.root), Place::around(directory).unwrap_or_default());
        match own {
            _ if place.root == self.root => Whose::Mine,
            Some(own) if place.checkout.as_ref() == Some(&own.top) => Whose::Mine,
            Some(own) if place.checkout.is_some() && place.checkout == main_checkout(&own) => Whose::MainCheckouts,
            _ => Whose::Others,
        }
    }

    /// The checkout whose directory gives a project that name.
    fn named_for(&self, project: &str) -> Option<Whose> {
        let checkouts = Repository::around(&self.root)?.checkouts().filter(|top| project_name(top) == project);
        let all: Vec<Whose> = checkouts.map(|top| self.whose_directory(&top)).collect();
        [Whose::MainCheckouts, Whose::Mine, Whose::Others].into_iter().find(|whose| all.contains(whose))
    }
}

#[cfg(test)]
mod tests {
    use super::Whose::*;
    use super::*;

    #[test]
    fn labels_come_first_then_the_directory_then_the_main_checkout() {
        for (labelled, maker, by_default, is_kept) in [
            (&[][..], None, true, true),
            (&[], None, false, false),
            (&[], Some(Mine), false, true),
            (&[], Some(Others), true, false),
            (&[Mine], Some(MainCheckouts), false, true),
            (&[Others], Some(Mine), true, false),
            (&[Others, Mine], None, false, true),
            (&[Mine, MainCheckouts], None, true, false),
        ] {
            assert_eq!(
                keeps_name(&Evidence { labelled: labelled.into(), maker }, by_default),
                is_kept,
                "{labelled:?} {maker:?}"
            );
        }
    }
}
