//! `engines/<id>.json`: the engine that a workspace stays on, whatever a caller's `DOCKER_HOST` or context says.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::workspace_dir::WorkspaceDir;
use super::{Home, Result, Stored, files};

const STORED: Stored =
    Stored { says: "which engine a workspace is on", without_it: "then select that engine, and run `dual trust`" };

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnEngine {
    /// As `DOCKER_HOST` would have it.
    pub address: String,
    /// It is on this machine, and takes no login.
    pub is_local: bool,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    version: u32,
    workspace: PathBuf,
    engine: OwnEngine,
}

pub fn of(home: &Home, root: &Path) -> Result<Option<OwnEngine>> {
    Ok(files::read_stored::<Entry>(&file(home, root), STORED)?.map(|entry| entry.engine))
}

pub fn remember(home: &Home, root: &Path, engine: OwnEngine) -> Result<()> {
    files::write_json(&file(home, root), &Entry { version: 1, workspace: root.into(), engine })
}

pub fn forget(home: &Home, root: &Path) -> Result<()> {
    files::remove(&file(home, root))
}

fn file(home: &Home, root: &Path) -> PathBuf {
    home.root.join(format!("engines/{}.json", WorkspaceDir::of(home, root).id))
}
