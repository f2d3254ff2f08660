//! Finds the git repository around a directory, without running git.

use std::path::{Path, PathBuf};

use crate::host::state::{files, text};

#[derive(Debug, Clone)]
pub struct Repository {
    /// The top of this working tree.
    pub top: PathBuf,
    /// The directory with the objects, which all worktrees share.
    pub common: PathBuf,
    /// The one with this tree's HEAD and index.
    pub own: PathBuf,
    /// The repository agrees that this tree is one of its own. Any `.git` file can claim it.
    pub is_member: bool,
    /// `common` is a git directory that names this tree, as a worktree's or a submodule's does.
    pub is_verified: bool,
}

impl Repository {
    pub fn around(directory: &Path) -> Option<Self> {
        let top = directory.ancestors().find(|ancestor| ancestor.join(".git").exists())?;
        let marker = top.join(".git");
        if marker.is_dir() {
            return Some(Self {
                top: top.into(),
                is_member: !marker.is_symlink(),
                is_verified: !marker.is_symlink(),
                common: marker.canonicalize().ok()?,
                own: marker.canonicalize().ok()?,
            });
        }
        let own = follow(&marker, "gitdir:").filter(|own| own.join("HEAD").exists())?;
        let common = follow(&own.join("commondir"), "");
        let is_member =
            own.parent().and_then(Path::parent) == common.as_deref() && follow(&own.join("gitdir"), "") == Some(marker);
        let names_tree = match &common {
            Some(common) => is_member && own.starts_with(common.join("worktrees")),
            None => work_tree(&own).as_deref() == Some(top),
        };
        let common = common.unwrap_or_else(|| own.clone());
        Some(Self { top: top.into(), is_member, is_verified: names_tree && is_git_directory(&common), common, own })
    }

    /// Where it was cloned from, spelled the same for ssh and https.
    pub fn origin(&self) -> Option<String> {
        let config = text::read(&self.common.join("config")).ok()?;
        let section = config.lines().map(str::trim).skip_while(|line| *line != "[remote \"origin\"]").skip(1);
        let url = section.take_while(|line| !line.starts_with('[')).find_map(|line| line.strip_prefix("url = "))?;
        let url = url.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/');
        let url = url.split_once("://").map_or(url, |(_, rest)| rest);
        Some(url.split_once('@').filter(|_| !url.starts_with('/')).map_or(url, |(_, rest)| rest).replacen(':', "/", 1))
    }

    /// The tops of all its working trees.
    pub fn checkouts(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let linked = files::entries(&self.common.join("worktrees"))
            .into_iter()
            .filter_map(|own| follow(&own.join("gitdir"), ""));
        let markers = linked.chain(self.common.ends_with(".git").then(|| self.common.clone()));
        markers.filter_map(|marker| marker.parent().map(Into::into))
    }
}

pub fn is_git_directory(path: &Path) -> bool {
    path.join("objects").is_dir() && path.join("HEAD").is_file()
}

/// `core.worktree`, as git writes it for a submodule.
fn work_tree(git_directory: &Path) -> Option<PathBuf> {
    let config = text::read(&git_directory.join("config")).ok()?;
    let written = config.lines().find_map(|line| line.trim().strip_prefix("worktree = "))?;
    git_directory.join(written.trim_matches('"')).canonicalize().ok()
}

/// The path that one of git's one-line files points to.
fn follow(file: &Path, prefix: &str) -> Option<PathBuf> {
    file.parent()?.join(text::read(file).ok()?.strip_prefix(prefix)?.trim()).canonicalize().ok()
}
