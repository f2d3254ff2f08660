//! Unix sockets at paths of any length.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    with_short_path(path, |path| UnixStream::connect(path))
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
