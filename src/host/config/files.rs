//! Which files apply to a directory: `.dual.toml` and `.dual.local.toml`, its own or the main checkout's.

use std::path::{Path, PathBuf};

use super::local;
pub use super::local::LOCAL_FILE_NAME;
use super::parse::{Parsed, Scope, parse_from};
use crate::common::model::report::Failure;
use crate::host::state::git::Repository;
use crate::host::state::{files, text};

pub const FILE_NAME: &str = ".dual.toml";
/// Between the two texts, where they are hashed and stored as one. No file that can be trusted has it.
const SEPARATOR: char = '\0';

/// A linked worktree, by its top and the main checkout's.
pub struct Worktree {
    top: PathBuf,
    main: PathBuf,
}

pub struct Files {
    root: PathBuf,
    pub shared: Option<PathBuf>,
    pub local: Option<PathBuf>,
}

/// What the files held when they were read.
pub struct Texts {
    root: PathBuf,
    shared: (PathBuf, Result<String, Failure>),
    local: Option<(PathBuf, Result<String, Failure>)>,
}

impl Worktree {
    /// A submodule in it does not end the search, and a repository of its own does.
    pub fn around(directory: &Path) -> Option<Self> {
        let markers = directory.ancestors().filter_map(|top| Some((top, top.join(".git").metadata().ok()?)));
        let mut tops = markers.take_while(|(_, marker)| marker.is_file()).map(|(top, _)| top);
        tops.find_map(|top| {
            let found =
                Repository::around(&top.canonicalize().ok()?).filter(|found| found.is_member && found.is_verified)?;
            Some(Self { top: top.into(), main: found.top_beside_common()? })
        })
    }
}

impl Files {
    pub fn at(root: &Path) -> Self {
        Self::find(root, Worktree::around(root).as_ref())
    }

    /// `worktree` is the one around the directory, or around one below it.
    pub fn find(root: &Path, worktree: Option<&Worktree>) -> Self {
        let in_main = worktree.and_then(|worktree| Some(worktree.main.join(root.strip_prefix(&worktree.top).ok()?)));
        let find = |name: &str| {
            let mut candidates = [root].into_iter().chain(in_main.as_deref()).map(|directory| directory.join(name));
            candidates.find(|file| !files::is_absent(file))
        };
        Self { root: root.into(), shared: find(FILE_NAME), local: find(LOCAL_FILE_NAME) }
    }

    pub fn exist(&self) -> bool {
        self.shared.is_some() || self.local.is_some()
    }

    /// The one that stands for the workspace in a message.
    pub fn first(&self) -> PathBuf {
        self.shared.clone().or(self.local.clone()).unwrap_or_else(|| self.root.join(FILE_NAME))
    }

    pub fn read(&self) -> Texts {
        let read = |file: PathBuf| (file.clone(), text::read(&file).map_err(Failure::from));
        let shared = match (&self.shared, &self.local) {
            (None, Some(_)) => (self.root.join(FILE_NAME), Ok(String::new())),
            _ => read(self.first()),
        };
        Texts { root: self.root.clone(), shared, local: self.local.clone().map(read) }
    }
}

impl Texts {
    /// For a workspace whose `.dual.toml` is gone: the stored text takes its place. A local file that is there counts.
    pub fn with_stored(self, joined: &str) -> Self {
        let stored = Self::stored(&self.root, joined);
        Self { local: self.local.or(stored.local), ..stored }
    }

    /// From what `joined` gave.
    pub fn stored(root: &Path, joined: &str) -> Self {
        let (shared, local) =
            joined.split_once(SEPARATOR).map_or((joined, None), |(shared, local)| (shared, Some(local)));
        let text = |name: &str, text: &str| (root.join(name), Ok(text.into()));
        Self {
            root: root.into(),
            shared: text(FILE_NAME, shared),
            local: local.map(|local| text(LOCAL_FILE_NAME, local)),
        }
    }

    /// With no local file, it is the other's text as it is.
    pub fn joined(&self) -> String {
        let texts = [&self.shared].into_iter().chain(&self.local).map(|(_, text)| text.as_deref().unwrap_or_default());
        texts.collect::<Vec<&str>>().join(&SEPARATOR.to_string())
    }

    /// Paths are from the workspace, wherever the file is.
    pub fn parse(&self) -> Parsed {
        let parse = |(file, text): &(PathBuf, Result<String, Failure>)| match text {
            Ok(text) => parse_from(text, Scope::Workspace(file), &self.root),
            Err(fault) => Parsed::unreadable(file, fault.clone()),
        };
        self.local.iter().map(parse).fold(parse(&self.shared), local::add)
    }
}

/// Whether a stored text had a `.dual.toml` with anything in it.
pub fn has_shared_text(joined: &str) -> bool {
    !joined.starts_with(SEPARATOR)
}

/// Whether two stored texts differ in the local file alone.
pub fn differ_locally(one: &str, other: &str) -> bool {
    one != other && one.split(SEPARATOR).next() == other.split(SEPARATOR).next()
}
