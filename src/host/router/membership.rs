//! A member's side of the router. A member is a broker or a publisher that has ports on the host. It reports those ports
//! to the router, and starts a router where there is none. The router itself starts no process.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::proto::link;
use crate::host::daemon::life::SocketFile;
use crate::host::daemon::router::{LEAVING, MemberInfo, RouterClient, SCANNED};
use crate::host::daemon::standby::Standby;
use crate::host::daemon::{Daemon, Presence};
use crate::host::state::{digest, programs};
use crate::host::target::bundle::{build_id, build_id_of};

/// The pause between attempts to reach a router that is starting.
const RETRY_PAUSE: Duration = Duration::from_millis(3);
/// How long a router that was started has to answer before another is started.
const START_INTERVAL: Duration = Duration::from_millis(300);

/// A daemon that has ports of a workspace's.
pub trait PortSource: 'static {
    fn daemon(&self) -> &Daemon;
    fn invocation(&self) -> &Invocation;
    fn socket_file(&self) -> &SocketFile;
    fn info(&self) -> MemberInfo;
    /// Returns once the router knows the ports as they are now.
    async fn scan(&self) -> io::Result<()>;
    /// The router has ended, and a new one is about to be started.
    fn router_has_ended(&self) {}

    fn router(&self) -> RouterClient {
        let mut router = RouterClient::new(&self.daemon().home);
        router.daemon.timeouts = self.daemon().timeouts;
        router
    }
}

pub struct Membership {
    leave: CancellationToken,
    leave_timeout: Duration,
    task: JoinHandle<()>,
}

impl Membership {
    pub async fn start(source: &Rc<impl PortSource>) -> io::Result<Self> {
        let standby = Standby::start(source.daemon()).or_log("start the standby");
        let connection = join(&**source, true).await?;
        let leave = CancellationToken::new();
        let task = link::spawn(stay(Rc::clone(source), connection, standby, leave.clone()));
        Ok(Self { leave, leave_timeout: source.daemon().timeouts.leave, task })
    }

    /// Returns once the router has closed the ports.
    pub async fn end(self) {
        self.leave.cancel();
        tokio::time::timeout(self.leave_timeout, self.task).await.or_log("leave the router");
    }
}

/// Answers the router's requests for scans, and joins the next router whenever one ends.
async fn stay(source: Rc<impl PortSource>, mut router: UnixStream, standby: Option<Standby>, leave: CancellationToken) {
    let serve = async {
        loop {
            while router.read_u8().await.is_ok() {
                source.scan().await.or_log("scan the ports");
                // If the router has ended, the next read fails too.
                let _ = router.write_u8(SCANNED).await;
            }
            source.router_has_ended();
            match join(&*source, false).await {
                Ok(next) => {
                    router = next;
                    source.scan().await.or_log("scan the ports");
                }
                Err(error) => {
                    log::warn!("cannot join the router: {error}");
                    tokio::time::sleep(source.daemon().timeouts.join).await;
                }
            }
        }
    };
    leave.run_until_cancelled(serve).await;
    drop(standby);
    // The router hangs up once it has closed the ports. A router that has ended has none to close.
    let _ = router.write_u8(LEAVING).await;
    let _ = router.read_to_end(&mut Vec::new()).await;
}

/// Starts a router if none answers, or if the one that runs is more confined than this process.
async fn join(source: &impl PortSource, is_new: bool) -> io::Result<UnixStream> {
    let (router, started) = (source.router(), Instant::now());
    let timeouts = router.daemon.timeouts;
    let mut next_start = started;
    loop {
        // Nobody could tell a daemon without a socket to close its ports again.
        if !source.socket_file().is_in_place() {
            return Err(io::Error::other("this daemon's own socket is gone"));
        }
        match try_to_join(&router, source, is_new, started.elapsed() < timeouts.takeover).await {
            Ok(connection) => return Ok(connection),
            Err(error) if started.elapsed() > timeouts.join => {
                return Err(io::Error::new(error.kind(), format!("the router does not answer: {error}")));
            }
            Err(_) if Instant::now() >= next_start => {
                start_router(&router.daemon, source.invocation()).await?;
                next_start = Instant::now() + START_INTERVAL;
            }
            Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
        }
    }
}

/// Fails if this member should start another router.
async fn try_to_join(
    router: &RouterClient,
    source: &impl PortSource,
    is_new: bool,
    may_take_over: bool,
) -> io::Result<UnixStream> {
    let mut connection = router.daemon.connect().await?;
    match router.daemon.presence() {
        Presence::Confined if may_take_over => return Err(io::Error::other("the router is confined")),
        // A legacy router listens without holding the lock. It hangs up on this request, and hands over.
        Presence::Absent if let Some(build) = legacy_id_if_installed(&router.daemon.home.binary()) => {
            router.join(&mut connection, MemberInfo { build, ..source.info() }, true).await?;
            // This is a current router, whose lock file has been removed.
            connection = router.daemon.connect().await?;
        }
        _ => {}
    }
    router.join(&mut connection, source.info(), is_new).await.map(|()| connection)
}

/// This build's id as a legacy router computes it, if this build is the installed one. Such a router hands over when a
/// new member joins with that id.
fn legacy_id_if_installed(installed: &Path) -> Option<String> {
    if build_id_of(installed) != build_id() {
        return None;
    }
    let file = installed.metadata().ok()?;
    Some(format!("{:.12}", digest(&[format!("{} {} {}", file.len(), file.mtime(), file.mtime_nsec()).as_bytes()])))
}

async fn start_router(router: &Daemon, invocation: &Invocation) -> io::Result<()> {
    // The installed binary comes first, so that an outdated member does not bring an outdated router back.
    let installed = router.home.binary();
    let binary = if installed.exists() { installed } else { programs::own_binary() };
    let mut parent = router.command(&binary, invocation).spawn()?;
    spawn_blocking(move || parent.wait()).await?.map(drop)
}
