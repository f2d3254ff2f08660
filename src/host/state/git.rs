//! Finds the git repository around a directory, without running git.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize};

use super::store::Store;
use super::{Stored, files, text};
use crate::common::model::file_id::FileId;
use crate::common::model::invocation::inode;
use crate::common::model::path::without_dots;
use crate::common::model::report::{Failure, Result};

/// dual's own entry in `.git/worktrees`, which stands for no worktree.
pub const PLACEHOLDER: &str = ".dual";
const ID_FILE: &str = "dual-id.json";

#[derive(Debug, Clone)]
pub struct Repository {
    /// The top of this working tree.
    pub top: PathBuf,
    /// The directory with the objects, which all worktrees share.
    pub common: PathBuf,
    /// The git directory with this tree's HEAD and index.
    pub own: PathBuf,
    /// The repository agrees that this tree is one of its own. Any `.git` file can claim it.
    pub is_member: bool,
    /// `common` is a git directory that names this tree, as a worktree's or a submodule's does.
    pub is_verified: bool,
}

/// `dual-id.json`, in a checkout's own git directory.
#[derive(Serialize, Deserialize)]
pub struct IdFile {
    #[serde(deserialize_with = "hex_digits")]
    pub id: String,
    /// The top of the working tree. It tells a worktree that was moved without git from a stranger.
    pub top: Option<FileId>,
}

impl IdFile {
    pub fn store(git_directory: &Path) -> Store<Self> {
        let what = Stored {
            says: "which checkout this is",
            without_it: "the checkout then gets a new id, and loses its data and its trust if it has been moved",
        };
        Store::new(git_directory.join(ID_FILE), what)
    }

    /// Everyone may read the file, because several users may work in one repository.
    pub fn write(&self, git_directory: &Path) -> super::Result<()> {
        files::write(&git_directory.join(ID_FILE), serde_json::json!(self).to_string().as_bytes(), 0o644)
    }
}

/// The id becomes part of a path.
fn hex_digits<'de, D: Deserializer<'de>>(input: D) -> std::result::Result<String, D::Error> {
    hex::decode(String::deserialize(input)?).map(hex::encode).map_err(serde::de::Error::custom)
}

impl Repository {
    pub fn around(directory: &Path) -> Option<Self> {
        let top = directory.ancestors().find(|ancestor| !files::is_absent(&ancestor.join(".git")))?;
        let marker = top.join(".git");
        if marker.is_dir() {
            let (own, is_member) = (marker.canonicalize().ok()?, !marker.is_symlink());
            return Some(Self { top: top.into(), is_member, is_verified: is_member, common: own.clone(), own });
        }
        let own = follow(&marker, "gitdir:").filter(|own| own.join("HEAD").exists())?;
        let common = follow(&own.join("commondir"), "");
        let is_member = own.parent().and_then(Path::parent) == common.as_deref()
            && (top_of_worktree(&own).as_deref() == Some(top) || was_moved_without_git(&own, top));
        let names_tree = match &common {
            Some(common) => is_member && own.starts_with(common.join("worktrees")),
            None => work_tree(&own).as_deref() == Some(top),
        };
        let common = common.unwrap_or_else(|| own.clone());
        Some(Self { top: top.into(), is_member, is_verified: names_tree && is_git_directory(&common), common, own })
    }

    /// Whether `own` is this tree's alone. A copy of a tree whose `.git` is a file leads to the original's.
    pub fn has_own_git_directory(&self) -> bool {
        if self.is_member || self.is_verified {
            return true;
        }
        // A git directory made with `--separate-git-dir` names no tree, so the first tree that dual saw has it.
        let first_tree = IdFile::store(&self.own).read().ok().flatten().and_then(|file| file.top);
        self.own == self.common
            && work_tree(&self.own).is_none()
            && (first_tree.is_none() || FileId::is_same(first_tree, &self.top))
    }

    /// Values of which a sibling, such as a worktree or another clone, has at least one too. The origin of a clone of a
    /// directory on this machine is that directory.
    pub fn keys(&self) -> Vec<String> {
        let own = self.common.to_string_lossy().trim_end_matches(".git").trim_end_matches('/').to_owned();
        let as_submodule = self.superproject().map(|(outer, within)| outer.common.join(within).display().to_string());
        [own].into_iter().chain(self.origin()).chain(as_submodule).collect()
    }

    /// For a submodule, the repository that it is a part of, and its path in that.
    fn superproject(&self) -> Option<(Self, &Path)> {
        if self.own != self.common || self.own.starts_with(&self.top) {
            return None;
        }
        let outer = Self::around(self.top.parent()?).filter(|outer| self.own.starts_with(outer.own.join("modules")))?;
        let within = self.top.strip_prefix(&outer.top).ok()?;
        Some((outer, within))
    }

    /// Whether this is the repository's main checkout. In a bare repository with none, each worktree counts as one.
    fn is_main(&self) -> bool {
        match (self.superproject(), main_checkout(self)) {
            (Some((outer, _)), _) => outer.is_main(),
            (None, Some(main)) => main == self.top,
            (None, None) => !self.has_unlisted_main_checkout(),
        }
    }

    /// git does not note where the main checkout is if that was made with `--separate-git-dir`.
    fn has_unlisted_main_checkout(&self) -> bool {
        !self.common.ends_with(".git") && setting(&self.common, "bare").as_deref() == Some("false")
    }

