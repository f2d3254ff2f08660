//! Finds the git repository around a directory, without running git.

use std::path::{Path, PathBuf};

use super::text;

#[derive(Debug, Clone)]
pub struct Repository {
    /// The top of this working tree.
    pub top: PathBuf,
    /// The directory with the objects, which all worktrees share.
    pub common: PathBuf,
    /// The repository agrees that this tree is one of its own. Any `.git` file can claim it.
    pub is_member: bool,
}

impl Repository {
    pub fn around(directory: &Path) -> Option<Self> {
        let top = directory.ancestors().find(|ancestor| ancestor.join(".git").exists())?;
        let marker = top.join(".git");
        if marker.is_dir() {
            return Some(Self {
                top: top.into(),
                is_member: !marker.is_symlink(),
                common: marker.canonicalize().ok()?,
            });
        }
        let own = follow(&marker, "gitdir:").filter(|own| own.join("HEAD").exists())?;
        Some(Self {
            top: top.into(),
            common: follow(&own.join("commondir"), "").unwrap_or_else(|| own.clone()),
            is_member: own.parent().and_then(Path::parent) == follow(&own.join("commondir"), "").as_deref()
                && follow(&own.join("gitdir"), "") == Some(marker),
        })
    }
}

/// The path that one of git's one-line files points to.
fn follow(file: &Path, prefix: &str) -> Option<PathBuf> {
    file.parent()?.join(text::read(file).ok()?.strip_prefix(prefix)?.trim()).canonicalize().ok()
}
