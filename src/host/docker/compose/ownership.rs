//! Whose project a compose line means, and which names the workspace has in it.

use std::path::Path;

use super::Compose;
use super::files::PROJECT_NAME;
use super::model::{Model, Names, Origin};
use crate::common::model::report;
use crate::host::docker::Result;
use crate::host::docker::owner::{OWNER, WORKING_DIRECTORY};
use crate::host::state::claims::{self, Kind, suffix};
use crate::host::state::git::{Repository, main_checkout};

const MAKING: [&str; 7] = ["build", "config", "create", "run", "scale", "up", "watch"];

impl Compose<'_> {
    /// A line may point to a project that runs already and is not this checkout's: by its directory, or,
    /// to look at it or end it, by its name. A sibling's plain name means this workspace's own.
    pub(super) async fn is_anothers(&self, name: &str) -> Result<bool> {
        let (owner, claims) = (self.owner, claims::all(&self.owner.home)?);
        if owner.own_claim(Kind::Project, name, &claims).is_some() && self.is_in_checkout() {
            return Ok(false);
        }
        let is_by_name = self.line.value(PROJECT_NAME).is_some() && !MAKING.contains(&self.line.verb());
        let directory = self.project.directory.canonicalize().ok();
        Ok(owner.project_containers(name).await?.iter().any(|found| {
            let theirs = found.labels[WORKING_DIRECTORY].as_str().and_then(|path| Path::new(path).canonicalize().ok());
            let is_there =
                theirs.is_some() && theirs == directory && !self.is_in_checkout() && found.labels[OWNER].is_null();
            let is_meant = match owner.holder(Kind::Container, &found.labels, &claims) {
                Some(root) => root != owner.root && (name.contains(&suffix(&root)) || !owner.is_sibling(&root)),
                None => theirs.is_some(),
            };
            is_there || is_by_name && is_meant && !theirs.is_some_and(|theirs| owner.is_in_checkout(&theirs))
        }))
    }

    fn is_in_checkout(&self) -> bool {
        self.project.directory.canonicalize().is_ok_and(|directory| self.owner.is_in_checkout(&directory))
    }

    pub(super) async fn claim_project(&self, wanted: &str) -> Result<String> {
        let owner = self.owner;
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
        let is_new = owner.own_claim(Kind::Project, wanted, &claims::all(&owner.home)?).is_none();
        let actual = owner.claim(Kind::Project, wanted, by_default).await?;
        if is_new && actual != wanted {
            report::note(format!(
                "the compose project `{wanted}` is another checkout's, so this workspace's is `{actual}`, with volumes of its own"
            ));
        }
        Ok(actual)
    }

    pub(super) async fn claim_names(&self, model: &Model, project: &str, actual_project: &str) -> Result<Names> {
        let (owner, is_main, mut names) = (self.owner, self.owner.is_main(), Names::new());
        for (kind, name, origin) in model.names(project) {
            let actual = match origin {
                Origin::Written => owner.claim(kind, &name, is_main).await?,
                Origin::Derived(rest) => {
                    let is_kept = kind == Kind::Volume
                        && is_main
                        && project != actual_project
                        && owner.has_older_volume(&name, project).await?;
                    let actual = if is_kept { name.clone() } else { format!("{actual_project}{rest}") };
                    owner.note(kind, &name, &actual, false).map(|()| actual)?
                }
                Origin::External => self.external(kind, &name).await?,
            };
            names.push((kind, name, actual));
        }
        Ok(names)
    }

    /// It is shared, unless this workspace has made one of that name itself.
    async fn external(&self, kind: Kind, name: &str) -> Result<String> {
        let (owner, claims) = (self.owner, claims::all(&self.owner.home)?);
        if let Some(claim) = owner.own_claim(kind, name, &claims).filter(|claim| !claim.is_external) {
            return Ok(claim.actual.clone());
        }
        let own = owner.inspect(kind, &format!("{name}{}", suffix(&owner.root))).await?;
        let actual = own.map_or(name.into(), |own| own.name);
        owner.note(kind, name, &actual, true).map(|()| actual)
    }
}
