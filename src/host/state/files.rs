//! Writes files so that each is whole or absent, also after a power cut. Reads never wait, even on a FIFO that has
//! taken a file's place.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use super::{Result, StateError};

/// Far above any file that dual writes. It only keeps a damaged one from filling the memory.
const MAX_JSON: u64 = 256 << 20;

/// Refuses all but a regular file. Opening a FIFO would wait for its other end.
pub fn open_regular(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&read_regular(path)?)?)
}

/// Whether the error says that nothing is at the path. Any other error leaves that unknown.
pub fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// A path that cannot be looked at is not known to be absent.
pub fn is_absent(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| is_absence(&error))
}

fn read_regular(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4 << 10);
    open_regular(path, File::options().read(true))?.take(MAX_JSON).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The new contents are on the disk when this returns.
pub fn write(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let replace = || -> io::Result<()> {
        let directory = parent(path);
        make_directory(directory)?;
        let file = stage(directory, bytes, mode)?;
        // Without this, a power cut can leave the new name on a file with no contents.
        file.as_file().sync_all()?;
        file.persist(path)?;
        sync_directory(directory)
    };
    replace().map_err(StateError::writing("write", path))
}

/// Writes without waiting for the disk. Use it only for a file that is of no use after a reboot.
pub fn write_cache(path: &Path, value: &impl Serialize) -> io::Result<()> {
    stage(parent(path), &serde_json::to_vec(value)?, 0o600)?.persist(path)?;
    Ok(())
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn stage(directory: &Path, bytes: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(directory)?;
    file.as_file_mut().write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    Ok(file)
}

fn make_directory(path: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = path.ancestors().take_while(|directory| is_absent(directory)).collect();
    fs::create_dir_all(path)?;
    missing.into_iter().try_for_each(|made| sync_directory(parent(made)))
}

/// Puts the directory's list of names on the disk.
pub fn sync_directory(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        // Some file systems, such as a virtual machine's shared folders, cannot sync a directory.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        synced => synced,
    }
}

/// Only for dual's own files, because it replaces whatever is at the path, even a directory.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    if path.is_dir() {
        remove(path)?;
    }
    write(path, &serde_json::to_vec(value).map_err(io::Error::from).map_err(StateError::writing("write", path))?, 0o600)
}

/// Rewrites a file of the user's, keeping its mode and any symlink that leads to it.
pub fn rewrite(path: &Path, bytes: &[u8]) -> Result<()> {
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    write(&real, bytes, real.metadata().map_or(0o644, |metadata| metadata.permissions().mode()))
}

pub fn private_directory(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.map_err(StateError::writing("make", path))
}

/// Removes a file or a tree. It is no error if nothing is there.
pub fn remove(path: &Path) -> Result<()> {
    let removed = match path.symlink_metadata() {
        Err(error) if is_absence(&error) => return Ok(()),
        Err(error) => Err(error),
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
    };
    removed.and_then(|()| sync_directory(parent(path))).map_err(StateError::writing("remove", path))
}

/// As `remove`, for a tree that may have directories without write permission, as Go's module cache has.
pub fn remove_by_force(path: &Path) -> Result<()> {
    let mut pending = vec![path.to_path_buf()];
    while let Some(next) = pending.pop() {
        if next.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            // If this fails, the removal says where.
            let _ = fs::set_permissions(&next, Permissions::from_mode(0o700));
            pending.extend(entries(&next));
        }
    }
    remove(path)
}

/// What a directory holds, by name. Only a directory that is not there holds nothing.
pub fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    let listed = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match listed {
        Err(error) if is_absence(&error) => Vec::new(),
        listed => listed.map_err(|cause| StateError::Read { path: directory.into(), cause })?,
    };
    paths.sort();
    Ok(paths)
}

/// As `list`, for a search or a clean-up that loses nothing by skipping a directory that it cannot read.
pub fn entries(directory: &Path) -> Vec<PathBuf> {
    list(directory).unwrap_or_default()
}
