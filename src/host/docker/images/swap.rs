//! A push, a pull and a save have one name for both the local image and the copy elsewhere. So for that time, the
//! engine's tag of that name is swapped for the workspace's own.
//!
//! A lock keeps the other checkouts from using the name meanwhile. Two more tags on the engine record the swap, so that
//! whoever next needs the name can undo it if this process is killed.

use std::collections::HashMap;

use super::{all_tags, target};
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
    /// The images that the tag has had during a pull, the latest last.
    seen: Vec<String>,
    _lock: Lock,
}

impl Swap {
    /// `own` is the workspace's tag for `name`.
    pub async fn start(owner: &Owner, name: &str, own: &str, direction: Direction) -> Result<Self> {
        let tag = with_tag(name);
        let swap = Self { _lock: lock(owner, &tag).await?, tag, own: own.into(), direction, seen: Vec::new() };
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

    /// Notes the tag's image during a pull. A build that began earlier may set the tag, and the pull then replaces it.
    pub async fn watch(&mut self, owner: &Owner) -> Result<()> {
        if self.direction == Direction::In {
            self.seen.extend(owner.image_id(&self.tag).await?);
            self.seen.dedup();
        }
        Ok(())
    }

    /// `has_succeeded` is `None` if the engine's answer was cut off.
    pub async fn end(self, owner: &Owner, has_succeeded: Option<bool>) -> Result<()> {
        let kept_tag = format!("{}{KEPT}", self.tag);
        match (self.direction, has_succeeded) {
            (Direction::In, Some(true)) => {
                let pulled = owner.image_id(&self.tag).await?;
                owner.set_tag(&self.own, Some(&self.tag)).await?;
                owner.set_tag(&format!("{}{PLACED}", self.tag), Some(&self.tag)).await?;
                if let Some(replaced) = self.seen.iter().rfind(|id| Some(*id) != pulled.as_ref()) {
                    owner.set_tag(&kept_tag, Some(replaced)).await?;
                }
            }
            // A pull that has failed has not set the tag.
            (Direction::In, Some(false)) => return owner.set_tag(&kept_tag, None).await,
            _ => {}
        }
        undo(owner, &self.tag).await
    }
}

/// Returns when the engine's tag of that name is not swapped.
pub async fn wait_for(owner: &Owner, name: &str) -> Result<()> {
    let tag = with_tag(name);
    if !claims::is_tag_renamed(&owner.home, &tag)? {
        return Ok(());
    }
    let _lock = lock(owner, &tag).await?;
    undo(owner, &tag).await
}

/// Every tag on the engine, with the image that it has once the swaps have ended.
pub async fn tags_without_swaps(owner: &Owner) -> Result<HashMap<String, String>> {
    Ok(without_swaps(&all_tags(&owner.api).await?))
}

fn without_swaps(tags: &HashMap<String, String>) -> HashMap<String, String> {
    let lasting = |(tag, id): (&String, &String)| {
        let [kept, placed] = [KEPT, PLACED].map(|ending| tags.get(&format!("{tag}{ending}")));
        let is_swapped = placed.map_or(kept.is_some(), |placed| placed == id);
        Some((tag.clone(), if is_swapped { kept? } else { id }.clone()))
    };
    tags.iter().filter_map(lasting).collect()
}

/// Has a tag that a load has replaced lead to its earlier image, after any swap that may have kept the loaded one.
pub async fn give_back(owner: &Owner, name: &str, earlier: Option<&str>) -> Result<()> {
    let tag = with_tag(name);
    let lock = lock(owner, &tag).await;
    if lock.is_ok() {
        undo(owner, &tag).await?;
    }
    // The loaded image must lose the tag even if a swap takes too long.
    owner.set_tag(&tag, earlier).await.and(lock.map(drop))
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
    let now = owner.api.get(&target(tag, &["json"]).path()).await?.unwrap_or_default();
    let is_swapped = match &placed {
        Some(placed) => now["Id"] == **placed,
        // A pull was cut off, and an image with no digest is not from that pull.
        None => !now["RepoDigests"].as_array().is_some_and(Vec::is_empty),
    };
    if is_swapped {
        owner.set_tag(tag, kept.as_deref()).await?;
    }
    owner.set_tag(&placed_tag, None).await?;
    owner.set_tag(&kept_tag, None).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swapped_tag_counts_as_the_image_that_it_will_get_back() {
        for (now, kept, placed, expected) in [
            ("main", None, None, Some("main")),
            ("own", Some("main"), Some("own"), Some("main")),
            ("own", None, Some("own"), None),
            ("pulled", Some("main"), None, Some("main")),
            ("built", Some("main"), Some("own"), Some("built")),
        ] {
            let entry = |(ending, id): (&str, Option<&str>)| Some((format!("app:1{ending}"), id?.to_string()));
            let tags = [("", Some(now)), (KEPT, kept), (PLACED, placed)].into_iter().filter_map(entry).collect();
            assert_eq!(without_swaps(&tags).get("app:1").map(String::as_str), expected, "{tags:?}");
        }
    }
}
