//! Which process in the container connects to the host, and from which directories.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::net::TcpStream;

use crate::common::proto::link::caller;
use crate::common::sys::tcp;

/// How long a `connect` that was held may take to be accepted.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(5);

/// A caller's directories, up to the first that is in a checkout. It is `None` if the caller cannot be found.
pub type Directories = Option<Vec<PathBuf>>;

pub fn of_process(pid: i32) -> Directories {
    let mut all = Vec::new();
    caller::find_in_directories(pid, |directory| {
        let is_last = caller::checkout_around(&directory).is_some();
        all.push(directory);
        is_last.then_some(())
    })?;
    Some(all)
}

pub async fn of_connection(connection: &TcpStream) -> Directories {
    of_client(connection.peer_addr().ok()?, connection.local_addr().ok()?).await
}

pub async fn of_client(from: SocketAddr, to: SocketAddr) -> Directories {
    of_process(caller::process(from, to).await?)
}

/// The inode of the caller's socket.
pub fn socket_of(connection: &TcpStream) -> Option<u64> {
    let socket = tcp::find(connection.peer_addr().ok()?, connection.local_addr().ok()?)?;
    Some(socket.inode).filter(|&inode| inode != 0)
}

/// The callers whose `connect` was held, and has yet to be accepted, by port. Nothing else tells of a caller that sends
/// its message and closes at once.
#[derive(Default)]
pub struct Expected(RefCell<BTreeMap<u16, Pending>>);

struct Pending {
    count: usize,
    /// The directories, if all of those callers have the same.
    directories: Directories,
    since: Instant,
}

impl Expected {
    pub fn add(&self, port: u16, directories: Directories) {
        let mut all = self.0.borrow_mut();
        all.retain(|_, pending| pending.since.elapsed() < ARRIVAL_TIMEOUT);
        let (count, directories) = match all.remove(&port) {
            Some(earlier) if earlier.directories != directories => (earlier.count + 1, None),
            Some(earlier) => (earlier.count + 1, directories),
            None => (1, directories),
        };
        all.insert(port, Pending { count, directories, since: Instant::now() });
    }

    /// The directories of the caller that has just been accepted.
    pub fn take(&self, port: u16) -> Directories {
        let mut all = self.0.borrow_mut();
        let pending = all.remove(&port).filter(|pending| pending.since.elapsed() < ARRIVAL_TIMEOUT)?;
        let directories = pending.directories.clone();
        if pending.count > 1 {
            all.insert(port, Pending { count: pending.count - 1, ..pending });
        }
        directories
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_caller_is_known_only_while_all_that_are_expected_agree() {
        let (expected, from) = (super::Expected::default(), |path: &str| Some(vec![path.into()]));
        ["/a", "/a"].into_iter().for_each(|path| expected.add(1, from(path)));
        assert_eq!([2, 1, 1, 1].map(|port| expected.take(port)), [None, from("/a"), from("/a"), None]);
        ["/a", "/b", "/b"].into_iter().for_each(|path| expected.add(1, from(path)));
        assert_eq!([1; 3].map(|port| expected.take(port)), [None, None, None]);
        expected.add(1, from("/b"));
        assert_eq!(expected.take(1), from("/b"));
    }
}
