//! Sockets that stand in for the caller's, such as its ssh agent's, while one command runs.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

pub struct Sockets {
    pub listeners: Vec<UnixListener>,
    directory: PathBuf,
}

impl Sockets {
    /// All paths lie in one directory, which belongs to this command alone. Returns `None` if there are no paths.
    pub fn bind(paths: &[String]) -> io::Result<Option<Self>> {
        let Some(directory) = paths.first().and_then(|path| std::path::Path::new(path).parent()) else {
            return Ok(None);
        };
        DirBuilder::new().mode(0o700).create(directory)?;
        let mut sockets = Self { listeners: Vec::new(), directory: directory.into() };
        for path in paths {
            let listener = UnixListener::bind(path)?;
            listener.set_nonblocking(true)?;
            sockets.listeners.push(listener);
        }
        Ok(Some(sockets))
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.directory);
    }
}
