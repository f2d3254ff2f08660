//! Each checkout's own tags. A tag has no labels, so the claims say whose it is. The main checkout has a tag as it is
//! written, and a worktree has it with its suffix.

pub mod bases;
pub mod build;
pub mod context;
mod dockerfile;
pub mod remote;
pub mod saved;
pub mod swap;

use std::collections::HashMap;
use std::path::Path;

use super::owner::{Holder, Owner};
use super::{DockerError, Result};
use crate::common::model::logs::OrLog;
use crate::common::model::report::Failure;
use crate::host::compose::strings;
use crate::host::config::named_places::has_sibling;
use crate::host::config::place::Place;
use crate::host::engine::{Client, with_tag};
use crate::host::policy::api::Target;
use crate::host::state::claims::{Claim, Kind};

/// A workspace that tags each commit would otherwise add claims without end.
const MAX_CLAIMS: usize = 256;

/// A name that does not stand for the engine's tag of that name in this workspace.
pub struct Renamed {
    /// The workspace's own tag, which may not exist yet.
    pub own: String,
    /// The sibling that has the name as it is written, if one is known.
    sibling: Option<Holder>,
}

impl Owner {
    /// `None` if the name means here what it means to the engine. It asks the engine nothing.
    pub fn renamed_image(&self, name: &str) -> Result<Option<Renamed>> {
        let (tag, claims) = (with_tag(name), self.claims()?);
        let own = self.own_claim(Kind::Image, &tag, &claims);
        if own.is_some_and(|claim| claim.actual == tag) {
            return Ok(None);
        }
        let (mut own, mut sibling, label) = (own.map(|claim| claim.actual.clone()), None, self.label());
        for claim in claims.iter().filter(|it| it.kind == Kind::Image && it.wanted == tag && it.owner != label) {
            match self.with_claim(claim) {
                // The workspaces of one checkout build on each other's images.
                Holder::Other(root, _) if own.is_none() && self.has_same_checkout(&root) => {
                    own = Some(claim.actual.clone());
                }
                // An image holds no data, so a checkout that is gone keeps no name from a main checkout.
                Holder::Gone(_) if self.is_main() => {}
                holder if claim.actual == tag && self.has_sibling(&holder) => sibling = Some(holder),
                _ => {}
            }
        }
        let own = own.or_else(|| sibling.is_some().then(|| format!("{tag}{}", self.suffix())));
        Ok(own.filter(|own| *own != tag).map(|own| Renamed { own, sibling }))
    }

    fn has_same_checkout(&self, other: &Path) -> bool {
        Place::at(&self.root).checkout.is_some_and(|own| Some(own) == Place::at(other).checkout)
    }

    /// Every name for which `renamed_image` has an answer.
    pub fn renamed_images(&self) -> Result<Vec<String>> {
        let (claims, label) = (self.claims()?, self.label());
        let may_differ =
            |claim: &&Claim| claim.kind == Kind::Image && (claim.owner != label || claim.actual != claim.wanted);
        let mut names: Vec<&String> = claims.iter().filter(may_differ).map(|claim| &claim.wanted).collect();
        names.sort();
        names.dedup();
        let mut renamed = Vec::new();
        for name in names {
            if self.renamed_image(name)?.is_some() {
                renamed.push(name.clone());
            }
        }
        Ok(renamed)
    }

    /// The engine's name for an image that is to be used. It fails if only another checkout has an image of that name.
    /// The caller must `swap::hold` the answer while it uses the image.
    pub async fn image_to_use(&self, name: &str) -> Result<String> {
        let Some(Renamed { own, sibling }) = self.renamed_image(name)? else { return Ok(name.into()) };
        if self.image_id(&own).await?.is_some() {
            return Ok(own);
        }
        let _locks = swap::hold(self, &[name]).await?;
        let Some(id) = self.image_id(name).await? else { return Ok(name.into()) };
        let whose = sibling.map_or("was not made here".into(), |sibling| format!("belongs to {sibling}"));
        let id = id.trim_start_matches("sha256:");
        Err(DockerError::Absent(
            Failure::new(format!("No such image: {name} in this workspace; the image of that name {whose}"))
                .hint(format!("build or pull it here; to use that same image, run `docker tag {id:.12} {name}` here")),
        ))
    }

