//! A socket that stands in for the caller's ssh agent while one command runs.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixListener;

use tempfile::TempDir;

pub const PREFIX: &str = "dual-ssh-";

pub struct Agent {
    pub listener: UnixListener,
    /// The line for the command's environment.
    pub assignment: Vec<u8>,
    _directory: TempDir,
}

impl Agent {
    pub fn new() -> io::Result<Self> {
        // Every container has /dev/shm, and unlike /tmp it is never a shared folder.
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let directory = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in("/dev/shm")?;
        let socket = directory.path().join("agent");
        let listener = UnixListener::bind(&socket)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener,
            assignment: [b"SSH_AUTH_SOCK=", socket.as_os_str().as_bytes()].concat(),
            _directory: directory,
        })
    }
}
