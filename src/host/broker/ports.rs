//! Reports to the router what listens in the container, and carries connections to those servers.
//!
//! The engine's own port publishing cannot do this job. It cannot reach a server that is bound to localhost inside, and
//! it cannot be added to a container that already runs.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::Ipv4Addr;
use std::rc::Rc;

use tokio::net::{TcpListener, TcpSocket, UnixStream};
use tokio::sync::{Mutex, Notify};
use tokio_util::task::AbortOnDropHandle;

use super::Broker;
use crate::common::model::grants::Docker;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::record::TransportChoice;
use crate::common::proto::PortNotice;
use crate::common::proto::link::{self, Published, Server, Socket, ToGuest, Watch};
use crate::host::daemon::Daemon;
use crate::host::daemon::life::SocketFile;
use crate::host::daemon::publisher::{self, PublisherClient};
use crate::host::daemon::router::{MemberInfo, NetworkId, Port, Publication};
use crate::host::router::membership::{Membership, PortSource};
use crate::host::target::bundle::build_id;
use crate::host::target::docker::supervisor;

const BACKLOG: u32 = 4096;

#[derive(Default)]
pub struct Ports {
    membership: Mutex<Option<Membership>>,
    /// The router has ended, or the broker has left it.
    lost_router: Notify,
    is_closed: Cell<bool>,
    relays: Mutex<Vec<Relay>>,
    /// The workspace's ports, as the router last gave them.
    on_router: RefCell<Vec<Port>>,
    /// The ports that lead to the host from inside the container.
    reserved: RefCell<Vec<u16>>,
    /// The ports of the workspace's own containers.
    published: RefCell<Vec<publisher::Published>>,
    /// The servers that the stack reaches, with the connection to the publisher that keeps it so.
    announced: RefCell<Option<(Vec<publisher::Published>, UnixStream)>>,
}

/// The router's way to a server. It uses TCP, because a unix socket could not pass on a reset.
struct Relay {
    server: Server,
    port: u16,
    _accepting: AbortOnDropHandle<()>,
}

impl Ports {
    pub fn has_servers(&self) -> bool {
        // The relays are locked only while the servers that the supervisor has found are being published.
        !self.relays.try_lock().is_ok_and(|relays| relays.is_empty())
    }

    pub fn is_reserved(&self, port: u16) -> bool {
        self.reserved.borrow().contains(&port)
    }

    /// The port's number on the host, if one of the workspace's own containers publishes the port.
    pub fn on_host(&self, port: u16) -> Option<u16> {
        self.published.borrow().iter().find(|published| published.port == port).map(|published| published.on_host)
    }
}

impl PortSource for Broker {
    fn daemon(&self) -> &Daemon {
        &self.daemon
    }

    fn invocation(&self) -> &Invocation {
        &self.invocation
    }

    fn socket_file(&self) -> &SocketFile {
        &self.socket_file
    }

    fn info(&self) -> MemberInfo {
        let record = self.record.borrow();
        let is_direct = matches!(record.transport, TransportChoice::Direct { .. });
        MemberInfo {
            id: self.dir.id.clone(),
            root: record.spec.workspace.clone(),
            container: record.id.clone(),
            build: build_id(),
            supervisor: if is_direct { Some(supervisor::socket(&self.dir)) } else { None },
            network: NetworkId::of_this_process(),
            ..MemberInfo::default()
        }
    }

    async fn scan(&self) -> io::Result<()> {
        self.removal.check(&self.invocation);
        self.link.ask(&ToGuest::Watch(self.watch())).await.map(|((), _)| ())
    }

    fn router_has_ended(&self) {
        self.ports.lost_router.notify_one();
    }
}

impl Broker {
    /// Brings the ports in line with the record.
    pub async fn reload_ports(self: Rc<Self>) -> io::Result<()> {
        let mut membership = self.ports.membership.lock().await;
        self.ports.published.replace(self.ask_publisher().await?);
        if self.watch().is_none() {
            self.leave_router(&mut membership).await;
            self.ports.reserved.take();
        } else if membership.is_none() {
            *membership = Some(Membership::start(&self).await?);
        }
        self.scan().await
    }

    async fn ask_publisher(&self) -> io::Result<Vec<publisher::Published>> {
        if self.record.borrow().grants.docker != Docker::Own {
            return Ok(Vec::new());
        }
        let listed = PublisherClient::new(&self.daemon.home, &self.dir).list().await;
        listed.map_err(|error| io::Error::new(error.kind(), format!("the publisher does not answer: {error}")))
    }

    /// Connections that are open stay open.
    pub async fn close_ports(&self) {
        self.ports.is_closed.set(true);
        let closing = async {
            self.leave_router(&mut *self.ports.membership.lock().await).await;
            self.link.open(&ToGuest::Watch(None)).await
        };
        tokio::time::timeout(self.daemon.timeouts.close_ports, closing).await.or_log("close the ports");
    }

    async fn leave_router(&self, membership: &mut Option<Membership>) {
        if let Some(membership) = membership.take() {
            membership.end().await;
            self.ports.lost_router.notify_one();
        }
        self.ports.announced.take();
        self.ports.relays.lock().await.clear();
        self.ports.on_router.take();
    }

