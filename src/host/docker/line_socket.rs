//! A socket for one command line, which carries that line's verdict to its requests and to no others.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::{Pid, getpid, getppid, setsid};
use tokio_util::task::TaskTracker;

use super::proxy::Proxy;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::{self, OrLog};
use crate::common::proto::link;
use crate::common::sys::descriptors::{Holder, Inherited};
use crate::common::sys::signals::{self, Override};
use crate::common::sys::{limits, process, processes};

const FILE_NAME: &str = "dual-line.sock";
/// The `DOCKER_HOST` for a line that must reach no engine. A shim leaves a line with this address as it is.
pub const NOWHERE: &str = "unix:///dev/null/dual-line.sock";
/// How often the server checks whether the line has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

struct Server {
    listener: UnixListener,
    directory: PathBuf,
    line: Pid,
    proxy: Proxy,
    stderr: Option<Inherited>,
}

impl Holder for Server {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        [self.listener.as_fd()].into_iter().chain(self.stderr.as_ref().map(AsFd::as_fd)).collect()
    }
}

/// Whether this call is made by a line that has such a socket.
pub fn is_in_use(invocation: &Invocation) -> bool {
    invocation.text_variable("DOCKER_HOST").is_some_and(|address| address.ends_with(FILE_NAME))
}

/// Forks a server for this process and its descendants, and returns the value for `DOCKER_HOST`. The server lasts until
/// this process ends, also after an exec.
pub fn open(proxy: Proxy) -> io::Result<String> {
    open_with(proxy, false)
}

/// With `keeps_stderr`, the proxy can tell the caller of the volumes that it copies.
pub fn open_with(mut proxy: Proxy, keeps_stderr: bool) -> io::Result<String> {
    // A socket's path must be short.
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let directory = tempfile::Builder::new().prefix("dual-").permissions(private).tempdir_in("/tmp")?;
    let socket = directory.path().join(FILE_NAME);
    let listener = UnixListener::bind(&socket)?;
    listener.set_nonblocking(true)?;
    // A compose file may mount the socket that `DOCKER_HOST` names.
    let real = proxy.owner.api.socket().map(PathBuf::from);
    proxy.host_paths.extend(real.map(|real| (socket.clone(), real)));
    let stderr = keeps_stderr.then_some(Inherited::STDERR);
    process::fork_with(Server { listener, directory: directory.path().into(), line: getpid(), proxy, stderr }, serve)?;
    let _ = directory.keep();
    Ok(format!("unix://{}", socket.display()))
}

fn serve(Server { listener, directory, line, proxy, .. }: Server) -> i32 {
    // Compose still needs the engine after a Ctrl-C.
    let _ = (setsid(), std::env::set_current_dir("/"));
    signals::reset_all();
    limits::raise_descriptor_limit();
    process::set_name("dual");
    logs::to_file(proxy.owner.dir().log("docker"));
    let (_peers_may_leave, proxy, tasks) = (Override::ignore(libc::SIGPIPE), Rc::new(proxy), TaskTracker::new());
    let is_of_line = |client: &tokio::net::UnixStream| {
        let ancestors = client.peer_cred().ok().and_then(|peer| peer.pid()).into_iter().flat_map(processes::lineage);
        ancestors.take(64).any(|pid| pid == line.as_raw_pid())
    };
    let served = link::block_on(async {
        let listener = tokio::net::UnixListener::from_std(listener)?;
        while getppid() == Some(line) {
            if let Ok(client) = tokio::time::timeout(POLL_INTERVAL, link::accept_if(&listener, is_of_line)).await {
                let (client, proxy) = (client.into_std()?, Rc::clone(&proxy));
                link::spawn(tasks.track_future(async move { proxy.serve(client.into()).await }));
            }
        }
        std::fs::remove_dir_all(&directory)?;
        tasks.close();
        tasks.wait().await;
        io::Result::Ok(())
    });
    i32::from(served.flatten().or_log("serve a docker command").is_none())
}
