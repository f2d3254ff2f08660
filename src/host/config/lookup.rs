//! Finds the workspace of a directory, and the rules around it that must not lapse.

use std::path::{Path, PathBuf};

use super::error::TrustError;
use super::files::{Files, Texts, Worktree};
use super::local;
use super::records::last_text;
use super::workspace::Workspace;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::Failure;
use crate::host::policy::Layer;
use crate::host::state::Home;
use crate::host::state::last_trusted::LastTrusted;
use crate::host::state::workspace_dir::WorkspaceDir;

/// What lies at and above a directory, up to the first trusted file.
#[derive(Default)]
pub struct Found {
    /// That of the nearest file.
    pub workspace: Option<Workspace>,
    /// A nearer one, whose file is gone.
    pub missing: Option<Missing>,
    /// Outermost first. Only a trusted file replaces the rules of the workspace that it lies in.
    pub layers: Vec<Layer>,
    /// The directory of the outermost of these workspaces.
    pub outermost: Option<PathBuf>,
}

/// A workspace whose file was stashed, deleted or left behind on another branch.
pub struct Missing {
    pub root: PathBuf,
    /// Without one, nothing was ever routed here, and the workspace's routes give way with a warning.
    pub has_container: bool,
    /// What the file said can no longer be read.
    pub is_damaged: bool,
}

impl Missing {
    pub fn failure(&self) -> Failure {
        if self.root.exists() {
            TrustError::FileGone(self.root.clone())
        } else {
            TrustError::DirectoryGone(self.root.clone())
        }
        .into()
    }
}

/// A directory reached through a symlink in a workspace still belongs to it: passing through there
/// would be a quiet run on the host.
pub fn find(home: &Home, invocation: &Invocation) -> Found {
    let starts: [Option<PathBuf>; 2] = match &invocation.directory {
        Some(directory) => [Some(directory.clone()), None],
        None => [deleted_directory(), invocation.path_variable("PWD").map(Into::into)],
    };
    let starts = starts
        .into_iter()
        .flatten()
        .chain(std::iter::once_with(|| invocation.logical_directory().map(Into::into)).flatten());
    let mut found = starts.map(|start: PathBuf| above(&start, home, invocation));
    found.find(|found| found.outermost.is_some()).unwrap_or_default()
}

/// Linux still knows where it was.
fn deleted_directory() -> Option<PathBuf> {
    Some(std::fs::read_link("/proc/self/cwd").ok()?.to_str()?.strip_suffix(" (deleted)")?.into())
}

pub fn above(start: &Path, home: &Home, invocation: &Invocation) -> Found {
    let mut found = Found::default();
    let is_physical = invocation.directory.as_deref().is_some_and(|directory| directory.starts_with(start));
    let worktree = Worktree::around(start);
    for root in start.ancestors() {
        let real = || if is_physical { root.into() } else { root.canonicalize().unwrap_or_else(|_| root.into()) };
        if Files::find(root, worktree.as_ref()).exist() {
            let workspace = Workspace::read(home, real(), invocation);
            let (layer, is_trusted) = (workspace.layer(), workspace.is_trusted);
            let is_nearest = found.workspace.is_none();
            found.layers.splice(..0, local::split(if is_nearest { layer } else { layer.without_passes() }));
            found.outermost = Some(workspace.root.clone());
            found.workspace.get_or_insert(workspace);
            if is_trusted {
                break;
            }
        } else if LastTrusted::of(home, &real()).exists() {
            let (missing, layer) = missing(home, real());
            found.layers.splice(..0, local::split(layer));
            found.outermost = Some(missing.root.clone());
            if found.workspace.is_none() {
                found.missing.get_or_insert(missing);
            }
        }
    }
    found
}

fn missing(home: &Home, root: PathBuf) -> (Missing, Layer) {
    let text = last_text(home, &root);
    let layer = Texts::stored(&root, text.as_deref().unwrap_or_default()).parse().layer;
    let has_container = WorkspaceDir::of(home, &root).record().is_some_and(|record| !record.is_bare);
    (Missing { root, has_container, is_damaged: text.is_none() }, layer.without_passes())
}
