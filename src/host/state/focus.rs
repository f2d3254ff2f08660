//! `run/focus.json`: the workspace that bare `localhost` means when nothing else tells.

use std::path::{Path, PathBuf};

use super::{Home, Result, files};

fn file(home: &Home) -> PathBuf {
    home.root.join("run/focus.json")
}

pub fn get(home: &Home) -> Option<PathBuf> {
    files::read_json(&file(home)).ok()
}

pub fn set(home: &Home, root: &Path) -> Result<()> {
    files::write_json(&file(home), &root)
}

/// If it is that workspace's.
pub fn end(home: &Home, root: &Path) -> Result<()> {
    if get(home).as_deref() == Some(root) { files::remove(&file(home)) } else { Ok(()) }
}
