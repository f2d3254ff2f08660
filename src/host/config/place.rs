//! Where a directory belongs: its workspace, its checkout and its repository.

use std::path::{Path, PathBuf};

use super::files::{Files, Worktree};
use crate::host::state::git::Repository;

/// A workspace, or a directory that counts as one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Place {
    pub root: PathBuf,
    /// The top of its working tree, if it is in a repository.
    pub checkout: Option<PathBuf>,
    /// The values that identify its repository, as `Repository::keys` gives them.
    pub repository: Vec<String>,
}

impl Place {
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        self.checkout != other.checkout && self.repository.iter().any(|key| other.repository.contains(key))
    }

    /// Outside git, a workspace counts as a checkout of its own.
    pub fn shares_checkout_with(&self, other: &Self) -> bool {
        self.root == other.root || self.checkout.is_some() && self.checkout == other.checkout
    }

    pub fn at(root: &Path) -> Self {
        let repository = Repository::around(root);
        Self {
            root: root.into(),
            repository: repository.as_ref().map(Repository::keys).unwrap_or_default(),
            checkout: repository.map(|repository| repository.top),
        }
    }

    /// The place of a directory. A worktree is a place even without a `.dual.toml`, and even inside the main checkout.
    pub fn around(directory: &Path) -> Option<Self> {
        let is_worktree =
            |top: &Path| top.join(".git").is_file() && Repository::around(top).is_some_and(|found| found.is_member);
        let worktree = Worktree::around(directory);
        let root = directory.ancestors().find(|root| Files::find(root, worktree.as_ref()).exist() || is_worktree(root));
        root.map(PathBuf::from).or_else(|| Some(Repository::around(directory)?.top)).map(|root| Self::at(&root))
    }
}
