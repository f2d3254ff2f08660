//! Whose project a compose line means, and which names the workspace has in it.

use std::path::Path;

use super::Compose;
use crate::common::model::report;
use crate::host::compose::{Model, Names, Origin, PROJECT_NAME_FLAGS, project_name};
use crate::host::config::grants;
use crate::host::docker::Result;
use crate::host::docker::inheritance::Wish;
use crate::host::docker::owner::{OWNER, WORKING_DIRECTORY};
use crate::host::state::claims::{Claim, Kind};
use crate::host::state::git::{Repository, main_checkout};

const MAKING: [&str; 7] = ["build", "config", "create", "run", "scale", "up", "watch"];

impl Compose<'_> {
    /// A line may point to a project that runs already and is not this checkout's: by its directory, or,
    /// to look at it or end it, by its name. A sibling's plain name means this workspace's own.
    pub(super) async fn belongs_to_other_workspace(&self, name: &str) -> Result<bool> {
        let (owner, claims) = (self.owner, self.owner.claims()?);
        if owner.own_claim(Kind::Project, name, &claims).is_some() && self.is_in_checkout() {
            return Ok(false);
        }
        let is_by_name = self.line.value(PROJECT_NAME_FLAGS).is_some() && !MAKING.contains(&self.line.verb());
        let directory = self.project.directory.canonicalize().ok();
        Ok(owner.project_containers(name).await?.iter().any(|found| {
            let theirs = found.labels[WORKING_DIRECTORY].as_str().and_then(|path| Path::new(path).canonicalize().ok());
            let is_there =
                theirs.is_some() && theirs == directory && !self.is_in_checkout() && found.labels[OWNER].is_null();
            let is_meant = match owner.holder(Kind::Container, &found.labels, &claims) {
                Some(holder) => !holder.is_me() && (holder.is_named_in(name) || !owner.has_sibling(&holder)),
                None => theirs.is_some(),
            };
            is_there || is_by_name && is_meant && !theirs.is_some_and(|theirs| owner.is_in_checkout(&theirs))
        }))
    }

    fn is_in_checkout(&self) -> bool {
        self.project.directory.canonicalize().is_ok_and(|directory| self.owner.is_in_checkout(&directory))
    }

    pub(super) async fn claim_project(&self, wanted: &str) -> Result<String> {
        let (owner, own) = (self.owner, self.owner.own_claims()?);
        let is_new = owner.own_claim(Kind::Project, wanted, &own).is_none();
        if is_new && let Some(claim) = self.project_before_rename(wanted, &own) {
            owner.note(Kind::Project, wanted, &claim.actual).await?;
            return Ok(claim.actual.clone());
        }
        let tops =
            Repository::around(&owner.root).and_then(|repository| main_checkout(&repository).zip(Some(repository.top)));
        let in_main = |path: &Path| {
            let real =
                path.canonicalize().ok().or_else(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)));
            let moved =
                tops.as_ref().zip(real).and_then(|((main, top), real)| Some(main.join(real.strip_prefix(top).ok()?)));
            moved.unwrap_or(path.into())
        };
        let by_default = owner.is_main() || self.project.is_named_for_its_place(wanted, in_main);
        let actual = owner.grant(&[owner.wish(Kind::Project, wanted, by_default, &own).await?])?.remove(0);
        if is_new && actual != wanted {
            report::note(format!(
                "the compose project `{wanted}` is another checkout's, so this workspace's is `{actual}`, with volumes of its own"
            ));
        }
        Ok(actual)
    }

    /// Compose names a project for its directory, so after a rename it asks for another name than the one that the
    /// workspace's data is under.
    fn project_before_rename<'c>(&self, wanted: &str, own: &'c [Claim]) -> Option<&'c Claim> {
        let directory = self.project.directory.canonicalize().ok()?;
        if self.project.given_name.is_some() || wanted != project_name(&self.project.directory) {
            return None;
        }
        let levels_up = self.owner.root.ancestors().position(|above| above == directory)?;
        self.owner.identity.former_roots.iter().rev().find_map(|former_root| {
            let name = project_name(former_root.ancestors().nth(levels_up)?);
            own.iter().find(|claim| claim.kind == Kind::Project && claim.wanted == name)
        })
    }

    pub(super) async fn claim_names(&self, model: &Model, project: &str, actual_project: &str) -> Result<Names> {
        let (owner, is_main, own) = (self.owner, self.owner.is_main(), self.owner.own_claims()?);
        let shared = grants::shared(&owner.home, &owner.root, &owner.invocation);
        let (mut wanted, mut wishes) = (Vec::new(), Vec::new());
        for (kind, name, origin) in model.names(project) {
            wishes.push(match origin {
                Origin::Written if matches!(kind, Kind::Volume | Kind::Network) && shared.has_name(&name) => {
                    Wish::shared(kind, &name)
                }
                Origin::Written => owner.wish(kind, &name, is_main, &own).await?,
                Origin::Derived(rest) => {
                    let is_kept = kind == Kind::Volume
                        && is_main
                        && project != actual_project
                        && owner.has_older_volume(&name, project).await?;
                    let actual = if is_kept { name.clone() } else { format!("{actual_project}{rest}") };
                    Wish::known(kind, &name, actual, false, &own)
                }
                Origin::External => self.external(kind, &name, &own).await?,
            });
            wanted.push((kind, name));
        }
        Ok(wanted.into_iter().zip(owner.grant(&wishes)?).map(|((kind, name), actual)| (kind, name, actual)).collect())
    }

    /// An external thing is shared, unless this workspace has made one of that name itself.
    async fn external(&self, kind: Kind, name: &str, own: &[Claim]) -> Result<Wish> {
        if self.owner.own_claim(kind, name, own).is_some_and(|claim| !claim.is_external) {
            return self.owner.wish(kind, name, false, own).await;
        }
        let made = self.owner.inspect(kind, &format!("{name}{}", self.owner.suffix())).await?;
        Ok(Wish::known(kind, name, made.map_or(name.into(), |made| made.name), true, own))
    }
}
