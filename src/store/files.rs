//! Writes that are whole or absent.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use serde::Serialize;

use crate::report::{Context, Hint, Result};

const CHECK_PERMISSIONS: &str = "check that the directory is yours to write, and that the disk has room";

pub fn write(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let replace = || -> io::Result<()> {
        let directory = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(bytes)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        file.persist(path)?;
        Ok(())
    };
    replace().context(format_args!("write {}", path.display())).hint(CHECK_PERMISSIONS)
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, &serde_json::to_vec(value).context(format_args!("write {}", path.display()))?, 0o600)
}

/// Rewrites a file of the user's, keeping its mode and any symlink that leads to it.
pub fn rewrite(path: &Path, bytes: &[u8]) -> Result<()> {
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    write(&real, bytes, real.metadata().map_or(0o644, |metadata| metadata.permissions().mode()))
}

pub fn private_directory(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.context(format_args!("make {}", path.display())).hint(CHECK_PERMISSIONS)
}

/// A file to lock.
pub fn lock_file(path: &Path) -> Result<File> {
    let opened = File::options().create(true).append(true).mode(0o600).open(path);
    opened.context(format_args!("open {}", path.display())).hint(CHECK_PERMISSIONS)
}

/// Removes a file or a tree. One that is not there is no error.
pub fn remove(path: &Path) -> Result<()> {
    let removed = match path.symlink_metadata() {
        Err(_) => Ok(()),
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
    };
    removed.context(format_args!("remove {}", path.display())).hint(CHECK_PERMISSIONS)
}

/// What a directory holds, by name; nothing if it cannot be read.
pub fn entries(directory: &Path) -> Vec<std::path::PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
