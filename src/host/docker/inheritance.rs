//! Which workspace has a name as the project's files spell it, and with that, any data under it.

use std::path::Path;

use super::compose::files::project_name;
use super::owner::{Found, OWNER, Owner, PROJECT, WORKING_DIRECTORY, real_path};
use super::{DockerError, Result};
use crate::common::model::report::{self, Failure};
use crate::host::config::place::Place;
use crate::host::state::claims::{self, Claim, Kind, suffix};
use crate::host::state::files;
use crate::host::state::git::{Repository, main_checkout};
use crate::host::state::workspace_dir::WorkspaceDir;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Whose {
    Mine,
    MainCheckouts,
    Others,
}

#[derive(Debug, Default)]
struct Evidence {
    /// The directories that its containers' labels name.
    labelled: Vec<Whose>,
    /// The checkout whose compose project made it.
    maker: Option<Whose>,
}

fn keeps_name(evidence: &Evidence, by_default: bool) -> bool {
    match &evidence.labelled[..] {
        [] => evidence.maker.map_or(by_default, |maker| maker == Whose::Mine),
        // A second worktree's `up` replaced only some of the containers.
        labelled => labelled.contains(&Whose::Mine) && !labelled.contains(&Whose::MainCheckouts),
    }
}

/// An image's name as the engine has it.
pub fn with_tag(image: &str) -> String {
    let image = image.trim_start_matches("docker.io/").trim_start_matches("library/");
    if image.rsplit('/').next().is_some_and(|last| last.contains(':')) {
        image.into()
    } else {
        format!("{image}:latest")
    }
}

impl Owner {
    /// The workspace's name for it, which it keeps from here on. `by_default` says whether it has the
    /// plain name where nothing tells.
    pub async fn claim(&self, kind: Kind, wanted: &str, by_default: bool) -> Result<String> {
        if self.shares(kind, wanted) {
            return Ok(wanted.into());
        }
        let claims = claims::all(&self.home)?;
        if let Some(claim) = self.own_claim(kind, wanted, &claims).filter(|claim| !claim.is_external) {
            return Ok(claim.actual.clone());
        }
        let is_kept =
            [suffix(&self.root), WorkspaceDir::of(&self.home, &self.root).id].iter().any(|own| wanted.contains(own))
                || keeps_name(&self.evidence(kind, wanted, &claims).await?, by_default);
        Ok(claims::update(&self.home, |claims| {
            if let Some(claim) = self.own_claim(kind, wanted, claims).filter(|claim| !claim.is_external) {
                return claim.actual.clone();
            }
            let is_plain = is_kept && self.other_claim(kind, wanted, claims).is_none();
            let actual = if is_plain { wanted.into() } else { format!("{wanted}{}", suffix(&self.root)) };
            if kind == Kind::Volume && by_default && !is_plain {
                report::note(format!("the volume `{wanted}` is another checkout's, so this workspace's is `{actual}`"));
            }
            self.put(claims, kind, wanted, &actual, false);
            actual
        })?)
    }

    /// Notes a name that follows from another, or that the workspace only uses.
    pub fn note(&self, kind: Kind, wanted: &str, actual: &str, is_external: bool) -> Result<()> {
        let is_known = |claim: &Claim| claim.actual == actual && claim.is_external == is_external;
        if !self.own_claim(kind, wanted, &claims::all(&self.home)?).is_some_and(is_known) {
            claims::update(&self.home, |claims| self.put(claims, kind, wanted, actual, is_external))?;
        }
        Ok(())
    }

    /// A workspace that is gone has no more claim to the name.
    fn put(&self, claims: &mut Vec<Claim>, kind: Kind, wanted: &str, actual: &str, is_external: bool) {
        claims.retain(|claim| {
            let is_replaced = claim.workspace == self.root && claim.wanted == wanted;
            claim.kind != kind || !is_replaced && (claim.actual != actual || is_external || claim.holds())
        });
        claims.push(Claim {
            workspace: self.root.clone(),
            kind,
            wanted: wanted.into(),
            actual: actual.into(),
            is_external,
        });
    }

