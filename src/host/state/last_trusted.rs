//! `workspaces/<id>.json`: the trusted `.dual.toml` that was last in force in a directory. Its rules
//! outlast a file that is edited, stashed or deleted, until `dual trust` or `dual down`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::workspace_dir::WorkspaceDir;
use super::{Home, Result, Stored, files};

const STORED: Stored = Stored {
    says: "which rules were last in force in a workspace",
    without_it: "the next command in that workspace writes it again",
};

#[derive(Serialize, Deserialize)]
struct Entry {
    version: u32,
    workspace: PathBuf,
    text: String,
}

pub struct LastTrusted {
    root: PathBuf,
    file: PathBuf,
}

impl LastTrusted {
    pub fn of(home: &Home, root: &Path) -> Self {
        Self { root: root.into(), file: home.last_trusted().join(format!("{}.json", WorkspaceDir::of(home, root).id)) }
    }

    /// The directories that have one.
    pub fn roots(home: &Home) -> Result<Vec<PathBuf>> {
        let entries: Vec<Entry> = files::read_all_stored(&home.last_trusted(), STORED)?;
        Ok(entries.into_iter().map(|entry| entry.workspace).collect())
    }

    /// Also true of one that is damaged.
    pub fn exists(&self) -> bool {
        !files::is_absent(&self.file)
    }

    pub fn text(&self) -> Option<String> {
        files::read_json::<Entry>(&self.file).ok().map(|entry| entry.text)
    }

    pub fn save(&self, text: &str) -> Result<()> {
        if self.text().as_deref() == Some(text) {
            return Ok(());
        }
        files::write_json(&self.file, &Entry { version: 1, workspace: self.root.clone(), text: text.into() })
    }

    pub fn remove(&self) -> Result<()> {
        files::remove(&self.file)
    }
}
