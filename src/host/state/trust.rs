//! Trust records: `trust/<subject>/<hash>.json`, one for each version of a workspace's files that
//! was accepted. So going back to a branch needs no new yes.

use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Result;
use super::{Home, digest, files};
use crate::common::model::grants::GitCredentials;
use crate::common::model::logs::OrLog;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Entry {
    version: u32,
    workspace: String,
    /// The `.dual.toml` that was accepted, and after a NUL, any `.dual.local.toml`.
    text: String,
    /// The paths outside the workspace that were accepted with it. Release 0.1 recorded none.
    #[serde(default)]
    mounts: Option<Vec<PathBuf>>,
    /// Only a release that shows them records them.
    #[serde(default)]
    credentials: Option<GitCredentials>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Trust {
    Absent,
    /// This file should say that the version was accepted, and does not.
    Damaged(PathBuf),
    Accepted {
        mounts: Option<Vec<PathBuf>>,
        credentials: Option<GitCredentials>,
    },
}

impl Trust {
    /// Release 0.1 showed less at `dual trust` than there is to apply now, and its records have no `credentials`.
    pub fn is_of_first_release(&self) -> bool {
        matches!(self, Self::Accepted { credentials: None, .. })
    }

    pub fn is_current(&self) -> bool {
        matches!(self, Self::Accepted { credentials: Some(_), .. })
    }
}

/// The records about one workspace, and the same place in its repository's other worktrees.
#[derive(Debug)]
pub struct Records {
    directory: PathBuf,
}

impl Records {
    pub fn about(home: &Home, anchor: &Path, below: &Path) -> Self {
        let subject = digest(&[anchor.as_os_str().as_bytes(), below.as_os_str().as_bytes()]);
        Self { directory: home.trust().join(&subject[..32]) }
    }

    pub fn check(&self, hash: &str, text: &str) -> Trust {
        match files::read_json::<Entry>(&self.file(hash)) {
            Ok(entry) if entry.version == VERSION && entry.text == text => {
                Trust::Accepted { mounts: entry.mounts, credentials: entry.credentials }
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Trust::Absent,
            _ => Trust::Damaged(self.file(hash)),
        }
    }

    pub fn add(
        &self,
        hash: &str,
        workspace: &Path,
        text: &str,
        mounts: Vec<PathBuf>,
        credentials: GitCredentials,
    ) -> Result<()> {
        let entry = Entry {
            version: VERSION,
            workspace: workspace.display().to_string(),
            text: text.into(),
            mounts: Some(mounts),
            credentials: Some(credentials),
        };
        if !self.directory.is_dir() {
            files::remove(&self.directory)?;
        }
        files::write_json(&self.file(hash), &entry)
    }

    /// Stands in for `mounts` under a record that has none. `in_use` is asked once for each workspace,
    /// and its answer kept, so that nothing is added later without trust.
    pub fn inherited_mounts(&self, workspace_id: &str, in_use: impl FnOnce() -> Vec<PathBuf>) -> Vec<PathBuf> {
        first_answer(&self.directory.join(format!("{workspace_id}.mounts")), in_use)
    }

    /// What the image's metadata may ask of the host: what it `asks` the first time after `dual trust`.
    pub fn image_access(
        &self,
        workspace_id: &str,
        fingerprint: &str,
        asks: impl FnOnce() -> Vec<String>,
    ) -> Vec<String> {
        first_answer(&self.directory.join(format!("{workspace_id}-{fingerprint:.16}.image")), asks)
    }

    pub fn forget_image_access(&self, workspace_id: &str, fingerprint: &str) -> Result<()> {
        files::remove(&self.directory.join(format!("{workspace_id}-{fingerprint:.16}.image")))
    }

    pub fn remove(&self, hash: &str) -> Result<()> {
        files::remove(&self.file(hash))
    }

    /// Each version that was accepted: the directory in which `dual trust` was run, and the text. A damaged record
    /// accepts nothing, and its workspace says so when it is used.
    pub fn all(home: &Home) -> Result<Vec<(PathBuf, String)>> {
        let mut all: Vec<(PathBuf, String)> = Vec::new();
        for directory in files::list(&home.trust())? {
            let entries = files::list(&directory)?.into_iter().filter_map(|file| files::read_json::<Entry>(&file).ok());
            all.extend(entries.map(|entry| (entry.workspace.into(), entry.text)));
        }
        Ok(all)
    }

    pub fn revoke(&self) -> Result<()> {
        files::remove(&self.directory)
    }

    /// The text that was accepted last.
    pub fn latest(&self) -> Option<String> {
        let mut records = files::entries(&self.directory);
        records.sort_by_cached_key(|file| file.metadata().and_then(|metadata| metadata.modified()).ok());
        records.iter().rev().find_map(|file| files::read_json::<Entry>(file).ok()).map(|entry| entry.text)
    }

    fn file(&self, hash: &str) -> PathBuf {
        self.directory.join(format!("{hash}.json"))
    }
}

fn first_answer<T: Serialize + DeserializeOwned>(file: &Path, ask: impl FnOnce() -> Vec<T>) -> Vec<T> {
    match files::read_json(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let answer = ask();
            files::write_json(file, &answer).or_log("record what is trusted");
            answer
        }
        read => read.unwrap_or_default(),
    }
}
