//! Where a member's workspace is now. A checkout can be moved or removed while its daemons run, and a new checkout can
//! take its path. So the router knows a workspace by its id, and does not rely on the path that the member joined with.

use std::path::{Path, PathBuf};

use crate::common::model::file_id::FileId;
use crate::host::config::place::Place;
use crate::host::state::identity::{Identity, Presence};
use crate::host::state::{Home, files};

pub struct Whereabouts {
    home: Home,
    workspace_id: String,
    pub presence: Presence,
    /// Where the workspace was last seen.
    pub root: PathBuf,
    /// The directory that was at `root` at the last look.
    directory: Option<FileId>,
    place: Place,
}

impl Whereabouts {
    pub fn new(home: &Home, workspace_id: &str, root: &Path) -> Self {
        let mut whereabouts = Self::at(home, Place { root: root.into(), ..Place::default() });
        whereabouts.workspace_id = workspace_id.into();
        whereabouts.look();
        whereabouts
    }

    /// For a place that is not followed.
    pub fn at(home: &Home, place: Place) -> Self {
        let (home, root) = (home.clone(), place.root.clone());
        Self { home, workspace_id: String::new(), presence: Presence::At(root.clone()), root, directory: None, place }
    }

    pub fn is_present(&self) -> bool {
        matches!(self.presence, Presence::At(_))
    }

    /// A workspace outside git is looked at again each time, because `git init` may give it siblings while it runs.
    pub fn place(&mut self) -> Place {
        if self.is_present() && self.place.checkout.is_none() {
            self.place = Place::at(&self.root);
        }
        self.place.clone()
    }

    /// Looks for the workspace if it has left its directory. For a workspace that has not, this costs one `stat`.
    pub fn check(&mut self) {
        // The directory may have gone in the middle of the last look.
        let is_unsettled = self.presence == Presence::Missing || self.is_present() && self.directory.is_none();
        if is_unsettled || FileId::of(&self.root) != self.directory {
            self.look();
        }
    }

    pub fn look(&mut self) {
        let identity = match Identity::with_id(&self.home, &self.workspace_id) {
            Ok(identity) => identity,
            Err(error) => {
                log::debug!("cannot tell where {} is, so it counts as not moved: {error}", self.workspace_id);
                None
            }
        };
        if let Some(identity) = &identity {
            self.presence = identity.presence(&self.home);
        }
        if let Presence::At(root) = &self.presence {
            self.root = root.clone();
        }
        self.directory = FileId::of(&self.root);
        let mut place = match &identity {
            Some(identity) if !self.is_present() => place_of_gone(identity, &self.root),
            _ => Place::at(&self.root),
        };
        // A repository's keys change when it is moved, and a sibling may still be known by the old ones.
        for key in &self.place.repository {
            if !place.repository.contains(key) {
                place.repository.push(key.clone());
            }
        }
        self.place = place;
    }
}

/// The place of a workspace that is removed or missing. It stays a sibling of its repository's checkouts, so that neither
/// answers for the other. It keeps its root only until something else has that path.
pub fn place_of_gone(identity: &Identity, last_root: &Path) -> Place {
    let root = if files::is_absent(last_root) { last_root.into() } else { last_root.join(&identity.id) };
    let Some(repository) = &identity.repository else { return Place { root, ..Place::default() } };
    Place { checkout: Some(root.clone()), root, repository: Place::at(repository).repository }
}
