//! Unix sockets at paths of any length.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    with_short_path(path, |path| UnixStream::connect(path))
}

/// The socket appears whole: the user's alone, and listening. It takes the place of an earlier one.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let staged = path.with_extension("new");
    let _ = fs::remove_file(&staged);
    let listener = with_short_path(&staged, |path| UnixListener::bind(path))?;
    fs::set_permissions(&staged, Permissions::from_mode(0o600))?;
    fs::rename(staged, path)?;
    Ok(listener)
}

/// An address holds about 100 bytes, so on Linux a long directory is named through a descriptor.
fn with_short_path<T>(path: &Path, open: fn(&Path) -> io::Result<T>) -> io::Result<T> {
    match (open(path), path.parent().zip(path.file_name())) {
        (Err(error), Some((directory, name)))
            if error.kind() == io::ErrorKind::InvalidInput && cfg!(target_os = "linux") =>
        {
            let directory = File::open(directory)?;
            open(&Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name))
        }
        (opened, _) => opened,
    }
}
