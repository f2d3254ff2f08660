//! Whether a stored workspace is still there.

use std::path::{Path, PathBuf};

use super::{Directory, Identity};
use crate::host::state::git::{self, is_git_directory};
use crate::host::state::{Home, checkout, files};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Presence {
    /// Its directory now. That differs from `Identity::root` if git has moved the worktree since dual last saw it.
    At(PathBuf),
    /// It was a worktree, its repository is there, and git no longer lists it. It cannot come back.
    Removed,
    /// It cannot be found, and may come back, as from an unplugged disk.
    Missing,
}

impl Presence {
    pub fn word(&self) -> &'static str {
        match self {
            Self::At(_) => "present",
            Self::Removed => "removed",
            Self::Missing => "missing",
        }
    }
}

impl Identity {
    pub fn presence(&self, home: &Home) -> Presence {
        if self.is_found_at(home, &self.root) {
            return Presence::At(self.root.clone());
        }
        self.presence_by_git(home).unwrap_or(Presence::Missing)
    }

    /// The workspace's directory now, unless it is gone.
    pub fn present_root(&self, home: &Home) -> Option<PathBuf> {
        match self.presence(home) {
            Presence::At(root) => Some(root),
            Presence::Removed | Presence::Missing => None,
        }
    }

    /// A directory that cannot be looked at is not known to be gone.
    fn is_found_at(&self, home: &Home, root: &Path) -> bool {
        match root.metadata() {
            Err(error) => !files::is_absence(&error),
            Ok(_) if matches!(self.directory, Directory::Seen(seen) if seen.is_surely_at(root)) => true,
            Ok(_) => Self::of(home, root).map_or(true, |found| found.id == self.id),
        }
    }

    /// What the repository says of a linked worktree.
    fn presence_by_git(&self, home: &Home) -> Option<Presence> {
        let (id, common) = (self.checkout.as_ref()?, self.repository.as_ref()?);
        let Ok(Some(git_directory)) = checkout::last_git_directory(home, id) else { return None };
        if git_directory == *common {
            return None;
        }
        // The repository is looked at last, because it may be moved or unplugged between the two looks.
        if !checkout::has_id(&git_directory, id).ok()? {
            return self.has_repository_at(common).then_some(Presence::Removed);
        }
        let top = git::top_of_worktree(&git_directory)?;
        let Ok(Some(checkout)) = checkout::Checkout::of(home, &git_directory) else { return None };
        let within = checkout.path_of(&self.id)?;
        let root: PathBuf = top.components().chain(within.components()).collect();
        self.is_found_at(home, &root).then_some(Presence::At(root))
    }

    /// A new clone at the repository's old path does not list the worktree either, but has not removed it.
    fn has_repository_at(&self, common: &Path) -> bool {
        is_git_directory(common)
            && self.repository_id.as_ref().is_none_or(|id| checkout::has_id(common, id).unwrap_or(false))
    }
}
