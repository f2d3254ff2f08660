//! Reads `workspaceFolder` and `workspaceMount`, which say where devcontainer.json expects the workspace. dual mounts
//! the workspace there as well as at its host path.

use std::path::{Path, PathBuf};

use super::keys::Keys;
use super::variables::Variables;
use super::{Place, mounts};
use crate::common::model::dev_container::DevContainer;
use crate::common::model::mount::MountRequest;
use crate::common::model::mount::Source;
use crate::common::model::report::Result;
use crate::common::model::settings::Settings;
use crate::host::state::git::Repository;
use crate::host::state::paths::resolve;

const PARENT: &str = "/workspaces";

pub struct Folder {
    pub path: PathBuf,
    /// Whether the file sets `workspaceFolder`.
    is_written: bool,
}

pub fn read(keys: &mut Keys<'_>, place: &Place<'_>, is_compose: bool) -> Result<Folder> {
    let written = keys.take::<String>("workspaceFolder", "a path")?.filter(|written| !written.is_empty());
    let default = if is_compose { place.root.into() } else { default(place.root) };
    match written.map(|written| Variables::new(place, &default).filled(&written)) {
        Some(written) if written.starts_with('/') => {
            Ok(Folder { path: resolve(place.root, &written), is_written: true })
        }
        Some(_) => Err(keys.fault("workspaceFolder", "a path that starts with /")),
        None => Ok(Folder { path: default, is_written: false }),
    }
}

fn default(root: &Path) -> PathBuf {
    Path::new(PARENT).join(root.file_name().unwrap_or_default())
}

impl Folder {
    /// Adds the mounts that put the workspace where the file expects it. Call this after reading the file's other
    /// mounts.
    pub fn mount(
        &self,
        keys: &mut Keys<'_>,
        place: &Place<'_>,
        settings: &mut Settings,
        dev: &mut DevContainer,
    ) -> Result<()> {
        let written = keys.take::<String>("workspaceMount", "a mount")?;
        if let Some(written) = written.clone().filter(|written| !written.is_empty()) {
            let mount = mounts::read(keys, "workspaceMount", &written.into(), place.root)?;
            mount
                .ok_or_else(|| keys.fault("workspaceMount", "a mount whose source is not empty"))?
                .add_to(settings, dev);
        }
        let mut targets: Vec<PathBuf> = Vec::new();
        if written.is_none() {
            let is_mentioned = |path: &PathBuf| keys.text.contains(&*path.to_string_lossy());
            targets.extend(other_names(place.root).into_iter().filter(is_mentioned).take(1));
        }
        if !self.is_written || written.is_none() {
            targets.push(default(place.root));
        }
        let mounted = || targets.iter().chain(settings.mounts.iter().map(|mount| &mount.target));
        let is_reachable = mounted().any(|target| self.path.starts_with(target))
            || self.path.starts_with(place.root)
            || default(place.root).starts_with(&self.path);
        if written.is_none() && !is_reachable {
            // The file names a directory other than this checkout's, so mount the workspace under that name too.
            let depth = if self.path.starts_with(PARENT) { 3 } else { usize::MAX };
            targets.push(self.path.components().take(depth).collect());
        }
        targets.retain(|target| {
            !place.root.starts_with(target) && settings.mounts.iter().all(|mount| mount.target != *target)
        });
        targets.dedup();
        let request = |target| MountRequest { source: Source::Host(place.root.into()), target, read_only: false };
        settings.mounts.extend(targets.into_iter().map(request));
        Ok(())
    }
}

/// The paths that the workspace would have by default if an editor opened its main checkout, or its own repository.
fn other_names(root: &Path) -> Vec<PathBuf> {
    let Some(repository) = Repository::around(root) else { return Vec::new() };
    let below = root.strip_prefix(&repository.top).unwrap_or(Path::new(""));
    let tops = [repository.common.parent(), Some(&repository.top)].into_iter().flatten();
    tops.map(|top| default(top).components().chain(below.components()).collect()).collect()
}
