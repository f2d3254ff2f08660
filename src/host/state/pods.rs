//! `pods/<id>.json`: where a workspace's pod was made. It holds until the pod is deleted, so that a change of
//! kubectl's current context neither moves a workspace nor leaves a pod behind.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::workspace_dir::WorkspaceDir;
use super::{Home, Result, StateError, Stored, digest, files};
use crate::common::model::remote::Pod;

const STORED: Stored =
    Stored { says: "where a workspace's pod is", without_it: "you must then delete that pod with kubectl" };

#[derive(Serialize, Deserialize)]
struct Entry {
    version: u32,
    workspace: PathBuf,
    pod: Pod,
}

pub fn of(home: &Home, root: &Path) -> Result<Option<Pod>> {
    Ok(files::read_stored::<Entry>(&file(home, root), STORED)?.map(|entry| entry.pod))
}

pub fn workspaces(home: &Home) -> Result<Vec<PathBuf>> {
    let entries: Vec<Entry> = files::read_all_stored(&directory(home), STORED)?;
    Ok(entries.into_iter().map(|entry| entry.workspace).collect())
}

pub fn were_used(home: &Home) -> bool {
    directory(home).exists()
}

/// Before the pod is made.
pub fn remember(home: &Home, root: &Path, pod: &Pod) -> Result<()> {
    files::write_json(&file(home, root), &Entry { version: 1, workspace: root.into(), pod: pod.clone() })
}

pub fn forget(home: &Home, root: &Path) -> Result<()> {
    files::remove(&file(home, root))
}

/// Two people with the same uid and paths may share a namespace, so each installation has a random number.
pub fn installation(home: &Home) -> Result<String> {
    let link = directory(home).join("installation");
    if !link.is_symlink() {
        files::private_directory(&directory(home))?;
        let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
        // Of two that make it at once, one fails and reads the other's.
        let _ = std::os::unix::fs::symlink(format!("{random:016x}"), &link);
        files::sync_directory(&directory(home)).map_err(StateError::writing("make", &link))?;
    }
    Ok(link.read_link().map_err(StateError::writing("make", &link))?.display().to_string())
}

pub fn name(home: &Home, root: &Path) -> Result<String> {
    let dir = WorkspaceDir::of(home, root);
    let words = format!("{:.40}", dir.id.trim_end_matches(dir.hash()));
    let hash = digest(&[installation(home)?.as_bytes(), dir.id.as_bytes()]);
    Ok(format!("{}-{hash:.12}", words.trim_end_matches('-')))
}

fn directory(home: &Home) -> PathBuf {
    home.root.join("pods")
}

fn file(home: &Home, root: &Path) -> PathBuf {
    directory(home).join(format!("{}.json", WorkspaceDir::of(home, root).id))
}
