//! From a name or a directory to its workspace.

use std::path::{Path, PathBuf};

use super::Router;
use super::whereabouts::place_of_gone;
use crate::common::model::logs::OrLog;
use crate::host::config::named_places::NamedPlaces;
use crate::host::config::place::Place;
use crate::host::state::git::Repository;
use crate::host::state::identity::{Identity, Presence};
use crate::host::state::{Home, names};

impl Router {
    /// The workspace that has the name, whether or not it runs.
    pub fn named(&self, name: &str, port: u16) -> Option<Place> {
        let table = self.table.borrow();
        let running = table.0.iter().filter(|(_, own)| own.name == name).filter_map(|(id, _)| self.member(id));
        let mut missing = None;
        for member in running {
            let mut whereabouts = member.whereabouts.borrow_mut();
            whereabouts.check();
            match whereabouts.presence {
                Presence::At(_) => return Some(whereabouts.place()),
                // It may only have been moved.
                Presence::Missing => missing = Some(whereabouts.place()),
                Presence::Removed => {}
            }
        }
        if missing.is_some() {
            return missing;
        }
        // A member that is gone may still count as being at the named workspace's path.
        self.check_whereabouts();
        self.named_places
            .named(&self.home, name)
            .or_else(|| self.claimants(port).iter().find_map(|member| unused_sibling(&member.place(), name)))
    }

    /// The place of the member whose workspace is at that path now.
    pub fn place_of_member(&self, root: &Path) -> Option<Place> {
        let members = self.members.borrow();
        let mut there = members.values().filter(|member| member.whereabouts.borrow().root == root);
        there.find_map(|member| {
            member.whereabouts.borrow_mut().check();
            Some(member.place()).filter(|place| place.root == root)
        })
    }

    /// The workspace that a directory belongs to.
    pub fn place_around(&self, directory: &Path) -> Option<Place> {
        if let Some(place) = self.place_of_member(directory) {
            return Some(place);
        }
        let found = Place::around(directory);
        if found.as_ref().is_some_and(|place| self.place_of_member(&place.root).is_none()) {
            // A member may have been moved there since the last tick.
            self.check_whereabouts();
        }
        // A workspace that `dual run` made may have neither a file nor a repository.
        found.or_else(|| directory.ancestors().find_map(|ancestor| self.place_of_member(ancestor)))
    }

    /// The workspace of the first directory that is in one.
    pub fn place_among(&self, directories: &[PathBuf]) -> Option<Place> {
        directories.iter().find_map(|directory| self.place_around(directory))
    }
}

impl NamedPlaces {
    /// Where the workspace with that name is now.
    fn named(&self, home: &Home, name: &str) -> Option<Place> {
        let all = self.all(home);
        let (given, last_place) = all.iter().find(|(given, _)| given.name == name)?;
        let Some(identity) = Identity::with_label(home, given.owner()).or_log("find a named workspace").flatten()
        else {
            return Some(last_place.clone());
        };
        match identity.present_root(home) {
            Some(root) => Some(Place::at(&root)),
            // No server has this root, so that not even the gone workspace's own answers to the name.
            None => Some(Place { root: PathBuf::new(), ..place_of_gone(&identity, &identity.root) }),
        }
    }
}

/// A checkout of the same repository that would get this name, and has never been used.
pub fn unused_sibling(of: &Place, name: &str) -> Option<Place> {
    let top = Repository::around(&of.root)?.checkouts().find(|top| names::default(top) == name)?;
    Some(Place::at(&top)).filter(|place| place.is_sibling_of(of))
}
