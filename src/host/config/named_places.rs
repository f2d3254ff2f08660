//! Where the named workspaces are, and whether a checkout has a sibling.

use std::cell::{Cell, Ref, RefCell};
use std::fs::DirEntry;
use std::io;
use std::path::Path;

use super::place::Place;
use crate::common::model::file_id::FileId;
use crate::common::model::logs::OrLog;
use crate::host::state::git::PLACEHOLDER;
use crate::host::state::names::GivenName;
use crate::host::state::{Home, names};

/// `NamedPlaces::has_sibling`, for a caller that asks once.
pub fn has_sibling(home: &Home, directory: &Path) -> bool {
    NamedPlaces::default().has_sibling(home, &Place::at(directory))
}

/// The workspaces that have a name. The file of names is read again whenever it has changed.
#[derive(Default)]
pub struct NamedPlaces {
    version: Cell<Option<FileId>>,
    /// Each name, with the place where its workspace was when the file was read.
    places: RefCell<Vec<(GivenName, Place)>>,
}

impl NamedPlaces {
    pub fn all(&self, home: &Home) -> Ref<'_, Vec<(GivenName, Place)>> {
        let now = FileId::of(&home.names());
        // A damaged file leaves the names as they were last read.
        if self.version.replace(now) != now
            && let Some(all) = names::all(home).or_log("read the names")
        {
            self.places.replace(all.into_iter().map(|given| (given.clone(), Place::at(&given.workspace))).collect());
        }
        self.places.borrow()
    }

    /// Whether a name could mean another workspace than the one that asks.
    pub fn are_several(&self, home: &Home) -> bool {
        self.all(home).len() > 1
    }

    /// Whether the place's repository has another checkout: a worktree, or a clone that has a name. If git's list of
    /// worktrees cannot be read, as when descriptors have run out, the answer is yes.
    pub fn has_sibling(&self, home: &Home, place: &Place) -> bool {
        let Some(marker) = place.checkout.as_ref().map(|top| top.join(".git")) else { return false };
        let is_a_worktree = |entry: io::Result<DirEntry>| !entry.is_ok_and(|entry| entry.file_name() == PLACEHOLDER);
        let has_worktrees = || match marker.join("worktrees").read_dir() {
            Ok(mut entries) => entries.any(is_a_worktree),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        };
        !marker.is_dir() || has_worktrees() || self.all(home).iter().any(|(_, other)| other.is_sibling_of(place))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_worktrees_that_cannot_be_read_is_not_taken_for_an_empty_one() {
        let directory = tempfile::tempdir().unwrap();
        let (home, root) = (Home { root: directory.path().join("home") }, directory.path().join("app"));
        std::fs::create_dir_all(root.join(".git")).unwrap();
        let place = Place { checkout: Some(root.clone()), ..Place::default() };
        assert!(!NamedPlaces::default().has_sibling(&home, &place));

        std::os::unix::fs::symlink("worktrees", root.join(".git/worktrees")).unwrap();
        assert!(root.join(".git/worktrees").read_dir().is_err());
        assert!(NamedPlaces::default().has_sibling(&home, &place));
    }

    #[test]
    fn a_named_clone_of_the_same_origin_is_a_sibling() {
        let directory = tempfile::tempdir().unwrap();
        let top = directory.path().canonicalize().unwrap();
        let home = Home { root: top.join("home") };
        for (name, origin, expected) in [("app", "app", false), ("other", "other", false), ("clone", "app", true)] {
            let git = top.join(name).join(".git");
            std::fs::create_dir_all(&git).unwrap();
            std::fs::write(git.join("config"), format!("[remote \"origin\"]\nurl = git@example.com:{origin}")).unwrap();
            names::claim(&home, &top.join(name), None).unwrap();
            assert_eq!(has_sibling(&home, &top.join("app")), expected, "with {name}");
        }
    }
}
