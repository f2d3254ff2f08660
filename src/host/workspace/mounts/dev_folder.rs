//! A dev container's files are written for the main checkout. With `../..:/workspaces` and a `workspaceFolder` of
//! `/workspaces/shop`, a worktree's commands would run in the main checkout's files. So the worktree is mounted there.

use std::path::{Path, PathBuf};

use super::{add, bind};
use crate::common::model::mount::Source;
use crate::common::model::spec::ContainerSpec;
use crate::host::state::git::{self, Repository};
use crate::host::workspace::{Result, WorkspaceError};

/// Call this when the spec has the mounts that the dev container's files ask for.
pub fn make_own(spec: &mut ContainerSpec, folder: &Path) -> Result<()> {
    // Codespaces mounts the checkout in /workspaces whatever the compose files say, and some files rely on that.
    let in_codespaces: PathBuf = folder.components().take(3).collect();
    if in_codespaces.parent() == Some(Path::new("/workspaces"))
        && spec.mount_at(folder).is_none()
        && !spec.workspace.starts_with(&in_codespaces)
    {
        add(spec, bind(&spec.workspace.clone(), &in_codespaces, false));
    }
    let (Some(own), Some(mount)) = (Repository::around(&spec.workspace), spec.mount_at(folder).cloned()) else {
        return Ok(());
    };
    let Source::Host(source) = &mount.source else { return Ok(()) };
    let behind = rebased(folder, &mount.target, source).unwrap_or_default();
    let sibling = behind.ancestors().find(|path| path.exists()).and_then(Repository::around).map(|found| found.top);
    let sibling = sibling.filter(|top| git::is_sibling(&spec.workspace, top) && behind.exists());
    let main = git::main_checkout(&own).filter(|main| *main != own.top);
    let Some((from, to)) = own_mount(source, &mount.target, folder, &own.top, main.as_deref(), sibling.as_deref())
    else {
        return Ok(());
    };
    // The container needs the sibling's own path for git's data.
    if source == &mount.target {
        return if sibling.is_some() { Err(WorkspaceError::FolderInSibling(folder.into())) } else { Ok(()) };
    }
    add(spec, bind(&from, &to, mount.read_only));
    Ok(())
}

/// The source and target of the mount that puts this checkout, at `top`, where the files expect another. `source` is
/// mounted at `target`, which holds `folder`. `sibling` is the checkout that the folder leads to, if it leads to one.
fn own_mount(
    source: &Path,
    target: &Path,
    folder: &Path,
    top: &Path,
    main: Option<&Path>,
    sibling: Option<&Path>,
) -> Option<(PathBuf, PathBuf)> {
    let below_source = |checkout: &Path| rebased(checkout, source, target).filter(|place| place != target);
    // The mount is of a directory above the checkout, so the main checkout has the same depth in its own container.
    let mains_place = main.zip(top.strip_prefix(source).ok()).and_then(|(main, below)| {
        rebased(main, main.ancestors().nth(below.components().count())?, target).filter(|place| place != target)
    });
    let is_own = below_source(top).is_some_and(|place| folder.starts_with(place));
    match (mains_place.filter(|place| !is_own && folder.starts_with(place)), sibling) {
        (Some(place), _) => Some((top.into(), place)),
        (None, Some(sibling)) if source == sibling || source.starts_with(sibling) && !top.starts_with(source) => {
            Some((rebased(source, sibling, top)?, target.into()))
        }
        (None, Some(sibling)) => Some((top.into(), below_source(sibling)?)),
        // The files may still spell out the main checkout's name elsewhere, as in a `working_dir`.
        (None, None) => Some((top.into(), below_source(main.filter(|main| !top.starts_with(main))?)?)),
    }
}

fn rebased(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.components().chain(path.strip_prefix(from).ok()?.components()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worktree_is_mounted_where_the_files_expect_the_main_checkout() {
        let main = Path::new("/code/shop");
        for (top, source, folder, leads_to_main, expected) in [
            ("/code/fix", "/code", "/w/shop", true, Some(("/code/fix", "/w/shop"))),
            ("/code/fix", "/code", "/w/shop/api", true, Some(("/code/fix", "/w/shop"))),
            ("/code/fix", "/code", "/w/fix", false, Some(("/code/fix", "/w/shop"))),
            ("/trees/fix", "/trees", "/w/shop", false, Some(("/trees/fix", "/w/shop"))),
            ("/trees/fix", "/trees", "/w/fix", false, None),
            ("/trees/shop", "/trees", "/w/shop", false, None),
            ("/trees/fix", "/code", "/w/shop", true, Some(("/trees/fix", "/w/shop"))),
            ("/code/shop/trees/fix", "/code/shop/trees", "/w/shop", false, Some(("/code/shop/trees/fix", "/w/shop"))),
            ("/code/shop/trees/fix", "/code/shop/trees", "/w", true, None),
            ("/code/fix", "/code/shop", "/w", true, Some(("/code/fix", "/w"))),
            ("/code/fix", "/code/shop/api", "/w", true, Some(("/code/fix/api", "/w"))),
            ("/code/fix", "/code/fix", "/w", false, None),
        ] {
            let sibling = leads_to_main.then_some(main);
            let mount = own_mount(source.as_ref(), "/w".as_ref(), folder.as_ref(), top.as_ref(), Some(main), sibling);
            assert_eq!(mount, expected.map(|(from, to)| (from.into(), to.into())), "{top} {source} {folder}");
        }
    }
}
