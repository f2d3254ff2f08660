//! The workspace that a daemon serves. A daemon knows it by its id, because its path can change or go to another.

use std::io;

use crate::host::state::Home;
use crate::host::state::identity::Identity;

pub struct Subject {
    /// Its `root` is where the workspace is now, or else where it was last seen.
    pub identity: Identity,
    pub is_present: bool,
}

impl Subject {
    pub fn find(home: &Home, id: &str) -> io::Result<Self> {
        let stored = Identity::with_id(home, id).map_err(io::Error::other)?;
        let stored = stored.ok_or_else(|| io::Error::other(format!("the workspace {id} is not registered")))?;
        match stored.present_root(home) {
            // git has moved the worktree since dual last saw it.
            Some(root) if root != stored.root => {
                Ok(Self { identity: Identity::of(home, &root).map_err(io::Error::other)?, is_present: true })
            }
            root => Ok(Self { identity: stored, is_present: root.is_some() }),
        }
    }
}
