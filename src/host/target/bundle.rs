//! The supervisor's files: a Linux build of dual, with its own loader and libraries if it is
//! linked dynamically, so that it needs nothing from an image.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use super::{Result, TargetError};
use crate::common::proto::calls::{STUB, STUB_ROLE};
use crate::common::proto::{self, RUNTIME};
use crate::common::sys::loader::shared_objects;
use crate::host::state::programs::own_binary;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, digest, files};

/// How the name of a Linux build for another machine begins. The architecture follows.
pub const FOREIGN_PREFIX: &str = "dual-linux-";
const LOADER: &str = "ld.so";

/// Tells this binary from the one that it upgraded, at the cost of one stat.
pub fn build_id() -> String {
    static ID: LazyLock<String> = LazyLock::new(|| build_id_of(&own_binary()));
    ID.clone()
}

pub fn build_id_of(binary: &Path) -> String {
    let stamp = binary.metadata().map(|file| format!("{} {} {}", file.len(), file.mtime(), file.mtime_nsec()));
    format!("{:.12}", digest(&[stamp.unwrap_or_default().as_bytes()]))
}

pub struct Bundle {
    pub id: String,
    /// Each file's name in the bundle, and where it is now.
    files: Vec<(PathBuf, PathBuf)>,
}

impl Bundle {
    /// The error says why there is none, and what would give one.
    pub fn for_engine(home: &Home, architecture: &str) -> std::result::Result<Self, String> {
        let mut files: Vec<(PathBuf, PathBuf)> = Vec::new();
        if cfg!(target_os = "linux") && architecture == std::env::consts::ARCH {
            files.push(("dual".into(), own_binary()));
            for object in shared_objects() {
                let name = if object.is_loader { LOADER.as_ref() } else { object.path.file_name().unwrap_or_default() };
                files.push((name.into(), object.path.clone()));
            }
        } else {
            let file = home.libexec().join(format!("{FOREIGN_PREFIX}{architecture}"));
            if !file.is_file() {
                return Err(format!(
                    "there is no supervisor for Linux on {architecture} at {}; a release archive has one",
                    file.display()
                ));
            }
            files.push(("dual".into(), file));
        }
        Ok(Self { id: format!("{}-{architecture}", build_id()), files })
    }

    /// How to run it in a container.
    pub fn command(&self) -> Vec<String> {
        let directory = self.inside();
        let loader = [format!("{directory}/{LOADER}"), "--library-path".into(), directory.clone()];
        let loader = loader.into_iter().filter(|_| self.has_loader());
        loader.chain([format!("{directory}/dual"), proto::SUPERVISE.into()]).collect()
    }

    fn has_loader(&self) -> bool {
        self.files.iter().any(|(name, _)| name == Path::new(LOADER))
    }

    /// They start a stub without a shell. A `#!` line takes one argument and then the script's own path,
    /// so the loader is given its directory as a path with a colon in it, which it reads as a list.
    fn scripts(&self) -> Vec<(&'static str, String)> {
        let directory = self.inside();
        let mut scripts = vec![(STUB, format!("#!{directory}/{STUB_ROLE}\n"))];
        if self.has_loader() {
            scripts.push((STUB_ROLE, format!("#!{directory}/:load {directory}/dual\n")));
            scripts.push((":load", format!("#!{directory}/{LOADER} --library-path\n")));
        } else {
            scripts.push((STUB_ROLE, format!("#!{directory}/dual\n")));
        }
        scripts
    }

    pub fn inside(&self) -> String {
        format!("{RUNTIME}/lib/{}", self.id)
    }

    /// Copies it to `libexec`, which dual's own containers mount.
    pub fn install(&self, home: &Home) -> Result<()> {
        let directory = home.libexec().join(&self.id);
        for (name, source) in self.files.iter().filter(|(name, _)| !directory.join(name).exists()) {
            files::write(&directory.join(name), &read(source)?, 0o755)?;
        }
        for (name, text) in self.scripts().into_iter().filter(|(name, _)| !directory.join(name).exists()) {
            files::write(&directory.join(name), text.as_bytes(), 0o755)?;
        }
        std::fs::set_permissions(&directory, PermissionsExt::from_mode(0o755))
            .map_err(TargetError::io("install the supervisor"))
    }

    /// Each file's path in a container, and its bytes.
    pub fn contents(&self) -> impl Iterator<Item = Result<(PathBuf, Vec<u8>)>> {
        let scripts =
            self.scripts().into_iter().map(|(name, text)| Ok((Path::new(&self.inside()).join(name), text.into())));
        self.files.iter().map(|(name, source)| Ok((Path::new(&self.inside()).join(name), read(source)?))).chain(scripts)
    }
}

/// The stubs' script that goes with a bundle's `command`.
pub fn stub(command: &[String]) -> Option<PathBuf> {
    Some(Path::new(command.first()?).with_file_name(STUB))
}

fn read(file: &Path) -> Result<Vec<u8>> {
    std::fs::read(file).map_err(TargetError::reading(file))
}

/// What dual has put in `libexec`.
pub fn installed(home: &Home) -> impl Iterator<Item = PathBuf> {
    let is_ours = |path: &PathBuf| {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        // A bundle's name starts with a build's id, or with the protocol's version if release 0.1 made it.
        let is_bundle = name.split_once('-').is_some_and(|(start, _)| u64::from_str_radix(start, 16).is_ok());
        name.starts_with(FOREIGN_PREFIX) || is_bundle && path.join("dual").is_file()
    };
    files::entries(&home.libexec()).into_iter().filter(is_ours)
}

/// Removes the bundles of earlier builds that no container needs.
pub fn sweep(home: &Home) -> Result<()> {
    let records = WorkspaceDir::all(home).into_iter().filter_map(|dir| dir.record());
    let needed: Vec<String> =
        records.flat_map(|record| [Some(record.build), record.spec.init]).flatten().chain([build_id()]).collect();
    // A container that is being made has no record yet.
    let is_old = |bundle: &Path| {
        bundle
            .metadata()
            .and_then(|m| m.modified())
            .is_ok_and(|time| time.elapsed().unwrap_or_default() > Duration::from_secs(3600))
    };
    let is_needed = |bundle: &Path| {
        needed.iter().any(|id| bundle.file_name().is_some_and(|name| name.to_string_lossy().starts_with(id)))
    };
    installed(home)
        .filter(|bundle| bundle.is_dir() && is_old(bundle) && !is_needed(bundle))
        .try_for_each(|bundle| Ok(files::remove(&bundle)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_builds_bundle_is_found_and_nothing_else() {
        let directory = tempfile::tempdir().unwrap();
        let home = Home { root: directory.path().into() };
        for (name, expected) in [
            ("0123456789ab-x86_64", true),
            ("fedcba987654-aarch64", true),
            ("3-fedcba9876-x86_64", true),
            ("other-tool", false),
        ] {
            let path = home.libexec().join(name);
            std::fs::create_dir_all(&path).unwrap();
            std::fs::write(path.join("dual"), "").unwrap();
            assert_eq!(installed(&home).any(|found| found == path), expected, "{name}");
        }
    }
}
