//! Keeps a routed command from a virtualenv that would import a sibling's code.

use std::path::{Path, PathBuf};

use super::{Result, RunError};
use crate::common::command::caller::Streams;
use crate::common::model::environment::Environment;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Failure, command_line};
use crate::host::config::{TrustedWorkspace, virtualenvs};
use crate::host::state::{files, git, text};

/// The call with the workspace's own virtualenv in place of a sibling's, or with none. `None` if no sibling's is active.
/// It fails if the command would still get a sibling's code.
pub fn replace(workspace: &TrustedWorkspace, invocation: &Invocation, streams: Streams) -> Result<Option<Invocation>> {
    if streams == Streams::Callers {
        check_path(workspace)?;
    }
    let Some((active, repository)) = invocation.path_variable("VIRTUAL_ENV").zip(workspace.repository.as_ref()) else {
        return Ok(None);
    };
    let root = &workspace.root;
    if active.parent() == Some(root) || !is_siblings(active, root) {
        return Ok(None);
    }
    let within_theirs = git::Repository::around(active).and_then(|theirs| active.strip_prefix(theirs.top).ok());
    let asked = virtualenvs::in_path(&workspace.settings);
    let usual = [".venv", "venv"].map(|name| root.join(name));
    let counterpart = within_theirs.map(|within| repository.top.join(within));
    let mut candidates = counterpart.into_iter().chain(asked.map(PathBuf::from)).chain(usual);
    let own = candidates.find(|own| virtualenvs::exists(own) && !is_siblings(own, root));

    let bin = active.join("bin");
    let is_its_program = invocation.argv[0] == invocation.name() && !files::is_absent(&bin.join(invocation.name()));
    // `setup` may be about to make the workspace's own.
    if own.is_none() && is_its_program && streams == Streams::Callers {
        return Err(RunError::Refused(refusal(active, root)));
    }
    let mut environment = Environment(invocation.environment.clone());
    let own_bin = own.as_ref().map(|own| own.join("bin"));
    let entries = invocation.search_path().into_iter();
    let entries = entries.filter_map(|entry| if entry == bin { own_bin.clone() } else { Some(entry) });
    environment.set("PATH", std::env::join_paths(entries).unwrap_or_default());
    match own {
        Some(own) => environment.set("VIRTUAL_ENV", own),
        None => environment.remove("VIRTUAL_ENV"),
    }
    Ok(Some(Invocation { environment: environment.0, ..invocation.clone() }))
}

/// Fails if `path` leads out of the workspace to a virtualenv that has a sibling's code. Worktrees may share one that has none.
fn check_path(workspace: &TrustedWorkspace) -> Result<()> {
    let root = &workspace.root;
    for listed in virtualenvs::in_path(&workspace.settings).filter(|it| it.parent() != Some(root) || it.is_symlink()) {
        let Some(theirs) = listed.canonicalize().ok().and_then(|real| siblings_code(&real, root)) else { continue };
        let message = format!(
            "the virtualenv {} in `path` would import another checkout's code, from {}",
            listed.display(),
            theirs.display()
        );
        let way = if listed.is_symlink() { "remove that link" } else { "put `.venv/bin` in `path` instead" };
        return Err(RunError::Refused(Failure::new(message).hint(format!("{way}, then {}", make_own(root)))));
    }
    Ok(())
}

/// A virtualenv is a sibling's if it lies in one. One that lies elsewhere, as Poetry's do, is a sibling's if an editable
/// install in it leads there.
fn is_siblings(virtualenv: &Path, root: &Path) -> bool {
    let Ok(real) = virtualenv.canonicalize() else { return false };
    git::is_sibling(root, &real) || siblings_code(&real, root).is_some()
}

/// Where in a sibling an editable install leads, for a virtualenv outside the workspace. `real` has no symlinks.
fn siblings_code(real: &Path, root: &Path) -> Option<PathBuf> {
    if real.starts_with(root) { None } else { editable_paths(real).find(|path| git::is_sibling(root, path)) }
}

/// The absolute paths in the files that editable installs leave in `site-packages`.
fn editable_paths(virtualenv: &Path) -> impl Iterator<Item = PathBuf> {
    let is_left = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(".pth") || name.ends_with(".egg-link") || name.starts_with("__editable__")
    };
    let versions = files::entries(&virtualenv.join("lib")).into_iter();
    let left = versions.flat_map(|version| files::entries(&version.join("site-packages"))).filter(is_left);
    left.filter_map(|file| text::read(&file).ok()).flat_map(|text| {
        let paths = text.split(['\n', '\'', '"']).filter(|part| part.starts_with('/'));
        paths.map(PathBuf::from).collect::<Vec<PathBuf>>()
    })
}

fn refusal(active: &Path, root: &Path) -> Failure {
    let message = format!(
        "the active virtualenv {} would import another checkout's code, and {} has no virtualenv of its own",
        active.display(),
        root.display()
    );
    Failure::new(message).hint(format!("run `deactivate`, then {}", make_own(root)))
}

fn make_own(root: &Path) -> String {
    format!("make a virtualenv, as with `dual run python3 -m venv {}`", command_line(&[root.join(".venv")]))
}
