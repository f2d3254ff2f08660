//! Trust records: `trust/<subject>/<hash>.json`, one for each version of a workspace's files that
//! was accepted. So going back to a branch needs no new yes.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::checkout::Checkout;
use super::git::Repository;
use super::identity::Identity;
use super::store::Store;
use super::{Home, Result, Stored, digest, files};
use crate::common::model::grants::GitCredentials;
use crate::common::model::logs::OrLog;

const VERSION: u32 = 1;
const STORED: Stored = Stored { says: "what is trusted", without_it: "then run `dual trust`" };

#[derive(Serialize, Deserialize)]
struct TrustRecord {
    version: u32,
    workspace: String,
    /// The `.dual.toml` that was accepted, and after a NUL, any `.dual.local.toml`.
    text: String,
    /// The paths outside the workspace that were accepted with it. Release 0.1 recorded none.
    #[serde(default)]
    mounts: Option<Vec<PathBuf>>,
    /// The git logins that were accepted with it. Release 0.1 recorded none.
    #[serde(default)]
    credentials: Option<GitCredentials>,
    /// An `own = "allow"` in the text was shown as a grant. Earlier releases said that it had no effect.
    #[serde(default)]
    covers_own: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Trust {
    Absent,
    /// This file should say that the version was accepted, and does not.
    Damaged(PathBuf),
    Accepted {
        mounts: Option<Vec<PathBuf>>,
        credentials: Option<GitCredentials>,
        covers_own: bool,
    },
}

impl Trust {
    /// Release 0.1 showed less at `dual trust` than there is to apply now, and its records have no `credentials`.
    pub fn is_of_first_release(&self) -> bool {
        matches!(self, Self::Accepted { credentials: None, .. })
    }
}

/// The trust records of one workspace, which it shares with the same place in its repository's other worktrees.
#[derive(Debug, PartialEq)]
pub struct Records {
    directory: PathBuf,
}

impl Records {
    pub fn of(home: &Home, root: &Path) -> Result<Self> {
        Self::in_repository(home, root, Repository::around(root).as_ref())
    }

    /// The records are filed under the path that the repository had when it got its id, so they follow it when it moves.
    pub fn in_repository(home: &Home, root: &Path, repository: Option<&Repository>) -> Result<Self> {
        match repository {
            Some(repository) if repository.is_member => {
                let checkout = Checkout::of(home, &repository.common)?;
                let first = checkout.as_ref().and_then(Checkout::first_git_directory).unwrap_or(&repository.common);
                Ok(Self::by_path(home, root, Some(&Repository { common: first.into(), ..repository.clone() })))
            }
            Some(_) => Ok(Self::by_path(home, Identity::in_repository(home, root, repository)?.first_root(), None)),
            None => Ok(Self::by_path(home, root, None)),
        }
    }

    /// The records of a workspace that has never moved. Any `.git` file can claim a repository, so a workspace shares
    /// the repository's records only if the repository agrees that the working tree is one of its own.
    pub fn by_path(home: &Home, root: &Path, repository: Option<&Repository>) -> Self {
        let (git_directory, within) = match repository.filter(|repository| repository.is_member) {
            Some(repository) => (repository.common.clone(), root.strip_prefix(&repository.top).unwrap_or(root)),
            None => (root.join(".git"), Path::new("")),
        };
        let subject = digest(&[git_directory.as_os_str().as_bytes(), within.as_os_str().as_bytes()]);
        Self { directory: home.trust().join(&subject[..32]) }
    }

    pub fn check(&self, hash: &str, text: &str) -> Trust {
        match record_in(self.file(hash)).read() {
            Ok(Some(record)) if record.version == VERSION && record.text == text => Trust::Accepted {
                mounts: record.mounts,
                credentials: record.credentials,
                covers_own: record.covers_own,
            },
            Ok(None) => Trust::Absent,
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
        let entry = TrustRecord {
            version: VERSION,
            workspace: workspace.display().to_string(),
            text: text.into(),
            mounts: Some(mounts),
            credentials: Some(credentials),
            covers_own: true,
        };
        if !self.directory.is_dir() {
            files::remove(&self.directory)?;
        }
        record_in(self.file(hash)).write(&entry)
    }

    /// Stands in for `mounts` under a record that has none. `in_use` is asked once for each workspace,
    /// and its answer is kept, so that nothing is added later without trust.
    pub fn inherited_mounts(&self, workspace_id: &str, in_use: impl FnOnce() -> Vec<PathBuf>) -> Vec<PathBuf> {
        first_answer(self.directory.join(format!("{workspace_id}.mounts")), in_use)
    }

    /// What the image's metadata may ask of the host. That is whatever it `asks` the first time after `dual trust`.
    pub fn image_access(
        &self,
        workspace_id: &str,
        fingerprint: &str,
        asks: impl FnOnce() -> Vec<String>,
    ) -> Vec<String> {
        first_answer(self.directory.join(format!("{workspace_id}-{fingerprint:.16}.image")), asks)
    }

    pub fn forget_image_access(&self, workspace_id: &str, fingerprint: &str) -> Result<()> {
        files::remove(&self.directory.join(format!("{workspace_id}-{fingerprint:.16}.image")))
    }

    /// Each version that was accepted: the directory in which `dual trust` was run, and the text. A damaged record
    /// accepts nothing, and its workspace says so when it is used.
    pub fn all(home: &Home) -> Result<Vec<(PathBuf, String)>> {
        let mut all: Vec<(PathBuf, String)> = Vec::new();
        for directory in files::list(&home.trust())? {
            let entries = files::list(&directory)?.into_iter().filter_map(|file| record_in(file).read().ok().flatten());
            all.extend(entries.map(|entry| (entry.workspace.into(), entry.text)));
        }
        Ok(all)
    }

    pub fn revoke(&self) -> Result<()> {
        files::remove(&self.directory)
    }

    /// Whether that text was accepted together with any `own = "allow"` in it.
    pub fn covers_own(&self, text: &str) -> bool {
        let mut records = files::entries(&self.directory).into_iter().filter_map(|file| record_in(file).read().ok()?);
        records.any(|record| record.covers_own && record.text == text)
    }

    /// The text that was accepted last.
    pub fn latest(&self) -> Option<String> {
        let mut records = files::entries(&self.directory);
        records.sort_by_cached_key(|file| file.metadata().and_then(|metadata| metadata.modified()).ok());
        records.iter().rev().find_map(|file| record_in(file.clone()).read().ok().flatten()).map(|entry| entry.text)
    }

    fn file(&self, hash: &str) -> PathBuf {
        self.directory.join(format!("{hash}.json"))
    }
}

fn record_in(file: PathBuf) -> Store<TrustRecord> {
    Store::new(file, STORED)
}

/// Asks once, and keeps the answer. A damaged file trusts nothing.
fn first_answer<T: Serialize + DeserializeOwned>(file: PathBuf, ask: impl FnOnce() -> Vec<T>) -> Vec<T> {
    let store: Store<Vec<T>> = Store::new(file, STORED);
    match store.read() {
        Ok(Some(answer)) => answer,
        Ok(None) => {
            let answer = ask();
            store.write(&answer).or_log("record what is trusted");
            answer
        }
        Err(_) => Vec::new(),
    }
}
