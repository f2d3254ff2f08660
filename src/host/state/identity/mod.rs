//! Which workspace a directory is, and what must last of that workspace: `workspaces/<id>.json`.
//!
//! In git, a workspace is a checkout's id and a path within that checkout. Outside git it is its directory. A workspace
//! gets its names when it is first registered, and keeps them wherever it is moved. Its file stays after the checkout is
//! gone, so that no other workspace is ever given those names, or the data under them.

mod names;
mod presence;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub use self::presence::Presence;
use super::checkout::{self, Checkout};
use super::git::Repository;
use super::store::{self, Store};
use super::workspace_dir::WorkspaceDir;
use super::{Home, Result, Stored, files};
use crate::common::model::file_id::FileId;

const VERSION: u32 = 2;
const STORED: Stored = Stored {
    says: "which names and rules a workspace has",
    without_it: "`dual trust` in that workspace writes it again, but a workspace that has been moved loses its data",
};

/// Version 1 of the file had only `workspace` and `text`. The defaults of the other fields give it its names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    version: u32,
    /// Names the workspace's container, volumes and private home, and its files in `$DUAL_HOME`.
    #[serde(skip)]
    pub id: String,
    /// Where the workspace was last seen.
    #[serde(rename = "workspace")]
    pub root: PathBuf,
    /// Where it was before, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_roots: Vec<PathBuf>,
    /// How many other workspaces had begun at the same path before this one.
    #[serde(default)]
    number: u32,
    /// How many suffixes this workspace had to pass over, because other workspaces had them.
    #[serde(default)]
    suffix_clashes: u32,
    #[serde(default)]
    checkout: Option<String>,
    /// The git directory that its repository's checkouts have in common.
    #[serde(default)]
    pub repository: Option<PathBuf>,
    /// For a linked worktree, the id of that git directory. It tells the repository from a new one at the same path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    repository_id: Option<String>,
    #[serde(default)]
    directory: Directory,
    /// The trusted `.dual.toml` that was last in force. It outlasts a file that is edited, stashed or deleted.
    #[serde(default, rename = "text", skip_serializing_if = "Option::is_none")]
    pub last_trusted: Option<String>,
    /// The engine that the workspace stays on, whatever a caller's `DOCKER_HOST` or context says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub engine: Option<OwnEngine>,
    #[serde(skip)]
    is_stored: bool,
    /// Whether the file, and the checkout's, say all of this already.
    #[serde(skip)]
    is_registered: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnEngine {
    /// As `DOCKER_HOST` would have it.
    pub address: String,
    /// It is on this machine, and takes no login.
    pub is_local: bool,
}

/// What was at the workspace's path when the file was written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Directory {
    #[default]
    Unknown,
    Seen(FileId),
    AbsentAt(SystemTime),
}

/// A directory, with the checkout that it lies in.
pub struct Location<'a> {
    pub root: &'a Path,
    pub repository: Option<&'a Repository>,
    pub checkout: Option<&'a Checkout>,
}

impl Identity {
    /// The workspace at that directory. One that is not registered yet has the names that it would get now.
    pub fn of(home: &Home, root: &Path) -> Result<Self> {
        Self::in_repository(home, root, Repository::around(root).as_ref())
    }

    /// As `of`, for a caller that has found the repository around the directory already.
    pub fn in_repository(home: &Home, root: &Path, repository: Option<&Repository>) -> Result<Self> {
        let checkout = checkout_of(home, repository)?;
        let location = Location { root, repository, checkout: checkout.as_ref() };
        let mut identity = Self::at(home, &location)?;
        let stored = identity.clone();
        identity.move_to(&location);
        identity.is_registered &= identity == stored && location.is_registered_as(&identity.id);
        Ok(identity)
    }

    /// The stored workspace at that location as its file has it, or else a new one.
    pub fn at(home: &Home, location: &Location<'_>) -> Result<Self> {
        if let Some(checkout) = location.checkout
            && let Some(id) = checkout.workspace_at(location.within())
            && let Some(identity) = Self::with_id(home, id)?
            && identity.checkout.as_ref() == Some(&checkout.id)
        {
            return Ok(identity);
        }
        // The workspaces that began at one path are numbered from 0, and the newest that fits is the one.
        let (mut next, mut found) = (Self::new(home, location.root, 0), None);
        while let Some(identity) = Self::with_id(home, &next.id)? {
            if identity.is_at(location) {
                found = Some(identity);
            }
            next = Self::new(home, location.root, next.number + 1);
        }
        Ok(found.unwrap_or(next))
    }

