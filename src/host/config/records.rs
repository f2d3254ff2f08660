//! Finds what dual has recorded of a workspace's files.

use std::path::{Path, PathBuf};

use super::files::Texts;
use crate::host::state::Home;
use crate::host::state::git::Repository;
use crate::host::state::last_trusted::LastTrusted;
use crate::host::state::trust::Records;

pub fn trust_records(home: &Home, root: &Path) -> Records {
    records_about(home, root, Repository::around(root).as_ref())
}

/// A repository's worktrees share them.
pub fn records_about(home: &Home, root: &Path, repository: Option<&Repository>) -> Records {
    match repository.filter(|repository| repository.is_member) {
        Some(repository) => {
            Records::about(home, &repository.common, root.strip_prefix(&repository.top).unwrap_or(root))
        }
        None => Records::about(home, &root.join(".git"), Path::new("")),
    }
}

/// The `anonymous_volumes` of the settings that were last in force.
pub fn last_anonymous_volumes(home: &Home, root: &Path) -> Vec<PathBuf> {
    Texts::stored(root, &last_text(home, root).unwrap_or_default()).parse().settings.volumes
}

/// The text that was last in force in that directory, else the one that was last accepted for it.
pub fn last_text(home: &Home, root: &Path) -> Option<String> {
    LastTrusted::of(home, root).text().or_else(|| trust_records(home, root).latest())
}
