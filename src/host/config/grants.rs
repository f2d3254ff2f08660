//! Which grants hold while a workspace's file is being changed, and what follows from "own".

use std::path::{Path, PathBuf};

use super::files::Texts;
use super::parse::Parsed;
use super::records::{last_text, trust_records};
use super::{Config, Workspace};
use crate::common::model::grants::{Docker, Grants};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::model::settings::{Shared, Source};
use crate::host::state::Home;
use crate::host::state::claims::{self, Claim, Kind};

/// What the container may ask for now. An edit changes nothing until it is trusted, and revoking ends all.
pub fn of_container(home: &Home, record: &Record, invocation: &Invocation) -> Grants {
    let root = &record.spec.workspace;
    match Workspace::read(home, root.clone(), invocation) {
        workspace if workspace.is_trusted => workspace.settings().for_commands().grants,
        _ if trust_records(home, root).latest().is_some() => record.grants.clone(),
        _ => Grants::default(),
    }
}

/// What the workspace may use together with its siblings. An edit changes nothing until it is trusted.
pub fn shared(home: &Home, root: &Path, invocation: &Invocation) -> Shared {
    let workspace = Workspace::read(home, root.into(), invocation);
    if workspace.is_trusted {
        return workspace.settings().shared.clone();
    }
    last_text(home, root).map(|text| Texts::stored(root, &text).parse().settings.shared).unwrap_or_default()
}

impl Config {
    /// The workspace here, if what docker makes in it is its own. That only keeps workspaces apart, so it
    /// holds if either version of a changed or missing file says so.
    pub fn docker_owner(&self) -> Option<PathBuf> {
        let was_own = |root: &Path| {
            let text = last_text(&self.home, root);
            text.is_some_and(|text| Texts::stored(root, &text).parse().settings.grants.docker == Docker::Own)
        };
        if let Some(missing) = &self.missing {
            return was_own(&missing.root).then(|| missing.root.clone());
        }
        let workspace = self.workspace.as_ref()?;
        let is_own =
            workspace.settings().grants.docker == Docker::Own || !workspace.is_trusted && was_own(&workspace.root);
        is_own.then(|| workspace.root.clone())
    }
}

/// Under "own", `container` names this workspace's container of that name, as `docker exec` does.
pub(super) fn with_own_container(mut parsed: Parsed, home: &Home, root: &Path) -> Parsed {
    if let (Docker::Own, Source::Attached(name)) = (parsed.settings.grants.docker, &mut parsed.settings.source) {
        let is_meant =
            |claim: &Claim| claim.workspace == root && claim.kind == Kind::Container && claim.wanted == *name;
        match claims::all(home).map(|all| all.into_iter().find(is_meant)) {
            Ok(Some(claim)) => *name = claim.actual,
            Ok(None) => {}
            Err(error) => parsed.fault = parsed.fault.take().or(Some(error.into())),
        }
    }
    parsed
}
