//! A push, a pull, a save and a load have one name for both the local image and the copy elsewhere. So for that time,
//! the engine's tag of that name is swapped for the workspace's own.
//!
//! The engine cannot change a tag on condition that nobody else has. So a swap has the tag's lock alone, and whatever
//! else uses or sets the tag shares that lock until it has ended. More tags on the engine record the swap, so that
//! whoever next needs the name can undo it if this process is killed.

use std::collections::BTreeSet;

use super::target;
use crate::common::model::logs::OrLog;
use crate::common::model::report::Failure;
use crate::host::docker::owner::Owner;
use crate::host::docker::{DockerError, Result, take};
use crate::host::engine::with_tag;
use crate::host::state::StateError;
use crate::host::state::claims::{self, Kind};
use crate::host::state::lock::{Lock, Mode};

/// The ending of the tag for the image that had the name before.
const KEPT: &str = "-dual-kept";
/// The ending of the tag for the image that has the name for now.
const PLACED: &str = "-dual-placed";
/// The ending of a second tag for the kept image, which says that a load is to replace it.
const LOADING: &str = "-dual-loading";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// The workspace's image goes out under the name.
    Out,
    /// An image comes in from a registry under the name, and becomes the workspace's.
    Pull,
    /// The same, from an archive.
    Load,
}

pub struct Swap {
    tag: String,
    own: String,
    direction: Direction,
    /// The image that had the tag.
    before: Option<String>,
    _lock: Lock,
}

impl Swap {
    /// `own` is the workspace's tag for `name`.
    pub async fn start(owner: &Owner, name: &str, own: &str, direction: Direction) -> Result<Self> {
        let tag = with_tag(name);
        let lock = lock(owner, &tag, Mode::Exclusive).await?;
        undo(owner, &tag).await?;
        let before = owner.image_id(&tag).await?;
        if let Some(before) = &before {
            owner.set_tag(&format!("{tag}{KEPT}"), Some(before)).await?;
            if direction == Direction::Load {
                owner.set_tag(&format!("{tag}{LOADING}"), Some(before)).await?;
            }
        }
        if direction == Direction::Out {
            owner.set_tag(&format!("{tag}{PLACED}"), Some(own)).await?;
            owner.set_tag(&tag, Some(own)).await?;
        }
        Ok(Self { tag, own: own.into(), direction, before, _lock: lock })
    }

    /// `has_succeeded` is `None` if the engine's answer was cut off.
    pub async fn end(self, owner: &Owner, has_succeeded: Option<bool>) -> Result<()> {
        let tag = &self.tag;
        let has_come_in = match (self.direction, has_succeeded) {
            (Direction::Out, _) | (Direction::Pull, None) => false,
            (_, Some(true)) => true,
            // A pull that has failed has not set the tag.
            (Direction::Pull, Some(false)) => return owner.set_tag(&format!("{tag}{KEPT}"), None).await,
            // A load may fail at a later image of its archive.
            (Direction::Load, _) => owner.image_id(tag).await? != self.before,
        };
        if has_come_in {
            owner.set_tag(&self.own, Some(tag)).await?;
            owner.set_tag(&format!("{tag}{PLACED}"), Some(tag)).await?;
        }
        undo(owner, tag).await
    }
}

/// Waits until none of these tags of the engine's is swapped. None will be until the locks are dropped.
pub async fn hold(owner: &Owner, names: &[impl AsRef<str>]) -> Result<Vec<Lock>> {
    let (claims, mut locks) = (owner.claims()?, Vec::new());
    // Every process takes its locks in one order.
    for tag in names.iter().map(|name| with_tag(name.as_ref())).collect::<BTreeSet<String>>() {
        if claims::is_tag_renamed(&owner.home, &tag)? {
            locks.push(lock(owner, &tag, Mode::Shared).await?);
            // Those who share the lock must take turns to undo a swap whose process was killed.
            let _turn = lock(owner, &format!("{tag}{KEPT}"), Mode::Exclusive).await?;
            undo(owner, &tag).await?;
        } else if claims.iter().any(|claim| claim.kind == Kind::Image && claim.wanted == tag) {
            // A worktree may get its first image of that name meanwhile. A lone checkout can build where dual may not
            // write, so a failure is only logged.
            locks.extend(lock(owner, &tag, Mode::Shared).await.or_log("lock an image's tag"));
        }
    }
    Ok(locks)
}

/// Every tag for which some workspace has its own image, and which that workspace may therefore swap.
pub fn swappable_tags(owner: &Owner) -> Result<Vec<String>> {
    let claims = owner.claims()?;
    let renamed = claims.iter().filter(|claim| claim.kind == Kind::Image && claim.actual != claim.wanted);
    Ok(renamed.map(|claim| claim.wanted.clone()).collect())
}

async fn lock(owner: &Owner, tag: &str, mode: Mode) -> Result<Lock> {
    let message = match mode {
        Mode::Shared => format!("a worktree is still sending or fetching its own `{tag}`, under that name"),
        Mode::Exclusive => format!("another command is still building or using the image `{tag}`"),
    };
    take(claims::tag_lock(&owner.home, tag)?, mode).await.map_err(|error| match error {
        DockerError::State(StateError::Locked(_)) => {
            DockerError::Refused(Failure::new(message).hint("try again when that has ended"))
        }
        other => other,
    })
}

async fn undo(owner: &Owner, tag: &str) -> Result<()> {
    let [kept_tag, placed_tag, loading_tag] = [KEPT, PLACED, LOADING].map(|ending| format!("{tag}{ending}"));
    let (kept, placed) = (owner.image_id(&kept_tag).await?, owner.image_id(&placed_tag).await?);
    if kept.is_none() && placed.is_none() {
        return Ok(());
    }
    // A program that does not go through dual may have set the tag since, and its image stays.
    let now = owner.api.get(&target(tag, &["json"]).path()).await?.unwrap_or_default();
    let is_swapped = match &placed {
        Some(placed) => now["Id"] == **placed,
        None if owner.image_id(&loading_tag).await?.is_some() => true,
        // A pull was cut off, and an image with no digest is not from that pull.
        None => !now["RepoDigests"].as_array().is_some_and(Vec::is_empty),
    };
    if is_swapped {
        owner.set_tag(tag, kept.as_deref()).await?;
    }
    owner.set_tag(&loading_tag, None).await?;
    owner.set_tag(&placed_tag, None).await?;
    owner.set_tag(&kept_tag, None).await
}
