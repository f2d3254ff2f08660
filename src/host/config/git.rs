//! Finds the git repository around a directory, without running git.

use std::path::{Path, PathBuf};

use crate::host::state::text;

#[derive(Debug, Clone)]
pub struct Repository {
    /// The top of this working tree.
    pub top: PathBuf,
    /// The directory with the objects, which all worktrees share.
    pub common: PathBuf,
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
        let common = common.unwrap_or(own);
        Some(Self { top: top.into(), is_member, is_verified: names_tree && is_git_directory(&common), common })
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
