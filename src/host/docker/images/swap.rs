//! A push, a pull and a save have one name for both the local image and the copy elsewhere. So for that time, the
//! engine's tag of that name is swapped for the workspace's own.
//!
//! A lock keeps the other checkouts from using the name meanwhile. Two more tags on the engine record the swap, so that
//! whoever next needs the name can undo it if this process is killed.

use crate::common::model::report::Failure;
use crate::host::docker::owner::Owner;
use crate::host::docker::{DockerError, Result, take};
use crate::host::engine::with_tag;
use crate::host::state::lock::{Lock, Mode};
use crate::host::state::{StateError, claims};

/// The ending of the tag for the image that had the name before.
const KEPT: &str = "-dual-kept";
/// The ending of the tag for the image that has the name for now.
const PLACED: &str = "-dual-placed";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// The workspace's image goes out under the name.
    Out,
    /// An image comes in under the name, and becomes the workspace's.
    In,
}

pub struct Swap {
    tag: String,
    own: String,
    direction: Direction,
    _lock: Lock,
}

impl Swap {
    /// `own` is the workspace's tag for `name`.
    pub async fn start(owner: &Owner, name: &str, own: &str, direction: Direction) -> Result<Self> {
        let tag = with_tag(name);
        let swap = Self { _lock: lock(owner, &tag).await?, tag, own: own.into(), direction };
        undo(owner, &swap.tag).await?;
        if let Some(before) = owner.image_id(&swap.tag).await? {
            owner.set_tag(&format!("{}{KEPT}", swap.tag), Some(&before)).await?;
        }
        if direction == Direction::Out {
            owner.set_tag(&format!("{}{PLACED}", swap.tag), Some(own)).await?;
            owner.set_tag(&swap.tag, Some(own)).await?;
        }
        Ok(swap)
    }

    pub async fn end(self, owner: &Owner, has_succeeded: bool) -> Result<()> {
        if self.direction == Direction::In && has_succeeded {
            owner.set_tag(&self.own, Some(&self.tag)).await?;
            owner.set_tag(&format!("{}{PLACED}", self.tag), Some(&self.tag)).await?;
        }
        undo(owner, &self.tag).await
    }
}

/// Returns when the engine's tag of that name is not swapped.
pub async fn wait_for(owner: &Owner, name: &str) -> Result<()> {
    let tag = with_tag(name);
    if !owner.is_renamed_elsewhere(&tag)? {
        return Ok(());
    }
    let _lock = lock(owner, &tag).await?;
    undo(owner, &tag).await
}

async fn lock(owner: &Owner, tag: &str) -> Result<Lock> {
    take(claims::tag_lock(&owner.home, tag)?, Mode::Exclusive).await.map_err(|error| match error {
        DockerError::State(StateError::Locked(_)) => DockerError::Refused(
            Failure::new(format!("a worktree is still pushing, pulling or saving its own `{tag}`, under that name"))
                .hint("try again when that has ended"),
        ),
        other => other,
    })
}

async fn undo(owner: &Owner, tag: &str) -> Result<()> {
    let [kept_tag, placed_tag] = [KEPT, PLACED].map(|ending| format!("{tag}{ending}"));
    let (kept, placed) = (owner.image_id(&kept_tag).await?, owner.image_id(&placed_tag).await?);
    if kept.is_none() && placed.is_none() {
        return Ok(());
    }
    // A build that began before the swap may have set the tag since, and its image stays.
    if placed.is_none() || placed == owner.image_id(tag).await? {
        owner.set_tag(tag, kept.as_deref()).await?;
    }
    owner.set_tag(&placed_tag, None).await?;
    owner.set_tag(&kept_tag, None).await
}
