//! Writes that are whole or absent, and reads that never wait, whatever has taken a file's place.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Result, StateError};

/// For a lock that is held only for a moment.
pub const BRIEF_LOCK: Duration = Duration::from_secs(2);
/// Room for a settings file of the largest size, with every byte escaped.
const MAX_JSON: u64 = 8 << 20;

/// Refuses all but a regular file. Opening a FIFO would wait for its other end.
pub fn open_regular(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&read_regular(path)?)?)
}

fn read_regular(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4 << 10);
    open_regular(path, File::options().read(true))?.take(MAX_JSON).read_to_end(&mut bytes)?;
    Ok(bytes)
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
    replace().map_err(StateError::writing("write", path))
}

/// For dual's own files, so it replaces whatever is there.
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

/// A file to lock. One that is there can be locked by a caller that may not write it.
pub fn lock_file(path: &Path) -> Result<File> {
    let opened = open_regular(path, File::options().create(true).append(true).mode(0o600))
        .or_else(|error| open_regular(path, File::options().read(true)).map_err(|_| error));
    opened.map_err(StateError::opening("open", path))
}

/// A directory to lock, which is made if need be.
pub fn lock_directory(path: &Path) -> Result<File> {
    private_directory(path)?;
    File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path).map_err(StateError::opening("open", path))
}

/// Says whether the lock was had in time. Its holder may be stopped, so no wait is for good.
pub fn lock_within(file: &File, timeout: Duration, mut on_wait: impl FnMut()) -> bool {
    let (deadline, mut pause) = (Instant::now() + timeout, Duration::from_micros(500));
    while file.try_lock().is_err() {
        if Instant::now() > deadline {
            return false;
        }
        on_wait();
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
    true
}

/// Removes a file or a tree. One that is not there is no error.
pub fn remove(path: &Path) -> Result<()> {
    let removed = match path.symlink_metadata() {
        Err(_) => Ok(()),
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
    };
    removed.map_err(StateError::writing("remove", path))
}

/// What a directory holds, by name; nothing if it cannot be read.
pub fn entries(directory: &Path) -> Vec<std::path::PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
