//! Finds the workspace of a directory, and the rules around it that must not lapse.

use std::path::{Path, PathBuf};

use super::error::TrustError;
use super::files::{Files, Texts, Worktree};
use super::local;
use super::workspace::Workspace;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::Failure;
use crate::host::policy::Layer;
use crate::host::state::checkout::Checkout;
use crate::host::state::git::Repository;
use crate::host::state::identity::{self, Identity, Location};
use crate::host::state::trust::Records;
use crate::host::state::{self, Home};

/// What lies at and above a directory, up to the first trusted file.
#[derive(Default)]
pub struct Found {
    /// The nearest workspace that can be read.
    pub workspace: Option<Workspace>,
    /// A nearer workspace that cannot.
    pub missing: Option<Missing>,
    /// Outermost first. Only a trusted file replaces the rules of the workspace that it lies in.
    pub layers: Vec<Layer>,
    /// The directory of the outermost of these workspaces.
    pub outermost: Option<PathBuf>,
}

/// A workspace that has no file and cannot go on: its directory was deleted, or what dual stored of it is damaged.
pub struct Missing {
    pub root: PathBuf,
    /// Why the stored rules cannot be read.
    pub damage: Option<Failure>,
}

impl Missing {
    pub fn failure(&self) -> Failure {
        self.damage.clone().unwrap_or_else(|| TrustError::DirectoryGone(self.root.clone()).into())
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
    let (worktree, mut stored) = (Worktree::around(start), StoredTexts { home, around: None });
    for root in start.ancestors() {
        let real: PathBuf = if is_physical { root.into() } else { root.canonicalize().unwrap_or_else(|_| root.into()) };
        let files = Files::find(root, worktree.as_ref());
        if !files.exist() {
            match stored.at(&real) {
                Ok(None) => continue,
                Ok(Some(_)) if real.is_dir() => {}
                Ok(Some(text)) => {
                    found.add_missing(Missing { root: real, damage: None }, &text);
                    continue;
                }
                Err(damage) => {
                    let accepted = Records::of(home, &real).ok().and_then(|records| records.latest());
                    found.add_missing(
                        Missing { root: real, damage: Some(damage.into()) },
                        &accepted.unwrap_or_default(),
                    );
                    continue;
                }
            }
        }
        let files = if real == root { files } else { Files::at(&real) };
        let workspace = Workspace::with_files(home, real, files, invocation);
        let is_trusted = workspace.is_trusted;
        found.add(workspace);
        if is_trusted {
            break;
        }
    }
    found
}

impl Found {
    fn add(&mut self, workspace: Workspace) {
        let layer = if self.workspace.is_none() { workspace.layer() } else { workspace.layer().without_passes() };
        self.layers.splice(..0, local::split(layer));
        self.outermost = Some(workspace.root.clone());
        self.workspace.get_or_insert(workspace);
    }

    fn add_missing(&mut self, missing: Missing, text: &str) {
        let layer = Texts::stored(&missing.root, text).parse().layer;
        self.layers.splice(..0, local::split(layer.without_passes()));
        self.outermost = Some(missing.root.clone());
        if self.workspace.is_none() {
            self.missing.get_or_insert(missing);
        }
    }
}

/// Finds the text that was last in force in each directory on the way up. Every passed command asks this of each
/// directory above it, so a checkout is looked up only once.
struct StoredTexts<'a> {
    home: &'a Home,
    around: Option<Around>,
}

/// The checkout around a directory, if there is one.
struct Around {
    directory: PathBuf,
    repository: Option<Repository>,
    checkout: Option<Checkout>,
}

impl StoredTexts<'_> {
    fn at(&mut self, root: &Path) -> state::Result<Option<String>> {
        self.around.take_if(|around| !around.holds_for(root));
        let around = self.around.get_or_insert_with(|| {
            let repository = Repository::around(root);
            // An id that cannot be read must not stop commands in a repository that has no workspace.
            let checkout = identity::checkout_of(self.home, repository.as_ref()).ok().flatten();
            Around { directory: root.into(), repository, checkout }
        });
        let location = Location { root, repository: around.repository.as_ref(), checkout: around.checkout.as_ref() };
        Identity::at(self.home, &location)?.text_in_force(self.home, location.repository)
    }
}

impl Around {
    fn holds_for(&self, other: &Path) -> bool {
        self.directory.starts_with(other) && self.repository.as_ref().is_none_or(|found| other.starts_with(&found.top))
    }
}