    /// The trusted text that was last in force here. A worktree that has never been used has its main checkout's,
    /// because it would borrow that file.
    pub fn text_in_force(&self, home: &Home, repository: Option<&Repository>) -> Result<Option<String>> {
        let Some(worktree) = repository.filter(|it| !self.is_stored && it.is_member && it.own != it.common) else {
            return Ok(self.last_trusted.clone());
        };
        let Ok(Some(main)) = Checkout::of(home, &worktree.common) else { return Ok(None) };
        let Some(id) = self.root.strip_prefix(&worktree.top).ok().and_then(|within| main.workspace_at(within)) else {
            return Ok(None);
        };
        Ok(Self::with_id(home, id)?.and_then(|identity| identity.last_trusted))
    }

    pub fn with_id(home: &Home, id: &str) -> Result<Option<Self>> {
        Ok(file(home, id).read()?.map(|identity| Self {
            id: id.into(),
            is_stored: true,
            is_registered: true,
            ..identity
        }))
    }

    /// The workspace that has this `label`.
    pub fn with_label(home: &Home, label: &Path) -> Result<Option<Self>> {
        Self::with_id(home, &names::id(home, label))
    }

    /// Every workspace that was ever registered, also those that are gone, in the order of their directories.
    pub fn all(home: &Home) -> Result<Vec<Self>> {
        let mut all = Self::each(home)?.collect::<Result<Vec<Self>>>()?;
        all.sort_by(|one, other| (&one.root, one.number).cmp(&(&other.root, other.number)));
        Ok(all)
    }

    /// As `all`, with an error in the place of each damaged file.
    pub fn each(home: &Home) -> Result<impl Iterator<Item = Result<Self>>> {
        let read = |path: PathBuf| {
            let id = path.file_name()?.to_str()?.strip_suffix(".json")?;
            Self::with_id(home, id).transpose()
        };
        Ok(files::list(&home.workspaces())?.into_iter().filter_map(read))
    }

    /// Stores the workspace as it is now, so that its names are taken and it can be found after a move.
    /// Nothing may be made under a workspace's names before this.
    pub fn register(self, home: &Home) -> Result<Self> {
        if self.is_registered {
            return Ok(self);
        }
        let _lock = store::lock(&home.workspaces())?;
        let repository = Repository::around(&self.root);
        let (mut checkout, mut common): (Option<Checkout>, Option<Checkout>) = (None, None);
        if let Some(repository) = repository.as_ref().filter(|repository| repository.has_own_git_directory()) {
            checkout = Checkout::register(home, &repository.own, Some(&repository.top))?;
            if repository.common != repository.own {
                // The worktrees' trust hangs on the repository's id.
                common = Checkout::register(home, &repository.common, None)?;
            }
        }
        let location = Location { root: &self.root, repository: repository.as_ref(), checkout: checkout.as_ref() };
        let mut identity = Self::at(home, &location)?;
        if !identity.is_stored {
            identity.avoid_suffixes_of_others(home)?;
        } else if files::is_absent(&self.root) {
            // A worktree may have lain inside its main checkout, and must not become a part of that when it is removed.
            return Ok(identity);
        }
        identity.move_to(&location);
        if let Some(common) = common {
            identity.repository_id = Some(common.id);
        }
        file(home, &identity.id).write(&identity)?;
        if let Some(checkout) = &checkout {
            checkout.add_workspace(home, location.within(), &identity.id)?;
        }
        Ok(Self { is_stored: true, is_registered: true, ..identity })
    }

    /// Writes the workspace's file anew if it is damaged, and if all that it must say follows from the path. That is so
    /// for the newest workspace that began at this path, if it has not been moved.
    pub fn repair(home: &Home, root: &Path) -> Result<()> {
        let _lock = store::lock(&home.workspaces())?;
        let began_here = (0..).map(|number| Self::new(home, root, number));
        let stored = began_here.take_while(|identity| !files::is_absent(&home.workspace_file(&identity.id, "json")));
        let Some(mut newest) = stored.last().filter(|newest| file(home, &newest.id).read().is_err()) else {
            return Ok(());
        };
        let repository = Repository::around(root);
        let checkout = checkout_of(home, repository.as_ref())?;
        let location = Location { root, repository: repository.as_ref(), checkout: checkout.as_ref() };
        // In git, the damaged file may be that of a removed checkout which had this path.
        let is_listed = checkout.as_ref().is_some_and(|it| it.workspace_at(location.within()) == Some(&newest.id));
        if repository.is_some() && !is_listed {
            return Ok(());
        }
        newest.avoid_suffixes_of_others(home)?;
        newest.move_to(&location);
        file(home, &newest.id).write(&newest)
    }

    /// Stores that the names which follow from this path are taken, unless a workspace has them already.
    pub fn reserve(home: &Home, root: &Path) -> Result<()> {
        let first = Self::new(home, root, 0);
        file(home, &first.id).update(|stored| {
            let stored = stored.get_or_insert_with(|| first.clone());
            if stored.directory == Directory::Unknown && files::is_absent(root) {
                stored.directory = Directory::AbsentAt(SystemTime::now());
            }
            Ok(())
        })
    }

