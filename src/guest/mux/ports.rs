//! Tells the broker what listens, and answers the sessions that monitor a command's calls.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;

use tokio_util::task::AbortOnDropHandle;

use super::outbound::Outbound;
use super::{callers, listeners, servers};
use crate::common::model::logs::OrLog;
use crate::common::proto::Finding;
use crate::common::proto::link::{self, Link, Published, Server, ToHost, Watch};
use crate::common::sys::descriptors::peer_uid;
use crate::common::sys::tcp;
use crate::guest::monitor::{self, Call};
use crate::guest::{notices, resolver};

const SCAN_INTERVAL: Duration = Duration::from_millis(700);
/// How long after a held `listen` was resumed the kernel may take to list the socket.
const LISTEN_DELAY: Duration = Duration::from_millis(300);

pub struct Ports {
    link: Link,
    outbound: Rc<Outbound>,
    watch: RefCell<Option<(Watch, AbortOnDropHandle<()>)>>,
    answering: RefCell<Option<AbortOnDropHandle<()>>>,
    /// The servers that were last reported to the broker. The lock is held while a report is under way.
    reported: Mutex<Option<Vec<Server>>>,
    /// The addresses of `listen` calls that are under way, and when each began.
    expected: RefCell<Vec<(SocketAddr, Instant)>>,
    reserved: Cell<Vec<u16>>,
}

impl Ports {
    pub fn new(link: Link) -> Self {
        Self {
            outbound: Rc::new(Outbound::new(link.clone())),
            link,
            watch: RefCell::default(),
            answering: RefCell::default(),
            reported: Mutex::default(),
            expected: RefCell::default(),
            reserved: Cell::default(),
        }
    }

    pub async fn watch(self: &Rc<Self>, watch: Option<Watch>) -> io::Result<()> {
        let Some(watch) = watch else {
            drop((self.watch.take(), self.answering.take(), self.reserved.take()));
            self.outbound.reserve(&[]);
            return Ok(());
        };
        let is_new = self.watch.borrow().as_ref().is_none_or(|(now, _)| *now != watch);
        if is_new {
            let scanning = AbortOnDropHandle::new(link::spawn(Rc::clone(self).scan()));
            self.watch.replace(Some((watch, scanning)));
        }
        self.report(true).await
    }

    async fn scan(self: Rc<Self>) {
        loop {
            tokio::time::sleep(SCAN_INTERVAL).await;
            self.report(false).await.or_log("report the ports");
        }
    }

    /// Reports the servers if they have changed, and returns once the host has opened and closed its ports to match.
    pub async fn report(self: &Rc<Self>, is_forced: bool) -> io::Result<()> {
        let mut reported = self.reported.lock().await;
        let Some(watch) = self.watch.borrow().as_ref().map(|(watch, _)| watch.clone()) else { return Ok(()) };
        let found = servers::wanted(self.listening(&watch).into_iter(), &watch);
        let mut reserved = None;
        if is_forced || reported.as_ref() != Some(&found) {
            let known = reported.take().unwrap_or_default();
            let (published, _): (Published, _) = self.link.ask(&ToHost::Servers(found.clone())).await?;
            for notice in published.notices.iter().filter(|notice| known.iter().all(|old| old.port != notice.port)) {
                let notice = notice.clone();
                link::spawn(async move {
                    // The server's `listen` may still be waiting for this report.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    let inodes = listeners::inodes_on(notice.port).or_log("find a server's process");
                    if let Some((server, _)) = inodes.and_then(|inodes| tcp::holders(&inodes).next()) {
                        notices::send(&Finding::PortTaken(notice), server as i32);
                    }
                });
            }
            (*reported, reserved) = (Some(found), Some(published.reserved));
        }
        // Try to reserve the ports on every scan, because the process that held one, such as an earlier build's mux,
        // may have released it.
        let reserved = reserved.unwrap_or_else(|| self.reserved.take());
        if self.watch.borrow().is_some() {
            self.outbound.reserve(&reserved);
            self.start_answering(&watch.workspace);
            if let Some(resolver) = resolver::replacement(&watch.workspace, &watch.root) {
                link::spawn(link::logged("answer queries for names", async move { resolver.serve().await }));
            }
        }
        self.reserved.set(reserved);
        Ok(())
    }

    /// The addresses at which servers listen. If the kernel cannot list them, each declared port is assumed to have a
    /// server.
    fn listening(&self, watch: &Watch) -> Vec<SocketAddr> {
        let mut all: Vec<SocketAddr> = match listeners::of_servers() {
            Ok(listeners) => listeners.into_iter().map(|(address, _)| address).collect(),
            Err(_) => watch.declared.iter().map(|&port| (Ipv6Addr::UNSPECIFIED, port).into()).collect(),
        };
        let mut expected = self.expected.borrow_mut();
        expected.retain(|(address, since)| !all.contains(address) && since.elapsed() < LISTEN_DELAY);
        all.extend(expected.iter().map(|(address, _)| address));
        all
    }

    fn start_answering(self: &Rc<Self>, workspace: &str) {
        let bind = || {
            let socket = std::os::unix::net::UnixListener::bind_addr(&monitor::address(workspace)?)?;
            socket.set_nonblocking(true).and_then(|()| UnixListener::from_std(socket))
        };
        let mut answering = self.answering.borrow_mut();
        if answering.is_none()
            && let Ok(socket) = bind()
        {
            *answering = Some(AbortOnDropHandle::new(link::spawn(Rc::clone(self).accept(socket))));
        }
    }

    async fn accept(self: Rc<Self>, socket: UnixListener) {
        // The redirector may be root's.
        let owners = [rustix::process::geteuid().as_raw(), 0];
        let is_owner = |session: &UnixStream| peer_uid(session.as_fd()).is_some_and(|uid| owners.contains(&uid));
        loop {
            let session = link::accept_if(&socket, is_owner).await;
            link::spawn(link::logged("answer a session", Rc::clone(&self).answer(session)));
        }
    }

    /// Answers a session's question about a system call. The session resumes the call once this has answered or hung
    /// up.
    async fn answer(self: Rc<Self>, mut session: UnixStream) -> io::Result<()> {
        match link::receive(&mut session).await? {
            Call::Connect(address) => self.outbound.open(address, None).await,
            Call::ConnectBy(address, client) => self.outbound.open(address, Some(client)).await,
            Call::Syn { from, to } => link::send(&mut session, &self.outbound.redirect(from, to).await?).await,
            Call::Bind(port) => {
                self.outbound.make_way(port).await;
                Ok(())
            }
            Call::Listen(address) => {
                if let Some(address) = address {
                    self.outbound.make_way(address.port()).await;
                    self.expected.borrow_mut().push((address, Instant::now()));
                    self.report(false).await?;
                }
                drop(session);
                for pause in [1, 4, 20] {
                    tokio::time::sleep(Duration::from_millis(pause)).await;
                    self.report(false).await?;
                }
                Ok(())
            }
            Call::Ended => self.report(false).await,
            Call::Lookup { pid, name } => {
                let directories = callers::of_process(pid).ok_or(io::ErrorKind::NotFound)?;
                let (sibling, _): (Option<PathBuf>, _) = self.link.ask(&ToHost::Sibling(directories)).await?;
                if let Some(sibling) = sibling.clone() {
                    notices::send(&Finding::ServiceRefused { name, sibling }, pid);
                }
                link::send(&mut session, &sibling.is_some()).await
            }
        }
    }
}
