//! `run/focus.json`: the workspace that bare `localhost` means when nothing else tells. The file has its label.

use std::path::{Path, PathBuf};

use super::identity::Identity;
use super::{Home, Result, files};

/// The directory of the workspace that has the focus, unless that is gone.
pub fn get(home: &Home) -> Option<PathBuf> {
    Identity::with_label(home, &label(home)?).ok().flatten()?.present_root(home)
}

pub fn set(home: &Home, root: &Path) -> Result<()> {
    files::write_json(&home.focus(), &Identity::of(home, root)?.register(home)?.label())
}

/// Ends the focus, if it is on that workspace.
pub fn end(home: &Home, identity: &Identity) -> Result<()> {
    if label(home) == Some(identity.label()) { files::remove(&home.focus()) } else { Ok(()) }
}

/// A damaged file counts as no focus, which only makes dual choose less.
fn label(home: &Home) -> Option<PathBuf> {
    files::read_json(&home.focus()).ok()
}
