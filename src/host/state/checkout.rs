//! A checkout's id. It is random, and it is kept in the checkout's own git directory, so it moves with the checkout
//! and ends with it. `checkouts/<id>.json` says where that git directory was last seen, which tells a copy from a move.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustix::fs::Access;
use serde::{Deserialize, Serialize};

use super::git::IdFile;
use super::store::Store;
use super::{Home, Result, Stored, random_hex};
use crate::common::model::file_id::FileId;
use crate::common::model::invocation::inode;

const STORED: Stored = Stored {
    says: "which workspaces a checkout has",
    without_it: "a checkout that has been moved then loses its data and its trust",
};

#[derive(Debug, Clone)]
pub struct Checkout {
    pub id: String,
    known: Known,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Known {
    version: u32,
    git_directory: PathBuf,
    /// Where the git directory was when it got its id.
    first_git_directory: PathBuf,
    /// The id of each of its workspaces, by the workspace's path within the checkout.
    workspaces: BTreeMap<PathBuf, String>,
}

impl Checkout {
    /// Returns `None` if the git directory has no id yet. A copy has none while the original still has that id.
    pub fn of(home: &Home, git_directory: &Path) -> Result<Option<Self>> {
        let Some(IdFile { id, .. }) = IdFile::store(git_directory).read()? else { return Ok(None) };
        let known = store(home, &id).read()?.unwrap_or_default();
        let original = &known.git_directory;
        let is_copy = original != git_directory
            && original.is_absolute()
            && inode(original) != inode(git_directory)
            && has_id(original, &id)?;
        Ok(if is_copy { None } else { Some(Self { id, known }) })
    }

    /// Gives the git directory an id if it has none, and notes where it is. `top` is its working tree, if that is known.
    /// Returns `None` for a git directory that has no id and cannot be written. The caller holds the workspaces' lock.
    pub(super) fn register(home: &Home, git_directory: &Path, top: Option<&Path>) -> Result<Option<Self>> {
        let id = match Self::of(home, git_directory)? {
            Some(checkout) => checkout.id,
            None if can_have_id(git_directory) => random_hex()?,
            None => return Ok(None),
        };
        let is_written = IdFile::store(git_directory)
            .read()?
            .is_some_and(|written| written.id == id && (written.top.is_some() || top.is_none()));
        if !is_written && can_have_id(git_directory) {
            IdFile { id: id.clone(), top: top.and_then(FileId::of) }.write(git_directory)?;
        }
        let known = store(home, &id).update(|known| {
            let first = || Known { version: 1, first_git_directory: git_directory.into(), ..Known::default() };
            let known = known.get_or_insert_with(first);
            known.git_directory = git_directory.into();
            Ok(known.clone())
        })?;
        Ok(Some(Self { id, known }))
    }

    pub(super) fn is_known_at(&self, git_directory: &Path) -> bool {
        self.known.git_directory == git_directory
    }

    /// The path that a repository's trust records are filed under. It stays the same when the repository moves.
    pub fn first_git_directory(&self) -> Option<&Path> {
        Some(self.known.first_git_directory.as_path()).filter(|path| path.is_absolute())
    }

    pub(super) fn workspace_at(&self, within: &Path) -> Option<&str> {
        self.known.workspaces.get(within).map(String::as_str)
    }

    /// The path of that workspace within the checkout.
    pub(super) fn path_of(&self, workspace_id: &str) -> Option<PathBuf> {
        self.known.workspaces.iter().find(|(_, id)| *id == workspace_id).map(|(within, _)| within.clone())
    }

    pub(super) fn add_workspace(&self, home: &Home, within: &Path, workspace_id: &str) -> Result<()> {
        store(home, &self.id).update(|known| {
            known.get_or_insert_with(|| self.known.clone()).workspaces.insert(within.into(), workspace_id.into());
            Ok(())
        })
    }
}

/// Where the git directory of the checkout with that id was last seen.
pub(super) fn last_git_directory(home: &Home, id: &str) -> Result<Option<PathBuf>> {
    Ok(store(home, id).read()?.map(|known| known.git_directory))
}

pub(super) fn has_id(git_directory: &Path, id: &str) -> Result<bool> {
    Ok(IdFile::store(git_directory).read()?.is_some_and(|file| file.id == id))
}

pub(super) fn can_have_id(git_directory: &Path) -> bool {
    rustix::fs::access(git_directory, Access::WRITE_OK).is_ok()
}

fn store(home: &Home, id: &str) -> Store<Known> {
    Store::new(home.checkout_file(id), STORED)
}
