//! Which grants hold while a workspace's file is being changed, and what follows from "own".

use std::path::{Path, PathBuf};

use super::records::last_settings;
use super::{Config, Workspace};
use crate::common::model::grants::{Docker, Grants};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::model::settings::{Settings, Shared};
use crate::host::state::Home;
use crate::host::state::identity::Identity;

/// What the container may ask for now. An edit changes nothing until it is trusted, and revoking ends all.
pub fn of_container(home: &Home, record: &Record, invocation: &Invocation) -> Grants {
    match Workspace::read(home, record.spec.workspace.clone(), invocation) {
        workspace if workspace.is_trusted => workspace.settings().for_commands().grants,
        workspace if workspace.was_ever_trusted() => record.grants.clone(),
        _ => Grants::default(),
    }
}

/// What the workspace may use together with its siblings. An edit changes nothing until it is trusted.
pub fn shared(home: &Home, root: &Path, invocation: &Invocation) -> Shared {
    in_force(home, root, invocation, |settings| settings.shared.clone())
}

/// Whether the workspace has `data = "copy"`. An edit changes nothing until it is trusted.
pub fn copies_data(home: &Home, root: &Path, invocation: &Invocation) -> bool {
    in_force(home, root, invocation, |settings| settings.copies_data)
}

fn in_force<T>(home: &Home, root: &Path, invocation: &Invocation, read: fn(&Settings) -> T) -> T {
    let workspace = Workspace::read(home, root.into(), invocation);
    if workspace.is_trusted { read(workspace.settings()) } else { read(&workspace.last_settings()) }
}

impl Config {
    /// The workspace here, if what docker makes in it is its own. That only keeps workspaces apart, so it
    /// holds if either version of a changed or missing file says so.
    pub fn docker_owner(&self) -> Option<PathBuf> {
        if let Some(missing) = &self.missing {
            // If what was stored is damaged, the command must fail on that, and not go on under the plain names.
            let may_be_own = Identity::of(&self.home, &missing.root)
                .map_or(true, |identity| last_settings(&self.home, &identity).grants.docker == Docker::Own);
            return may_be_own.then(|| missing.root.clone());
        }
        let workspace = self.workspace.as_ref()?;
        let is_own = workspace.settings().grants.docker == Docker::Own
            || !workspace.is_trusted && workspace.last_settings().grants.docker == Docker::Own;
        is_own.then(|| workspace.root.clone())
    }
}