    /// Returns once the broker's socket has been removed, as by `rm -rf ~/.dual/run`. The router ends when that happens
    /// to its own socket. So a member of the router looks only then, and takes no CPU while it is idle.
    ///
    /// It also watches for the removal of the worktree. The router tells its members of that, by asking for a scan.
    pub async fn until_socket_is_gone(&self) {
        while self.socket_file.is_in_place() {
            self.removal.check(&self.invocation);
            let is_member = self.ports.membership.try_lock().is_ok_and(|membership| membership.is_some());
            tokio::select! {
                () = self.ports.lost_router.notified() => {}
                () = tokio::time::sleep(self.daemon.timeouts.tick), if !is_member => {}
            }
        }
    }

    /// What the supervisor is to look for. It is `None` if no port is to be on the host.
    fn watch(&self) -> Option<Watch> {
        let record = self.record.borrow();
        if !record.forwards_ports() || self.ports.is_closed.get() {
            return None;
        }
        Some(Watch {
            workspace: self.dir.id.clone(),
            root: record.spec.workspace.clone(),
            declared: record.ports.clone(),
            auto_ports: record.localhost.auto_ports,
        })
    }

    /// Gives the router the servers that the supervisor has found, and returns the answer for the supervisor.
    pub async fn publish(self: &Rc<Self>, mut servers: Vec<Server>) -> Published {
        let mut relays = self.ports.relays.lock().await;
        let Some(watch) = self.watch() else { return Published::default() };
        servers.retain(|server| server.port != 0 && (watch.auto_ports || watch.declared.contains(&server.port)));
        for server in &servers {
            if relays.iter().all(|relay| relay.server != *server) {
                relays.extend(self.open_relay(server).or_log("open a relay"));
            }
        }
        let current = relays.iter().filter(|relay| servers.contains(&relay.server));
        let publication = Publication {
            name: self.record.borrow().workspace_name.clone(),
            declared: watch.declared,
            sees_listen: self.record.borrow().monitors_calls(),
            servers: current.map(|relay| (relay.server.clone(), relay.port)).collect(),
            ..Publication::default()
        };
        self.announce(&publication).await.or_log("let the stack reach the servers");
        // If the router fails, the ports stay as they were. The next router gets all of this again, and keeps the numbers.
        if let Some(ports) = self.router().publish(&self.dir.id, publication).await.or_log("publish the ports") {
            self.ports.on_router.replace(ports);
        }
        // A relay closes only after the router has heard, because its number may become another server's.
        relays.retain(|relay| servers.contains(&relay.server));
        self.reserve_ports()
    }

    /// A publisher that starts later has the broker reload its ports, and so is told then.
    async fn announce(&self, publication: &Publication) -> io::Result<()> {
        let relayed = |(server, relay): &(Server, u16)| publisher::Published { port: server.port, on_host: *relay };
        let servers: Vec<publisher::Published> = publication.servers.iter().map(relayed).collect();
        let is_known = self.ports.announced.borrow().as_ref().is_some_and(|(known, connection)| {
            *known == servers
                && connection.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        });
        if !is_known && self.record.borrow().grants.docker == Docker::Own {
            // The last announcement ends only after this one, so a port that is in both stays open.
            let _last = self.ports.announced.take();
            let connection = PublisherClient::new(&self.daemon.home, &self.dir).announce(servers.clone()).await?;
            self.ports.announced.replace(connection.map(|connection| (servers, connection)));
        }
        Ok(())
    }

    fn reserve_ports(&self) -> Published {
        let on_router = self.ports.on_router.borrow();
        let mut reserved = self.record.borrow().localhost.host_ports.listed().to_vec();
        reserved.extend(on_router.iter().map(|port| port.private_port));
        reserved.extend(self.ports.published.borrow().iter().map(|published| published.port));
        reserved.retain(|port| !self.record.borrow().published_ports.contains(port));
        self.ports.reserved.replace(reserved.clone());
        let elsewhere = on_router.iter().filter(|port| port.is_elsewhere);
        let notices = elsewhere.map(|port| PortNotice { port: port.port, url: port.named_url.clone() }).collect();
        Published { reserved, notices }
    }

    fn open_relay(self: &Rc<Self>, server: &Server) -> io::Result<Relay> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let (port, listener) = (socket.local_addr()?.port(), socket.listen(BACKLOG)?);
        let accepting = link::spawn(Rc::clone(self).accept(listener, server.clone()));
        Ok(Relay { server: server.clone(), port, _accepting: AbortOnDropHandle::new(accepting) })
    }

    async fn accept(self: Rc<Self>, listener: TcpListener, server: Server) {
        loop {
            let connection = link::accept(&listener).await;
            let (link, open) = (self.link.clone(), ToGuest::Tcp(server.clone()));
            self.spawn("carry a connection to a server", async move {
                let socket = Socket::tcp(connection)?;
                link::join(link.open(&open).await.inspect_err(|_| socket.abort())?, socket).await;
                Ok(())
            });
        }
    }
}
