//! Trust records: `trust/<subject>/<hash>.json`, one for each version of a workspace's files that
//! was accepted. So going back to a branch needs no new yes.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Home, digest, files};
use crate::report::Result;

#[derive(Serialize, Deserialize)]
struct Entry {
    version: u32,
    workspace: String,
    /// The `.dual.toml` that was accepted.
    text: String,
}

/// The records about one workspace, and the same place in its repository's other worktrees.
#[derive(Debug)]
pub struct Records {
    directory: PathBuf,
}

impl Records {
    pub fn about(home: &Home, anchor: &Path, below: &Path) -> Self {
        let subject = digest(&[anchor.as_os_str().as_bytes(), below.as_os_str().as_bytes()]);
        Self { directory: home.root.join("trust").join(&subject[..32]) }
    }

    pub fn has(&self, hash: &str) -> bool {
        self.file(hash).is_file()
    }

    pub fn add(&self, hash: &str, workspace: &Path, text: &str) -> Result<()> {
        let entry = Entry { version: 1, workspace: workspace.display().to_string(), text: text.into() };
        files::write_json(&self.file(hash), &entry)
    }

    pub fn revoke(&self) -> Result<()> {
        files::remove(&self.directory)
    }

    /// The text that was accepted last.
    pub fn latest(&self) -> Option<String> {
        let newest = files::entries(&self.directory)
            .into_iter()
            .max_by_key(|file| file.metadata().and_then(|m| m.modified()).ok())?;
        serde_json::from_slice::<Entry>(&std::fs::read(newest).ok()?).ok().map(|entry| entry.text)
    }

    fn file(&self, hash: &str) -> PathBuf {
        self.directory.join(format!("{hash}.json"))
    }
}
