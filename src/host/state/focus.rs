//! `run/focus.json`: the workspace that bare `localhost` means when nothing else tells.

use std::path::{Path, PathBuf};

use super::{Home, Result, files};

pub fn get(home: &Home) -> Option<PathBuf> {
    files::read_json(&home.focus()).ok()
}

pub fn set(home: &Home, root: &Path) -> Result<()> {
    files::write_json(&home.focus(), &root)
}

/// Ends the focus, if it is on that workspace.
pub fn end(home: &Home, root: &Path) -> Result<()> {
    if get(home).as_deref() == Some(root) { files::remove(&home.focus()) } else { Ok(()) }
}
