//! Writes that are whole or absent, and reads that never wait, whatever has taken a file's place.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::common::model::report::{Context, Hint, Result};

const CHECK_PERMISSIONS: &str = "check that the directory is yours to write, and that the disk has room";

/// Room for a settings file of the largest size, with every byte escaped.
const MAX_JSON: u64 = 8 << 20;

/// Refuses all but a regular file. Opening a FIFO would wait for its other end.
pub fn open_regular(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    let file = open_regular(path, File::options().read(true))?;
    Ok(serde_json::from_reader(BufReader::new(file.take(MAX_JSON)))?)
}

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

/// For dual's own files, so it replaces whatever is there.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    if path.is_dir() {
        remove(path)?;
    }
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

/// A file to lock. One that is there can be locked by a caller that may not write it.
pub fn lock_file(path: &Path) -> Result<File> {
    let opened = open_regular(path, File::options().create(true).append(true).mode(0o600))
        .or_else(|error| open_regular(path, File::options().read(true)).map_err(|_| error));
    opened.context(format_args!("open {}", path.display())).map_err(|failure| failure.hint(repair_hint(path)))
}

/// The next step when one of dual's own files cannot be opened.
pub fn repair_hint(path: &Path) -> &'static str {
    let is_damaged = path.symlink_metadata().is_ok() && !path.is_file();
    if is_damaged { "remove it; dual makes it again" } else { CHECK_PERMISSIONS }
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
