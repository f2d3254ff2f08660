//! Keeps dual's own files out of a container's reach, wherever their links lead.

use std::path::{Component, Path, PathBuf};

use super::bind;
use crate::common::model::mount::{Mount, Source};
use crate::common::model::spec::{Access, ContainerSpec};
use crate::host::config::SYSTEM_FILE;
use crate::host::state::Home;

/// How many symlinks Linux follows in one path.
const MAX_LINKS: usize = 40;

/// Every step on the way to dual's files, by its real path.
#[derive(Debug, Default)]
pub struct Protected {
    /// What must not be written.
    ends: Vec<PathBuf>,
    /// What must not be renamed, because another directory could then take its name.
    directories: Vec<PathBuf>,
    links: Vec<PathBuf>,
    /// Parts of `$DUAL_HOME` that decide what runs. Nothing in them may be mounted to be written.
    parts: Vec<PathBuf>,
}

impl Protected {
    pub fn of(home: &Home) -> Self {
        let mut protected = Self::default();
        let Some(root) = protected.follow(&home.root) else { return protected };
        let home = Home { root };
        for part in home.own_files().into_iter().chain([SYSTEM_FILE.into()]) {
            match part.symlink_metadata() {
                Ok(file) if file.is_symlink() || !part.starts_with(&home.root) => {
                    let real = protected.follow(&part);
                    protected.parts.extend(real);
                }
                Ok(_) => protected.parts.push(part),
                Err(_) => {}
            }
        }
        protected.directories.sort();
        protected.directories.dedup();
        protected
    }

    /// Notes each step of the path, and returns its real path if that exists.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let (mut real, mut rest, mut followed): (PathBuf, PathBuf, usize) = (PathBuf::new(), path.into(), 0);
        loop {
            let mut components = rest.components();
            let Some(next) = components.next() else { break };
            let after: PathBuf = components.collect();
            if next == Component::ParentDir {
                real.pop();
            } else {
                real.push(next);
            }
            rest = match real.read_link() {
                Ok(target) if followed < MAX_LINKS => {
                    followed += 1;
                    self.links.push(real.clone());
                    real.pop();
                    target.components().chain(after.components()).collect()
                }
                Ok(_) => return None,
                Err(_) => {
                    if !after.as_os_str().is_empty() {
                        self.directories.push(real.clone());
                    }
                    after
                }
            };
        }
        self.ends.push(real.clone());
        real.exists().then_some(real)
    }

    /// The next mount that the container needs, if it lacks one.
    pub fn lacking(&self, spec: &ContainerSpec) -> Option<Mount> {
        let inside_a_part = spec.mounts.iter().filter(|mount| !mount.read_only).find_map(|mount| match &mount.source {
            Source::Host(source) if self.parts.iter().any(|part| source.starts_with(part)) => {
                Some(bind(source, &mount.target, true))
            }
            _ => None,
        });
        // A mount point cannot be renamed.
        let movable = || {
            self.directories.iter().find_map(|directory| {
                let (inside, _) =
                    spec.views(directory).find(|(inside, mount)| !mount.read_only && *inside != mount.target)?;
                let is_in_own_files = self.ends.iter().any(|end| directory.starts_with(end));
                (!is_in_own_files).then(|| bind(directory, &inside, false))
            })
        };
        let writable = || {
            self.ends.iter().filter(|end| end.exists()).find_map(|end| {
                let (inside, _) = spec.views(end).find(|(_, mount)| !mount.read_only)?;
                Some(bind(end, &inside, true))
            })
        };
        inside_a_part.or_else(movable).or_else(writable)
    }

    pub fn replaceable_links(&self, spec: &ContainerSpec) -> impl Iterator<Item = &Path> {
        self.links.iter().map(PathBuf::as_path).filter(|link| spec.access(link) == Access::Write)
    }

    /// The way to dual's binary. A change to a link there cannot be noticed, because the binary is what would notice.
    pub fn of_binary(home: &Home) -> Self {
        let mut protected = Self::default();
        protected.follow(&home.binary());
        protected
    }
}