    pub fn own_claim<'a>(&self, kind: Kind, name: &str, claims: &'a [Claim]) -> Option<&'a Claim> {
        let own = || claims.iter().filter(move |claim| claim.kind == kind && claim.workspace == self.root);
        own().find(|claim| claim.wanted == name).or_else(|| own().find(|claim| claim.actual == name))
    }

    pub fn other_claim<'a>(&self, kind: Kind, name: &str, claims: &'a [Claim]) -> Option<&'a Claim> {
        let holds = |claim: &&Claim| claim.kind == kind && claim.actual == name && !claim.is_external;
        claims.iter().filter(holds).find(|claim| claim.workspace != self.root && claim.holds())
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
        let project = things.first().and_then(|found| found.labels[PROJECT].as_str()).filter(|_| kind != Kind::Project);
        let Some(project) = project.filter(|_| labelled.is_empty()) else {
            return Ok(Evidence { labelled, maker: None });
        };
        let maker = if self.own_claim(Kind::Project, project, claims).is_some_and(|claim| claim.actual == project) {
            Some(Whose::Mine)
        } else {
            labelled.extend(self.project_containers(project).await?.iter().filter_map(|found| self.whose(found)));
            self.named_for(project)
        };
        Ok(Evidence { labelled, maker })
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

    /// Two repositories may have had one project name before dual, and each its own volumes under it.
    pub async fn has_older_volume(&self, name: &str, project: &str) -> Result<bool> {
        let claims = claims::all(&self.home)?;
        if let Some(claim) = self.own_claim(Kind::Volume, name, &claims) {
            return Ok(claim.actual == name);
        }
        let holders = self
            .project_containers(project)
            .await?
            .into_iter()
            .filter_map(|found| self.holder(Kind::Container, &found.labels, &claims));
        let claimed = self.other_claim(Kind::Project, project, &claims).map(|claim| claim.workspace.clone());
        Ok(!holders.chain(claimed).any(|root| self.is_sibling(&root))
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
    async fn is_of_repository(&self, volume: &Found) -> Result<bool> {
        let claims = claims::all(&self.home)?;
        let is_ours = |root: &Path| self.is_in_checkout(root) || self.is_sibling(root);
        let is_claim = |claim: &&Claim| claim.kind == Kind::Volume && claim.actual == volume.name && !claim.is_external;
        let claimants =
            claims.iter().filter(is_claim).filter(|claim| claim.holds()).map(|claim| claim.workspace.clone());
        let mut holders: Vec<_> = claimants.chain(self.holder(Kind::Volume, &volume.labels, &claims)).collect();
        let project = volume.labels[PROJECT].as_str();
        if holders.is_empty()
            && let Some(project) = project
        {
            let containers = self.project_containers(project).await?;
            holders.extend(containers.iter().filter_map(|found| self.holder(Kind::Container, &found.labels, &claims)));
        }
        if !holders.is_empty() {
            return Ok(holders.iter().any(|root| is_ours(root)));
        }
        Ok(project.is_some_and(|project| {
            self.own_claim(Kind::Project, project, &claims).is_some() || self.named_for(project).is_some()
        }))
    }

    /// `None` if its labels name no directory that is still there.
    fn whose(&self, found: &Found) -> Option<Whose> {
        let directory = |label: &str| {
            found.labels[label].as_str().map(Path::new).filter(|path| !files::is_absent(path)).map(real_path)
        };
        match directory(OWNER) {
            Some(root) if root == self.root => Some(Whose::Mine),
            Some(root) => {
                Some(self.whose_directory(&root)).map(|whose| if whose == Whose::Mine { Whose::Others } else { whose })
            }
            None => Some(self.whose_directory(&directory(WORKING_DIRECTORY)?)),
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

    #[test]
    fn an_image_has_one_spelling() {
        for (image, tagged) in [
            ("app", "app:latest"),
            ("docker.io/library/app:1", "app:1"),
            ("localhost:5000/app", "localhost:5000/app:latest"),
        ] {
            assert_eq!(with_tag(image), tagged);
        }
    }
}
