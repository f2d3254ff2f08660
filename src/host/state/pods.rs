//! `pods/<id>.json`: where a workspace's pod was made. The file stays until the pod is deleted, so that a change of
//! kubectl's current context neither moves a workspace nor leaves a pod behind.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::store::Store;
use super::workspace_dir::WorkspaceDir;
use super::{Home, Result, StateError, Stored, digest, files, random_hex};
use crate::common::model::remote::Pod;

const STORED: Stored =
    Stored { says: "where a workspace's pod is", without_it: "you must then delete that pod with kubectl" };

#[derive(Serialize, Deserialize)]
struct PodFile {
    version: u32,
    workspace: PathBuf,
    pod: Pod,
}

pub fn of(home: &Home, dir: &WorkspaceDir) -> Result<Option<Pod>> {
    Ok(store(home, dir).read()?.map(|file| file.pod))
}

pub fn were_used(home: &Home) -> bool {
    home.pods().exists()
}

/// Call this before the pod is made.
pub fn remember(home: &Home, dir: &WorkspaceDir, root: &Path, pod: &Pod) -> Result<()> {
    store(home, dir).write(&PodFile { version: 1, workspace: root.into(), pod: pod.clone() })
}

pub fn forget(home: &Home, dir: &WorkspaceDir) -> Result<()> {
    store(home, dir).remove()
}

/// A random number for this installation. Two people with the same uid and paths may share a namespace.
pub fn installation(home: &Home) -> Result<String> {
    let link = home.installation_number();
    if !link.is_symlink() {
        files::private_directory(&home.pods())?;
        // If two commands make the link at once, one fails and reads the other's.
        let _ = std::os::unix::fs::symlink(format!("{:.16}", random_hex()?), &link);
        files::sync_directory(&home.pods()).map_err(StateError::writing("make", &link))?;
    }
    Ok(link.read_link().map_err(StateError::writing("make", &link))?.display().to_string())
}

pub fn name(home: &Home, dir: &WorkspaceDir) -> Result<String> {
    let words = format!("{:.40}", dir.id.trim_end_matches(dir.hash()));
    let hash = digest(&[installation(home)?.as_bytes(), dir.id.as_bytes()]);
    Ok(format!("{}-{hash:.12}", words.trim_end_matches('-')))
}

fn store(home: &Home, dir: &WorkspaceDir) -> Store<PodFile> {
    Store::new(home.pod_file(&dir.id), STORED)
}