    /// Changes what is stored of the workspace, and registers it first if need be.
    pub fn update(&self, home: &Home, change: impl FnOnce(&mut Self)) -> Result<()> {
        let registered = self.clone().register(home)?;
        file(home, &registered.id).update(|stored| {
            change(stored.get_or_insert_with(|| registered.clone()));
            Ok(())
        })
    }

    /// Whether the workspace has a file. One that has none has nothing else either.
    pub fn is_stored(&self) -> bool {
        self.is_stored
    }

    pub fn dir(&self, home: &Home) -> WorkspaceDir {
        WorkspaceDir::named(home, &self.id).moved(self.first_root(), &self.root)
    }

    /// Stands for the workspace in the label `dual.owner` and in the lists of names. A label on the engine cannot be
    /// changed, so this is the path at which the workspace began, with a number if another began there before.
    pub fn label(&self) -> PathBuf {
        names::label(self.first_root(), self.number)
    }

    /// What keeps the workspace's names on the engine apart from those of all others, as in `db-fix-3fa9`.
    pub fn suffix(&self) -> String {
        names::suffix(self.first_root(), &self.label(), self.suffix_clashes)
    }

    /// The workspace that would begin at that path with that number. Nothing is read.
    pub fn new(home: &Home, root: &Path, number: u32) -> Self {
        let id = names::id(home, &names::label(root, number));
        Self { version: VERSION, id, root: root.into(), number, ..Self::default() }
    }

    pub fn first_root(&self) -> &Path {
        self.former_roots.first().unwrap_or(&self.root)
    }

    /// Whether this is the workspace at a location whose checkout does not list one.
    fn is_at(&self, location: &Location<'_>) -> bool {
        let is_same_checkout = match location.checkout {
            Some(checkout) => self.checkout.as_ref() == Some(&checkout.id),
            None => self.checkout.is_none() && location.repository.is_none(),
        };
        // `git init` and `rm -r .git` leave the directory the same. A deleted directory may still be a shell's.
        self.root == location.root && (is_same_checkout || self.is_same_directory() || files::is_absent(&self.root))
    }

    /// Whether the directory at `root` is the one that the file was written for, and not a new one at that path.
    fn is_same_directory(&self) -> bool {
        match self.directory {
            Directory::Unknown => true,
            Directory::Seen(seen) => seen.is_surely_at(&self.root),
            // A directory that is older than that was only out of reach, as on an unplugged disk.
            Directory::AbsentAt(time) => {
                self.root.metadata().and_then(|directory| directory.created()).is_ok_and(|born| born < time)
            }
        }
    }

    fn move_to(&mut self, location: &Location<'_>) {
        if self.root != location.root {
            let former = std::mem::replace(&mut self.root, location.root.into());
            if !self.former_roots.contains(&former) {
                self.former_roots.push(former);
            }
        }
        // A `.git` that cannot be followed may be repaired, so the checkout's id is never forgotten.
        if let Some(checkout) = location.checkout {
            self.checkout = Some(checkout.id.clone());
        }
        if let Some(repository) = location.repository {
            self.repository = Some(repository.common.clone());
        }
        let is_as_seen = matches!(self.directory, Directory::Seen(seen) if FileId::is_same(Some(seen), &self.root));
        if !is_as_seen && let Some(directory) = FileId::of(&self.root) {
            self.directory = Directory::Seen(directory);
        }
        self.version = VERSION;
    }

    /// A damaged file is passed over, so that one workspace's damage does not stop all new ones.
    fn avoid_suffixes_of_others(&mut self, home: &Home) -> Result<()> {
        let taken: Vec<String> = Self::each(home)?.flatten().map(|other| other.suffix()).collect();
        while taken.contains(&self.suffix()) {
            self.suffix_clashes += 1;
        }
        Ok(())
    }
}

impl Location<'_> {
    fn within(&self) -> &Path {
        self.repository.and_then(|repository| self.root.strip_prefix(&repository.top).ok()).unwrap_or(self.root)
    }

    /// Whether the checkout is known to be here and to have that workspace, as far as it can be known at all.
    fn is_registered_as(&self, workspace_id: &str) -> bool {
        match (self.repository, self.checkout) {
            (Some(repository), Some(checkout)) => {
                checkout.is_known_at(&repository.own) && checkout.workspace_at(self.within()) == Some(workspace_id)
            }
            (Some(repository), None) => !repository.has_own_git_directory() || !checkout::can_have_id(&repository.own),
            (None, _) => true,
        }
    }
}

/// The checkout of that working tree, if it has an id.
pub fn checkout_of(home: &Home, repository: Option<&Repository>) -> Result<Option<Checkout>> {
    match repository {
        Some(repository) if repository.has_own_git_directory() => Checkout::of(home, &repository.own),
        _ => Ok(None),
    }
}

fn file(home: &Home, id: &str) -> Store<Identity> {
    Store::new(home.workspace_file(id, "json"), STORED)
}