    /// Where it was cloned from, spelled the same for ssh and https.
    pub fn origin(&self) -> Option<String> {
        let config = text::bytes(&self.common.join("config")).ok()?;
        let config = String::from_utf8_lossy(&config);
        let section = config.lines().map(str::trim).skip_while(|line| *line != "[remote \"origin\"]").skip(1);
        let url = section.take_while(|line| !line.starts_with('[')).find_map(|line| line.strip_prefix("url = "))?;
        let url = url.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/');
        let url = url.split_once("://").map_or(url, |(_, rest)| rest);
        let without_user = match url.split_once('@') {
            Some((_, rest)) if !url.starts_with('/') => rest,
            _ => url,
        };
        Some(without_user.replacen(':', "/", 1))
    }

    /// The branch that is checked out, unless HEAD is detached.
    pub fn branch(&self) -> Option<String> {
        let tables = self.own.join("reftable");
        let head = match text::read(&tables.join("tables.list")) {
            Ok(list) => list.lines().rev().find_map(|table| head_in_table(&text::bytes(&tables.join(table)).ok()?))?,
            Err(_) => text::bytes(&self.own.join("HEAD")).ok()?,
        };
        Some(String::from_utf8_lossy(&head).split_once("refs/heads/")?.1.trim().into())
    }

    /// Whether it has a remote that git may ask for a password.
    pub fn has_web_remote(&self) -> bool {
        let config = text::bytes(&self.common.join("config")).unwrap_or_default();
        String::from_utf8_lossy(&config).lines().any(|line| line.trim().starts_with("url = http"))
    }

    /// The object directories of other repositories that this one reads, as after `git clone --shared`. Each comes with
    /// its real path, and then as git spells it if that differs.
    pub fn alternates(&self) -> Vec<PathBuf> {
        let (mut found, mut unread) = (Vec::new(), vec![self.common.join("objects")]);
        while let Some(objects) = unread.pop() {
            let list = text::read(&objects.join("info/alternates")).unwrap_or_default();
            for line in list.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
                let written = objects.join(line.trim_matches('"'));
                let Some(real) = written.canonicalize().ok().filter(|real| real.is_dir()) else { continue };
                if !found.contains(&real) {
                    unread.push(real.clone());
                }
                for path in [real, without_dots(&written)] {
                    if !found.contains(&path) && inode(&path) == inode(&written) {
                        found.push(path);
                    }
                }
            }
        }
        found
    }

    /// The directory with an entry for each linked worktree.
    pub fn worktrees(&self) -> PathBuf {
        self.common.join("worktrees")
    }

    /// The tops of all its working trees, the main checkout first.
    pub fn checkouts(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let linked = files::entries(&self.worktrees()).into_iter().filter_map(|own| top_of_worktree(&own));
        self.top_beside_common().into_iter().chain(linked)
    }

    /// The main checkout, if the repository is that checkout's `.git` directory.
    pub fn top_beside_common(&self) -> Option<PathBuf> {
        if self.common.ends_with(".git") { self.common.parent().map(Into::into) } else { None }
    }
}

/// The top of the repository's main checkout. A bare repository has none, unless a worktree is named for that.
pub fn main_checkout(repository: &Repository) -> Option<PathBuf> {
    if let Some((outer, within)) = repository.superproject() {
        return Some(main_checkout(&outer)?.join(within));
    }
    // A linked worktree has a git directory of its own, also after it was moved without git.
    if repository.own == repository.common {
        return Some(repository.top.clone());
    }
    if repository.has_unlisted_main_checkout() {
        return None;
    }
    let is_named = |top: &PathBuf| top.ends_with("main") || top.ends_with("master");
    repository.top_beside_common().or_else(|| repository.checkouts().find(is_named))
}

/// Whether the directory is in its repository's main checkout. Outside git, it counts as one.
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
        Some(found) if !has_lost_common(&found) => Ok(found.is_main()),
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

/// The ref that HEAD names in a reftable, which is empty for a detached HEAD. It is `None` if the table has no HEAD.
fn head_in_table(table: &[u8]) -> Option<Vec<u8>> {
    // A record begins with the length of its name and its type: `!` for a commit, and `#` for another ref.
    let start = table.windows(6).position(|it| it == b"\0!HEAD" || it == b"\0#HEAD")?;
    if table[start + 1] == b'!' {
        return Some(Vec::new());
    }
    // The ref follows its length. A length of two bytes is at least 128, which is more than any name can use.
    let at = start + table[start..].windows(5).position(|it| it == b"refs/")?;
    let length = if table[at - 2] < 128 { table[at - 1] } else { 128 };
    table.get(at..at + usize::from(length)).map(Vec::from)
}

/// `core.worktree`, as git writes it for a submodule.
fn work_tree(git_directory: &Path) -> Option<PathBuf> {
    git_directory.join(setting(git_directory, "worktree")?).canonicalize().ok()
}

/// A value in the repository's config, as git itself writes it.
fn setting(git_directory: &Path, key: &str) -> Option<String> {
    let config = text::bytes(&git_directory.join("config")).ok()?;
    let config = String::from_utf8_lossy(&config);
    let written = config.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(" = "))?;
    Some(written.trim_matches('"').into())
}

/// The top of the linked worktree that has this git directory, as the repository has it.
pub fn top_of_worktree(git_directory: &Path) -> Option<PathBuf> {
    follow(&git_directory.join("gitdir"), "")?.parent().map(Into::into)
}

/// After a plain `mv`, the repository still has the worktree's old path.
fn was_moved_without_git(git_directory: &Path, top: &Path) -> bool {
    matches!(IdFile::store(git_directory).read(), Ok(Some(IdFile { top: Some(seen), .. })) if seen.is_surely_at(top))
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
