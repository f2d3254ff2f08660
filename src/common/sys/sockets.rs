//! Unix sockets at paths of any length, and sending without a wait.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::net::SendFlags;

pub fn connect(path: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(ShortPath::of(path)?)
}

/// The socket appears at the path only when it is private to the user and listens. It replaces an earlier socket.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let staged = path.with_extension("new");
    let _ = fs::remove_file(&staged);
    let listener = UnixListener::bind(ShortPath::of(&staged)?)?;
    fs::set_permissions(&staged, Permissions::from_mode(0o600))?;
    fs::rename(staged, path)?;
    Ok(listener)
}

/// Sends what fits, even if the socket is blocking.
pub fn send_now(socket: impl AsFd, bytes: &[u8]) -> Result<usize, Errno> {
    // macOS heeds `MSG_DONTWAIT` only when it receives.
    const MSG_NBIO: SendFlags = SendFlags::from_bits_retain(0x20000);
    rustix::net::send(socket, bytes, if cfg!(linux) { SendFlags::DONTWAIT } else { SendFlags::DONTWAIT | MSG_NBIO })
}

/// A path that fits in a socket's address, which holds about 100 bytes. On Linux, a long directory is named through a
/// descriptor.
pub struct ShortPath {
    path: PathBuf,
    _directory: Option<File>,
}

impl ShortPath {
    pub fn of(path: &Path) -> io::Result<Self> {
        if cfg!(linux)
            && SocketAddr::from_pathname(path).is_err()
            && let (Some(directory), Some(name)) = (path.parent(), path.file_name())
        {
            let directory = File::open(directory)?;
            let path = Path::new(&format!("/proc/self/fd/{}", directory.as_raw_fd())).join(name);
            return Ok(Self { path, _directory: Some(directory) });
        }
        Ok(Self { path: path.into(), _directory: None })
    }
}

impl AsRef<Path> for ShortPath {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}
