//! The process at the other end of a connection, and the directories that tell which checkout it works for.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use crate::common::sys::processes;

/// A pid that is given out again could make a process its own ancestor.
const MAX_ANCESTORS: usize = 64;

/// Returns `None` if the process is another user's, or has closed the connection.
#[cfg(linux)]
pub async fn process(theirs: SocketAddr, ours: SocketAddr) -> Option<i32> {
    let socket = crate::common::sys::tcp::find(theirs, ours)?;
    holder(socket.inode, socket.uid).await
}

/// The process that has the socket, which that user made.
#[cfg(linux)]
pub async fn holder(inode: u64, uid: u32) -> Option<i32> {
    use std::cell::Cell;

    use crate::common::sys::tcp;

    thread_local!(static LAST: Cell<(u32, u32)> = const { Cell::new((0, 0)) });
    let user = rustix::process::geteuid();
    if uid != user.as_raw() && !user.is_root() {
        return None;
    }
    // One program tends to make many connections, on the same descriptor or the next, so the last caller is tried first.
    let (pid, last) = LAST.get();
    let again = (last..last + 3).find(|&descriptor| tcp::inode_at(pid, descriptor) == Some(inode));
    LAST.set(match again {
        Some(descriptor) => (pid, descriptor),
        None => tokio::task::spawn_blocking(move || tcp::holders(&[inode]).next()).await.ok()??,
    });
    Some(LAST.get().0 as i32)
}

/// Returns `None` if the process is another user's, or has closed the connection.
#[cfg(not(linux))]
pub async fn process(theirs: SocketAddr, ours: SocketAddr) -> Option<i32> {
    use crate::common::sys::libproc;

    let is_theirs =
        move |entry: &libproc::ProcessSocket| (entry.local_port, entry.peer_port) == (theirs.port(), ours.port());
    tokio::task::spawn_blocking(move || Some(libproc::sockets().find(is_theirs)?.pid)).await.ok()?
}

/// The first thing that `find` makes of the process's directories, or else of its parents', the nearest first. The outer
/// option is `None` if the process cannot be read.
pub fn find_in_directories<T>(pid: i32, mut find: impl FnMut(PathBuf) -> Option<T>) -> Option<Option<T>> {
    let parent = |&pid: &i32| processes::parent(pid).filter(|&parent| parent > 1);
    // The parents are read only if they are needed.
    let parents = std::iter::once(pid).flat_map(|pid| std::iter::successors(parent(&pid), parent));
    let of_parents = parents.take(MAX_ANCESTORS).filter_map(directories).flatten();
    match directories(pid)?.chain(of_parents).find_map(&mut find) {
        // A process that has ended meanwhile had no variables and no parent to show.
        None => working_directory(pid).map(|_| None),
        found => Some(found),
    }
}

/// The process's working directory, and then the one that its `PWD` named when it started.
pub fn directories(pid: i32) -> Option<impl Iterator<Item = PathBuf>> {
    let started_in = move || {
        let (_, value) = processes::environment(pid)?.into_iter().find(|(name, _)| name == "PWD")?;
        if Path::new(&value).is_absolute() { Path::new(&value).canonicalize().ok() } else { None }
    };
    let both = std::iter::once(working_directory(pid)?).chain(std::iter::once_with(started_in).flatten());
    // Messages carry only UTF-8, as every workspace's path is.
    Some(both.filter_map(|path| path.ancestors().find(|path| path.to_str().is_some()).map(PathBuf::from)))
}

fn working_directory(pid: i32) -> Option<PathBuf> {
    let directory = processes::working_directory(pid)?;
    // Linux marks a directory that has been removed.
    let Some(removed) = directory.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map(PathBuf::from) else {
        return Some(directory);
    };
    // A checkout that is younger than the removed directory has only taken the path of the caller's checkout.
    let birth = |path: &Path| path.metadata().and_then(|file| file.created()).ok();
    match (birth(format!("/proc/{pid}/cwd").as_ref()), checkout_around(&removed).and_then(birth)) {
        (Some(own), Some(checkouts)) if own < checkouts => None,
        _ => Some(removed),
    }
}

pub fn checkout_around(directory: &Path) -> Option<&Path> {
    directory.ancestors().find(|top| top.join(".git").exists())
}
