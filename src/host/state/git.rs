//! Finds the git repository around a directory, without running git.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::common::model::report::{Failure, Result};
use crate::host::state::{files, text};

/// dual's own entry in `.git/worktrees`, which stands for no worktree.
pub const PLACEHOLDER: &str = ".dual";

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
        let top = directory.ancestors().find(|ancestor| !files::is_absent(&ancestor.join(".git")))?;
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

    /// What it has in common with its worktrees and clones. A clone of a directory on this machine has that directory.
    pub fn keys(&self) -> Vec<String> {
        let own = self.common.to_string_lossy().trim_end_matches(".git").trim_end_matches('/').to_owned();
        [own].into_iter().chain(self.origin()).collect()
    }

    /// Where it was cloned from, spelled the same for ssh and https.
    pub fn origin(&self) -> Option<String> {
        let config = text::bytes(&self.common.join("config")).ok()?;
        let config = String::from_utf8_lossy(&config);
        let section = config.lines().map(str::trim).skip_while(|line| *line != "[remote \"origin\"]").skip(1);
        let url = section.take_while(|line| !line.starts_with('[')).find_map(|line| line.strip_prefix("url = "))?;
        let url = url.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/');
        let url = url.split_once("://").map_or(url, |(_, rest)| rest);
        Some(url.split_once('@').filter(|_| !url.starts_with('/')).map_or(url, |(_, rest)| rest).replacen(':', "/", 1))
    }

    /// The directory with an entry for each linked worktree.
    pub fn worktrees(&self) -> PathBuf {
        self.common.join("worktrees")
    }

    /// The tops of all its working trees.
    pub fn checkouts(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let linked = files::entries(&self.worktrees()).into_iter().filter_map(|own| follow(&own.join("gitdir"), ""));
        let markers = linked.chain(self.common.ends_with(".git").then(|| self.common.clone()));
        markers.filter_map(|marker| marker.parent().map(Into::into))
    }
}

/// The top of the repository's main checkout. A bare repository has none, unless a worktree is named for that.
pub fn main_checkout(repository: &Repository) -> Option<PathBuf> {
    // A linked worktree has a git directory of its own, also after it was moved without git.
    if repository.own == repository.common {
        return Some(repository.top.clone());
    }
    let checkouts: Vec<PathBuf> = repository.checkouts().collect();
    let is_named = |top: &&PathBuf| top.ends_with("main") || top.ends_with("master");
    checkouts.iter().find(|top| top.join(".git").is_dir()).or_else(|| checkouts.iter().find(is_named)).cloned()
}

/// Whether the directory is in its repository's main checkout. Where there is no main checkout, each counts as one.
/// It fails if `.git` cannot be followed, because the directory may then be in any checkout.
pub fn is_in_main_checkout(directory: &Path) -> Result<bool> {
    let Some(marker) = directory.ancestors().map(|top| top.join(".git")).find(|marker| !files::is_absent(marker))
    else {
        return Ok(true);
    };
    let has_lost_common = |found: &Repository| {
        let is_linked = found.own.parent().is_some_and(|parent| parent.ends_with("worktrees"));
        marker.is_file() && is_linked && found.own == found.common && !is_git_directory(&found.own)
    };
    match Repository::around(directory) {
        Some(found) if !has_lost_common(&found) => Ok(main_checkout(&found).is_none_or(|main| main == found.top)),
        _ => Err(Failure::new(format!(
            "{} does not lead to a repository, so dual cannot tell this checkout's containers and volumes from another's",
            marker.display()
        ))
        .hint("run `git worktree repair` in the main checkout; if this is no checkout any more, remove that file")),
    }
}

/// Whether `other` is in another checkout of the repository around `directory`. A worktree whose `.git` is damaged or
/// out of reach still is, because the repository lists it.
pub fn is_sibling(directory: &Path, other: &Path) -> bool {
    let Some(own) = Repository::around(directory) else { return false };
    match Repository::around(other) {
        Some(theirs) if theirs.top == own.top => false,
        Some(theirs) => {
            let keys = own.keys();
            theirs.keys().iter().any(|key| keys.contains(key))
        }
        None => own.checkouts().any(|top| top != own.top && other.starts_with(top)),
    }
}

pub fn is_git_directory(path: &Path) -> bool {
    path.join("objects").is_dir() && path.join("HEAD").is_file()
}

/// `core.worktree`, as git writes it for a submodule.
fn work_tree(git_directory: &Path) -> Option<PathBuf> {
    let config = text::bytes(&git_directory.join("config")).ok()?;
    let config = String::from_utf8_lossy(&config);
    let written = config.lines().find_map(|line| line.trim().strip_prefix("worktree = "))?;
    git_directory.join(written.trim_matches('"')).canonicalize().ok()
}

/// The path that one of git's one-line files points to.
fn follow(file: &Path, prefix: &str) -> Option<PathBuf> {
    let bytes = text::bytes(file).ok()?;
    let line = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    file.parent()?.join(OsStr::from_bytes(line.strip_prefix(prefix.as_bytes())?.trim_ascii())).canonicalize().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worktree_never_passes_for_the_main_checkout() {
        for (file, text, expected) in [
            ("fix/.git", &b"gitdir: ../shop/.git/worktrees/fix\r\n"[..], Some(false)),
            ("shop/.git/worktrees/fix/gitdir", b"/moved/.git", Some(false)),
            ("fix/.git", b"", None),
            ("fix/.git", b"gitdir: /gone\xe9", None),
            ("shop/.git/worktrees/fix/commondir", b"\0\0", None),
        ] {
            let directory = tempfile::tempdir().unwrap();
            let top = directory.path().canonicalize().unwrap();
            let write = |file: &str, text: &[u8]| files::write(&top.join(file), text, 0o644).unwrap();
            write("fix/.git", b"gitdir: ../shop/.git/worktrees/fix");
            for (name, text) in [("HEAD", ""), ("commondir", "../.."), ("gitdir", "../../../../fix/.git")] {
                write(&format!("shop/.git/worktrees/fix/{name}"), text.as_bytes());
            }
            write(file, text);
            assert_eq!(is_in_main_checkout(&top.join("fix")).ok(), expected, "{file}: {text:?}");
            assert!(is_in_main_checkout(&top.join("shop")).unwrap());
        }
    }
}