    /// The engine's name for a tag that is about to be set, which is this workspace's from here on. The caller must
    /// `swap::hold` the answer until the tag is set.
    pub async fn image_to_make(&self, name: &str) -> Result<String> {
        // The engine takes no tag of these kinds.
        if name.is_empty() || name.contains('@') {
            return Ok(name.into());
        }
        self.check_checkout()?;
        let (tag, own) = (with_tag(name), self.own_claims()?);
        let claimed = self.own_claim(Kind::Image, &tag, &own);
        let actual = claimed.map_or_else(|| self.new_tag(&tag), |claim| Ok(claim.actual.clone()))?;
        if claimed.is_none() {
            self.forget_removed_images(&own).await?;
            match self.note(Kind::Image, &tag, &actual).await {
                // A lone checkout can build where dual may not write, as in an agent's sandbox.
                noted if !has_sibling(&self.home, &self.root) && actual == tag => {
                    noted.or_log("note an image's tag");
                }
                noted => noted?,
            }
        }
        Ok(if actual == tag { name.into() } else { actual })
    }

    /// The engine's name for a tag to which the workspace has no claim yet.
    pub(super) fn new_tag(&self, tag: &str) -> Result<String> {
        Ok(match self.renamed_image(tag)? {
            Some(renamed) => renamed.own,
            None if self.is_main() || tag.contains(&self.suffix()) || tag.contains(&self.identity.id) => tag.into(),
            None => format!("{tag}{}", self.suffix()),
        })
    }

    /// Drops the older claims under which the engine has nothing. The newer ones may be for builds that still run.
    async fn forget_removed_images(&self, own: &[Claim]) -> Result<()> {
        let mut older: Vec<Claim> = own.iter().filter(|claim| claim.kind == Kind::Image).cloned().collect();
        if older.len() < MAX_CLAIMS {
            return Ok(());
        }
        older.truncate(older.len() - MAX_CLAIMS / 2);
        let tags = all_tags(&self.api).await?;
        older.retain(|claim| !tags.contains_key(&claim.actual));
        self.change_claims(move |claims| claims.retain(|claim| !older.contains(claim))).await
    }

    /// Fails if a request for all tags of a repository would reach a tag that is not simply this workspace's.
    pub async fn check_all_tags(&self, repository: &str) -> Result<()> {
        let (start, claims) = (with_tag(&format!("{repository}:")), self.claims()?);
        for claim in claims.iter().filter(|claim| claim.kind == Kind::Image && claim.actual.starts_with(&start)) {
            let is_plain = claim.actual == claim.wanted && self.renamed_image(&claim.wanted)?.is_none();
            if !is_plain && self.image_id(&claim.actual).await?.is_some() {
                let message = format!("several checkouts have tags of `{repository}`, such as `{}`", claim.actual);
                return Err(DockerError::Refused(Failure::new(message).hint("name each tag that you mean")));
            }
        }
        Ok(())
    }

    /// `None` if the engine does not have the image.
    pub async fn image_id(&self, name: &str) -> Result<Option<String>> {
        let found = self.api.get(&target(name, &["json"]).path()).await?;
        Ok(found.and_then(|image| image["Id"].as_str().map(String::from)))
    }

    /// The instructions that the image's `ONBUILD` adds to a build that starts from it.
    async fn triggers(&self, name: &str) -> Result<Vec<String>> {
        let image = self.api.get(&target(name, &["json"]).path()).await?.unwrap_or_default();
        Ok(strings(&image["Config"]["OnBuild"]).map(String::from).collect())
    }

    /// Has the tag lead to the image, or removes the tag.
    pub async fn set_tag(&self, tag: &str, image: Option<&str>) -> Result<()> {
        let reply = match image {
            Some(image) => {
                let (mut target, tag) = (target(image, &["tag"]), with_tag(tag));
                let (repository, tag) = tag.rsplit_once(':').unwrap_or_default();
                target.set("repo", [repository.into()]);
                target.set("tag", [tag.into()]);
                self.api.ask("POST", &target.to_string(), None).await?
            }
            None => self.api.ask("DELETE", &format!("{}?force=1&noprune=1", target(tag, &[])), None).await?,
        };
        if reply.status < 300 || image.is_none() && reply.status == 404 {
            return Ok(());
        }
        Err(reply.refusal("set an image's tag").into())
    }
}

/// Every tag on the engine, with its image's id.
pub async fn all_tags(api: &Client) -> Result<HashMap<String, String>> {
    let mut tags = HashMap::new();
    for image in api.list("/images/json").await? {
        for tag in strings(&image["RepoTags"]) {
            // Podman puts `localhost/` before the name of an image that it has built.
            for spelling in [tag, tag.trim_start_matches("localhost/")] {
                tags.insert(with_tag(spelling), image["Id"].as_str().unwrap_or_default().into());
            }
        }
    }
    Ok(tags)
}

fn target(image: &str, rest: &[&str]) -> Target {
    let mut target = Target::parse("/images");
    target.segments.extend(image.split('/').chain(rest.iter().copied()).map(String::from));
    target
}
