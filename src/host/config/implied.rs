//! The mounts that no setting spells out: the repository, the objects that it borrows, `file:` dependencies, and where a
//! link among `mounts` or a linked `.env` leads. A routed command can edit what decides them, so they need trust too.

use std::path::{Path, PathBuf};

use super::siblings;
use crate::common::model::mount;
use crate::common::model::settings::{Settings, Source};
use crate::host::state::git::Repository;
use crate::host::state::user_home;

/// Every container has these directories of the host's.
pub const TEMPORARY: [&str; 2] = ["/tmp", "/var/tmp"];
/// Each command looks at these names, which costs the same in a directory of any size.
const ENV_FILES: [&str; 8] = [
    ".env",
    ".env.local",
    ".env.development",
    ".env.development.local",
    ".env.test",
    ".env.test.local",
    ".env.production",
    ".env.production.local",
];

#[derive(Debug, Clone, PartialEq)]
pub struct ImpliedMount {
    pub path: PathBuf,
    pub cause: Cause,
    /// Nothing else gives the container this path, and nothing outside the workspace confirms it.
    pub needs_trust: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Git,
    Alternates,
    Package,
    Link,
    EnvFile,
}

impl Cause {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Git => "which .git leads to",
            Self::Alternates => "whose objects the repository borrows",
            Self::Package => "which package.json depends on",
            Self::Link => "which a link in `mounts` leads to",
            Self::EnvFile => "which a linked .env file leads to",
        }
    }
}

pub fn find(root: &Path, repository: Option<&Repository>, settings: &Settings) -> Vec<ImpliedMount> {
    if matches!(settings.source, Source::Attached(_)) {
        return Vec::new();
    }
    let home = user_home().ok().and_then(|home| home.canonicalize().ok());
    let holds_home = |path: &Path| home.as_ref().is_some_and(|home| home.starts_with(path));
    let mut found: Vec<(PathBuf, Cause)> = Vec::new();
    let mut given: Vec<PathBuf> = vec![root.into()];
    if let Some(repository) = repository {
        let paths = [&repository.top, &repository.common].into_iter().filter(|path| !holds_home(path));
        found.extend(paths.clone().map(|path| (path.clone(), Cause::Git)));
        // A pod's files are a copy, and the copy leaves these out.
        if settings.kubernetes.is_none() {
            let borrowed = repository.alternates().into_iter().filter(|path| !holds_home(path));
            found.extend(borrowed.map(|path| (path, Cause::Alternates)));
        }
        // If a command deletes .git, the next repository above becomes the workspace's. That needs new trust, unless it
        // is a repository whose trust records are its own anyway.
        let is_confirmed = repository.is_verified && (repository.is_member || repository.top == root);
        if is_confirmed {
            given.extend(paths.cloned());
        }
    }
    found.extend(siblings::find(root).into_iter().filter(|path| !holds_home(path)).map(|path| (path, Cause::Package)));
    found.extend(linked_env_files(root).into_iter().map(|path| (path, Cause::EnvFile)));

    let mut read_only: Vec<&Path> = Vec::new();
    for request in &settings.mounts {
        let mount::Source::Host(written) = &request.source else { continue };
        match written.canonicalize() {
            Ok(real) if real != *written => found.push((real, Cause::Link)),
            _ if request.read_only => read_only.push(written),
            _ => given.push(written.clone()),
        }
    }
    let is_ambient = |path: &Path| match home.as_ref().is_some_and(|home| path.starts_with(home)) {
        true => !settings.private_home,
        false => TEMPORARY.iter().flat_map(|it| Path::new(it).canonicalize()).any(|it| path.starts_with(it)),
    };
    let is_given = |path: &Path| {
        let is_in = |outer: &Path| path.starts_with(outer);
        (is_ambient(path) || given.iter().any(|outer| is_in(outer)))
            && !read_only.iter().any(|outer| is_in(outer) && !root.starts_with(outer))
    };
    found.into_iter().map(|(path, cause)| ImpliedMount { needs_trust: !is_given(&path), path, cause }).collect()
}

/// The files that the workspace's env files are links to, such as the main checkout's `.env`. If such a file is a link
/// too, the file at the end follows it. An app whose `.env` is missing runs with other settings, and says nothing.
pub fn linked_env_files(root: &Path) -> Vec<PathBuf> {
    let follow = |name: &str| {
        let written = root.join(root.join(name).read_link().ok()?);
        let first = written.parent()?.canonicalize().ok()?.join(written.file_name()?);
        let last = first.canonicalize().ok().filter(|last| last.is_file())?;
        Some([first, last])
    };
    let mut files: Vec<PathBuf> = ENV_FILES.into_iter().filter_map(follow).flatten().collect();
    files.retain(|file| !file.starts_with(root));
    files.sort();
    files.dedup();
    files
}

/// The two ways in which a trust record lists a path: in full, and relative to the workspace, for the other worktrees.
pub fn spellings(path: &Path, root: &Path) -> [PathBuf; 2] {
    let shared = path.components().zip(root.components()).take_while(|(ours, theirs)| ours == theirs).count();
    let up = root.components().skip(shared).map(|_| std::path::Component::ParentDir);
    [path.into(), up.chain(path.components().skip(shared)).collect()]
}
