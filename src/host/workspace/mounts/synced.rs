//! What a container has in place of mounts, if it cannot see the host's files.

use std::path::{Path, PathBuf};

use super::{add, volume};
use crate::common::model::backend::{Backend, Files};
use crate::common::model::mount::{Mount, Source};
use crate::common::model::remote::{Flow, Layout};
use crate::common::model::spec::ContainerSpec;
use crate::common::proto::RUNTIME;
use crate::host::config::TrustedWorkspace;
use crate::host::config::implied::linked_env_files;
use crate::host::state::git::Repository;
use crate::host::state::user_home;
use crate::host::workspace::{Result, WorkspaceError};

pub fn layout(workspace: &TrustedWorkspace) -> Layout {
    let is_trusted = |repository: &Repository| workspace.implied_mounts.contains(&repository.common);
    let repository = Repository::around(&workspace.root).filter(is_trusted);
    let is_the_repositorys = |path: &Path| repository.iter().any(|it| path.starts_with(&it.top) || it.common == path);
    let flow = |path: &Path| match is_the_repositorys(path) || path.starts_with(&workspace.root) {
        true => Flow::BothWays,
        false => Flow::FromHost,
    };
    let synced = [&workspace.root].into_iter().chain(workspace.implied_mounts.iter().filter(|path| path.is_dir()));
    let mut areas: Vec<(PathBuf, Flow)> = synced.map(|path| (path.clone(), flow(path))).collect();
    // These two areas change nothing, because git's data never comes back. They stay because a container that an earlier
    // release made has them, and would otherwise count as outdated.
    if let Some(Repository { common, own, .. }) = &repository {
        areas.extend([(own.clone(), Flow::BothWays), (common.join("worktrees"), Flow::FromHost)]);
    }
    let in_volumes = workspace.settings.mounts.iter().map(|mount| &mount.target).chain(&workspace.settings.volumes);
    let own_files = workspace.home.root.canonicalize().unwrap_or_else(|_| workspace.home.root.clone());
    areas.extend(in_volumes.cloned().chain([own_files]).map(|path| (path, Flow::None)));
    areas.sort_by(|(one, _), (other, _)| one.cmp(other));
    areas.dedup_by(|(one, _), (other, _)| one == other);
    Layout {
        workspace: workspace.root.clone(),
        areas,
        git_directory: repository.map(|it| it.common),
        ignores_case: cfg!(not(linux)),
    }
}

/// Fills in the spec's layout and mounts. HOME is a volume, so it is private.
pub fn list(spec: &mut ContainerSpec, workspace: &TrustedWorkspace) -> Result<()> {
    let (settings, layout, home) = (&workspace.settings, layout(workspace), user_home()?);
    let unfit = |what: String| Err(WorkspaceError::NeedsHostFiles(what));
    if spec.backend == Backend::HostImage {
        return unfit("the `host` image".into());
    }
    if let Some(mount) = settings.mounts.iter().find(|mount| matches!(mount.source, Source::Host(_))) {
        return unfit(format!("the mount at {}", mount.target.display()));
    }
    let is_synced = |file: &PathBuf| layout.roots().any(|root| file.starts_with(root));
    if let Some(file) = linked_env_files(&workspace.root).iter().find(|file| !is_synced(file)) {
        return unfit(format!("the link from a .env file to {}", file.display()));
    }
    if home.canonicalize().is_ok_and(|home| home.starts_with(&workspace.root)) {
        return Err(WorkspaceError::WouldSyncHome);
    }
    spec.mounts.clear();
    for private in [&home, &Path::new(RUNTIME).join("run")] {
        add(spec, volume(spec, workspace, private));
    }
    for root in layout.roots() {
        add(spec, Mount { source: Source::Synced, ..volume(spec, workspace, root) });
    }
    for request in &settings.mounts {
        let own = Mount { read_only: request.read_only, ..volume(spec, workspace, &request.target) };
        let is_unnamed = request.source == Source::Volume(String::new());
        add(spec, if is_unnamed { own } else { Mount { source: request.source.clone(), ..own } });
    }
    for path in &settings.volumes {
        add(spec, volume(spec, workspace, path));
    }
    spec.files = Files::Synced(layout);
    Ok(())
}
