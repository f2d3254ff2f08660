//! Refuses a directory that holds other projects, because a `.dual.toml` there would make them all one workspace.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::tree::SKIPPED_FOLDERS;
use crate::common::model::report::{Failure, Result};
use crate::host::state::files;
use crate::host::state::git::Repository;

const MAX_FOLDERS: usize = 20_000;
/// What marks the top of a checkout, in git, Mercurial, Jujutsu and Subversion.
const MARKERS: [&str; 4] = [".git", ".hg", ".jj", ".svn"];
/// Build tools clone a project's dependencies into these folders, as well as into `SKIPPED_FOLDERS`.
const DEPENDENCIES: [&str; 3] = ["deps", "_deps", "build"];

/// `home` is the user's HOME, with its symlinks resolved.
pub fn check(root: &Path, home: Option<&Path>) -> Result<()> {
    let fault = if home == Some(root) {
        "is your HOME".into()
    } else if root.parent().is_none() || home.is_some_and(|home| home.starts_with(root)) {
        "holds your HOME".into()
    } else if let Some(other) = other_checkout(root) {
        format!("is no checkout, and holds the checkout {}", other.strip_prefix(root).unwrap_or(&other).display())
    } else {
        return Ok(());
    };
    let message =
        format!("{} {fault}, so a .dual.toml there would make every project below it one workspace", root.display());
    Err(Failure::new(message).hint("run `dual init` in a project's own directory"))
}

/// The shallowest checkout below a directory that is none itself. A submodule belongs to the checkout around it.
fn other_checkout(root: &Path) -> Option<PathBuf> {
    if is_checkout(root) {
        return None;
    }
    let mut folders = VecDeque::from([root.to_path_buf()]);
    for _ in 0..MAX_FOLDERS {
        for entry in files::entries(&folders.pop_front()?) {
            let name = entry.file_name().unwrap_or_default().to_string_lossy();
            let is_skipped = SKIPPED_FOLDERS.contains(&&*name) || DEPENDENCIES.contains(&&*name);
            if is_skipped || entry.is_symlink() || !entry.is_dir() {
                continue;
            }
            if !is_checkout(&entry) {
                // Tools keep their own clones in hidden folders, such as `.venv` and `.terraform`.
                if !name.starts_with('.') || name == ".worktrees" {
                    folders.push_back(entry);
                }
            } else if !name.starts_with('.') && !is_submodule(&entry) {
                return Some(entry);
            }
        }
    }
    None
}

/// A bare repository is no checkout, although a `.git` beside its worktrees may be it or lead to it.
fn is_checkout(directory: &Path) -> bool {
    let is_bare = |repository: Repository| {
        let config = std::fs::read_to_string(repository.own.join("config")).unwrap_or_default();
        repository.top == directory && config.lines().any(|line| line.split_whitespace().eq(["bare", "=", "true"]))
    };
    MARKERS.iter().any(|name| directory.join(name).exists()) && !Repository::around(directory).is_some_and(is_bare)
}

fn is_submodule(checkout: &Path) -> bool {
    let Some(outer) = checkout.parent().and_then(Repository::around) else { return false };
    Repository::around(checkout).is_some_and(|inner| inner.own.starts_with(outer.own.join("modules")))
}

#[cfg(test)]
mod tests {
    use crate::host::state::files;

    #[test]
    fn only_a_directory_without_other_projects_is_accepted() {
        let bare = "home/a/.git=gitdir: .bare,home/a/.bare/HEAD=,home/a/.bare/config=\tbare = true,home/a/main/.git=";
        let submodule = "home/a/.git/modules/lib/HEAD=,home/a/b/lib/.git=gitdir: ../../.git/modules/lib";
        for (layout, root, fault) in [
            ("home/.git/HEAD=", "home", "is your HOME"),
            ("home/file=", "", "holds your HOME"),
            ("home/code/shop/.git/HEAD=", "home/code", "the checkout shop,"),
            ("home/.git/HEAD=,home/code/shop/.git=", "home/code", "the checkout shop,"),
            ("home/go/src/host/me/shop/.hg/x=", "home/go", "the checkout src/host/me/shop,"),
            ("home/a/package.json=,home/a/.worktrees/fix/.git=", "home/a", "the checkout .worktrees/fix,"),
            (bare, "home/a", "the checkout main,"),
            ("home/a/.git/HEAD=,home/a/inner/.git/HEAD=", "home/a", ""),
            (submodule, "home/a/b", ""),
            ("home/a/.venv/src/x/.git=,home/a/deps/x/.git=,home/a/node_modules/x/.git=", "home/a", ""),
        ] {
            let top = tempfile::tempdir().unwrap();
            let top = top.path().canonicalize().unwrap();
            for (path, text) in layout.split(',').filter_map(|file| file.split_once('=')) {
                files::write(&top.join(path), text.as_bytes(), 0o644).unwrap();
            }
            let said = super::check(&top.join(root), Some(&top.join("home"))).err().map(|failure| failure.message);
            assert_eq!(said.is_none(), fault.is_empty(), "{layout}: {said:?}");
            assert!(said.as_deref().unwrap_or_default().contains(fault), "{layout}: {said:?}");
        }
    }
}
