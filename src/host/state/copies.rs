//! What is noted while volumes are copied, so that whoever comes next can tidy up after a copy that was cut short.
//!
//! Each note is written before the act that it tells of, and removed last. Only the holder of a repository's `lock`
//! writes or removes one, so a note whose lock is free has been abandoned.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::git::{Repository, main_checkout};
use super::lock::{Lock, Mode};
use super::store::Store;
use super::workspace_dir::LOCK_TIMEOUT;
use super::{Home, Result, Stored, files, sha256};
use crate::common::model::report;

/// How often a waiter looks whether a pause has ended.
pub const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// When a waiter says what it waits for.
pub const QUIET_WAIT: Duration = Duration::from_secs(2);

const UNFINISHED: Stored = Stored {
    says: "which volumes hold a copy that is not whole",
    without_it: "those volumes are then used as they are, so run `dual reset` afterwards",
};
const PAUSE: Stored = Stored {
    says: "which containers dual has paused for a copy",
    without_it: "`docker unpause` then resumes any that are still paused",
};

/// A change to a workspace's volumes that has begun. No container of that workspace may start while it is noted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unfinished {
    /// The address of the engine that has the volumes.
    pub engine: String,
    pub volumes: Vec<String>,
    pub stage: Stage,
    /// The containers that were stopped for the change, in the order in which to start them again.
    pub stopped: Vec<Stopped>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// The volumes are new, and hold nothing but a part of the copy.
    Filling,
    /// The volumes have their old files, and beside those a part of the copy.
    Staging,
    /// The copy is whole, and is taking the place of the old files.
    Replacing,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stopped {
    pub id: String,
    pub was_paused: bool,
    /// The container's `RestartPolicy`, which is off while the volumes change.
    pub restart_policy: serde_json::Value,
}

/// The containers that dual has paused, or is about to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pause {
    pub engine: String,
    /// The top of the checkout whose volumes are copied.
    pub checkout: PathBuf,
    pub containers: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PauseState {
    Absent,
    Held,
    /// The process that was to end the pause is gone.
    Abandoned,
}

pub fn unfinished(home: &Home, workspace_id: &str) -> Store<Unfinished> {
    Store::new(home.workspace_file(workspace_id, "copying"), UNFINISHED)
}

/// It is there if `dual reset --empty` was run before the workspace had volumes.
pub fn starts_empty(home: &Home, workspace_id: &str) -> Store<bool> {
    let what = Stored { says: "that a workspace's volumes start empty", without_it: "they then start as copies" };
    Store::new(home.workspace_file(workspace_id, "empty"), what)
}

/// The note of the repository around that directory.
pub fn pause(home: &Home, root: &Path) -> Store<Pause> {
    Store::new(home.pauses().join(format!("{}.json", repository_key(root))), PAUSE)
}

/// Held for the whole of a copy between two checkouts of the repository around that directory.
pub fn lock(home: &Home, root: &Path) -> Result<Lock> {
    files::private_directory(&home.name_locks())?;
    Lock::on_file(&home.name_locks().join(format!("copy-{}", repository_key(root))))
}

/// Whether containers of the checkout around that directory are paused for a copy. With no pause anywhere, this costs
/// only a look at an empty directory.
pub fn pause_state(home: &Home, root: &Path) -> Result<PauseState> {
    if files::entries(&home.pauses()).is_empty() {
        return Ok(PauseState::Absent);
    }
    let Some(noted) = pause(home, root).read()? else { return Ok(PauseState::Absent) };
    Ok(if lock(home, root)?.try_take(Mode::Shared)? {
        PauseState::Abandoned
    } else if noted.checkout == checkout_top(root) {
        PauseState::Held
    } else {
        PauseState::Absent
    })
}

/// Waits while containers of the checkout around that directory are paused for a copy. Says whether any were.
pub fn wait_for_pause(home: &Home, root: &Path) -> Result<bool> {
    let (began, mut has_waited, mut has_told) = (Instant::now(), false, false);
    while pause_state(home, root)? == PauseState::Held {
        if began.elapsed() > LOCK_TIMEOUT {
            return Err(lock(home, root)?.timed_out());
        } else if !has_told && began.elapsed() > QUIET_WAIT {
            has_told = true;
            report::note("waiting for a worktree to finish its copy of this checkout's volumes");
        }
        has_waited = true;
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(has_waited)
}

pub fn checkout_top(root: &Path) -> PathBuf {
    Repository::around(root).map_or(root.into(), |repository| repository.top)
}

/// The same for all checkouts of a repository. A submodule has a git directory in each, so the main checkout comes first.
fn repository_key(root: &Path) -> String {
    let place = Repository::around(root).map(|repository| main_checkout(&repository).unwrap_or(repository.common));
    sha256(place.as_deref().unwrap_or(root).as_os_str().as_encoded_bytes())[..16].into()
}
