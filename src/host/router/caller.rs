//! The working directory of the process at the other end of a connection.

use std::net::SocketAddr;
use std::path::PathBuf;

/// Returns `None` if the process is another user's, or has closed the connection.
#[cfg(target_os = "linux")]
pub async fn directory(theirs: SocketAddr, ours: SocketAddr) -> Option<PathBuf> {
    use std::cell::Cell;

    use crate::common::sys::tcp;

    thread_local!(static LAST: Cell<(u32, u32)> = const { Cell::new((0, 0)) });
    let user = rustix::process::geteuid();
    let inode = tcp::find(theirs, ours).filter(|socket| socket.uid == user.as_raw() || user.is_root())?.inode;
    // One program tends to make many connections, on the same descriptor or the next, so the last caller is tried first.
    let (pid, last) = LAST.get();
    let again = (last..last + 3).find(|&descriptor| tcp::inode_at(pid, descriptor) == Some(inode));
    LAST.set(match again {
        Some(descriptor) => (pid, descriptor),
        None => tokio::task::spawn_blocking(move || tcp::holders(&[inode]).next()).await.ok()??,
    });
    let link = PathBuf::from(format!("/proc/{}/cwd", LAST.get().0));
    let directory = link.read_link().ok()?;
    // The kernel marks a directory that has been removed.
    let Some(removed) = directory.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map(PathBuf::from) else {
        return Some(directory);
    };
    // A checkout that is younger than the removed directory has only taken the path of the caller's checkout.
    let birth = |path: &std::path::Path| path.metadata().and_then(|file| file.created()).ok();
    let checkout = removed.ancestors().find(|top| top.join(".git").exists());
    match (birth(&link), checkout.and_then(birth)) {
        (Some(own), Some(checkouts)) if own < checkouts => None,
        _ => Some(removed),
    }
}

/// Returns `None` if the process is another user's, or has closed the connection.
#[cfg(target_os = "macos")]
pub async fn directory(theirs: SocketAddr, ours: SocketAddr) -> Option<PathBuf> {
    use crate::common::sys::libproc;

    let find = move || {
        let found =
            libproc::sockets().find(|entry| (entry.local_port, entry.peer_port) == (theirs.port(), ours.port()))?;
        libproc::working_directory(found.pid)
    };
    tokio::task::spawn_blocking(find).await.ok()?
}
