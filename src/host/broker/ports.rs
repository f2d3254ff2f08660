//! Passes on to the router what listens in the container, and carries connections to it.
//!
//! The engine's own port publishing cannot reach a server that is bound to localhost inside, and
//! cannot be added to a container that already runs.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Mutex;

use tokio_util::task::AbortOnDropHandle;

use super::Broker;
use crate::common::model::grants::Docker;
use crate::common::model::logs::OrLog;
use crate::common::model::record::TransportChoice;
use crate::common::proto::PortNotice;
use crate::common::proto::link::{self, Open, Published, Server, Socket, Watch};
use crate::host::router::membership::{self, Membership, Source};
use crate::host::run::publisher;
use crate::host::run::router::{Member, Port, Publication, Request};
use crate::host::state::Home;
use crate::host::target::bundle::build_id;
use crate::host::target::docker::supervisor;

#[derive(Default)]
pub struct Ports {
    membership: Mutex<Option<Membership>>,
    is_closed: Cell<bool>,
    relays: Mutex<Vec<Relay>>,
    reserved: RefCell<Vec<u16>>,
    /// Those of the workspace's own containers.
    published: RefCell<Vec<publisher::Published>>,
}

/// The router's way to a server. It is TCP, as a unix socket could not pass a reset on.
struct Relay {
    server: Server,
    port: u16,
    _accepting: AbortOnDropHandle<()>,
}

impl Ports {
    pub fn is_reserved(&self, port: u16) -> bool {
        self.reserved.borrow().contains(&port)
    }

    /// Where the engine has the port, if one of the workspace's containers publishes it.
    pub fn on_host(&self, port: u16) -> Option<u16> {
        self.published.borrow().iter().find(|published| published.port == port).map(|published| published.on_host)
    }
}

impl Source for Broker {
    fn home(&self) -> &Home {
        &self.home
    }

    fn member(&self) -> Member {
        let record = self.record.borrow();
        Member {
            id: self.dir.id.clone(),
            root: record.spec.workspace.clone(),
            container: record.id.clone(),
            build: build_id(),
            supervisor: matches!(record.transport, TransportChoice::Direct { .. })
                .then(|| supervisor::socket(&self.dir)),
            environment: membership::engine_variables(&self.invocation),
        }
    }

    async fn scan(&self) -> io::Result<()> {
        self.link.ask(&Open::Watch(self.watch())).await.map(|((), _)| ())
    }
}

impl Broker {
    /// Brings the ports in line with the record.
    pub async fn reload_ports(self: Rc<Self>) -> io::Result<()> {
        let mut membership = self.ports.membership.lock().await;
        let (home, dir, is_own) =
            (self.home.clone(), self.dir.clone(), self.record.borrow().grants.docker == Docker::Own);
        let list = move || {
            publisher::ask(&home, &dir, publisher::LIST)
                .inspect_err(|error| log::debug!("no publisher answers: {error}"))
                .unwrap_or_default()
        };
        self.ports.published.replace(if is_own { tokio::task::spawn_blocking(list).await? } else { Vec::new() });
        let is_wanted = self.watch().is_some();
        if self.forwarder_may_go() {
            self.dir.stop_forwarder();
        }
        if is_wanted && membership.is_none() {
            *membership = Some(Membership::start(&self).await?);
            link::spawn(Rc::clone(&self).succeed_forwarder());
        } else if let Some(membership) = membership.take_if(|_| !is_wanted) {
            membership.end().await;
            self.ports.reserved.take();
            self.ports.relays.lock().await.clear();
        }
        self.scan().await
    }

    /// The connections that are open stay so.
    pub async fn close_ports(&self) {
        if self.ports.is_closed.replace(true) {
            return;
        }
        let closing = async {
            if let Some(membership) = self.ports.membership.lock().await.take() {
                membership.end().await;
            }
            self.ports.relays.lock().await.clear();
            self.link.open(&Open::Watch(None)).await
        };
        tokio::time::timeout(Duration::from_secs(2), closing).await.or_log("close the ports");
    }

    fn watch(&self) -> Option<Watch> {
        let record = self.record.borrow();
        let (declared, auto_ports) = (record.ports.clone(), record.localhost.auto_ports);
        (record.forwards_ports() && !self.ports.is_closed.get()).then(|| Watch {
            workspace: self.dir.id.clone(),
            declared,
            auto_ports,
        })
    }

    pub async fn publish(self: &Rc<Self>, mut servers: Vec<Server>) -> Published {
        let mut relays = self.ports.relays.lock().await;
        let Some(watch) = self.watch() else { return Published::default() };
        servers.retain(|server| server.port != 0 && (watch.auto_ports || watch.declared.contains(&server.port)));
        let new: Vec<Relay> = servers
            .iter()
            .filter(|server| relays.iter().all(|relay| relay.server != **server))
            .filter_map(|server| self.relay(server).or_log("open a relay"))
            .collect();
        relays.extend(new);
        let current = relays.iter().filter(|relay| servers.contains(&relay.server));
        let publication = Publication {
            name: self.record.borrow().workspace_name.clone(),
            declared: watch.declared,
            sees_listen: self.record.borrow().monitors_calls(),
            servers: current.map(|relay| (relay.server.clone(), relay.port)).collect(),
            inherited: self
                .dir
                .last_forwarding()
                .filter(|last| self.serves(&last.container))
                .map(|last| last.ports)
                .unwrap_or_default(),
        };
        // A router that is being replaced gets all of this again.
        let ports: Vec<Port> = membership::ask(&self.home, &Request::Publish { id: self.dir.id.clone(), publication })
            .await
            .or_log("publish the ports")
            .unwrap_or_default();
        // Only now, as a number that is let go may become another server's.
        relays.retain(|relay| servers.contains(&relay.server));

        let published: Vec<u16> = self.ports.published.borrow().iter().map(|published| published.port).collect();
        let private = ports.iter().map(|port| port.private_port);
        let reserved: Vec<u16> = self
            .record
            .borrow()
            .localhost
            .host_ports
            .listed()
            .iter()
            .copied()
            .chain(private)
            .chain(published)
            .collect();
        self.ports.reserved.replace(reserved.clone());
        let elsewhere = ports.into_iter().filter(|port| port.is_elsewhere);
        Published {
            reserved,
            notices: elsewhere.map(|port| PortNotice { port: port.port, url: port.named_url }).collect(),
        }
    }

    fn relay(self: &Rc<Self>, server: &Server) -> io::Result<Relay> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let (port, listener) = (socket.local_addr()?.port(), socket.listen(4096)?);
        let accepting = link::spawn(Rc::clone(self).accept(listener, server.clone()));
        Ok(Relay { server: server.clone(), port, _accepting: AbortOnDropHandle::new(accepting) })
    }

    async fn accept(self: Rc<Self>, listener: TcpListener, server: Server) {
        loop {
            let (connection, link, open) =
                (link::accept(&listener).await, self.link.clone(), Open::Tcp(server.clone()));
            self.spawn("carry a connection to a server", async move {
                let socket = Socket::tcp(connection)?;
                link::join(link.open(&open).await.inspect_err(|_| socket.abort())?, socket).await;
                io::Result::Ok(())
            });
        }
    }

    /// The forwarder of release 0.1 keeps its ports while it has connections, which would end with it.
    fn forwarder_may_go(&self) -> bool {
        let Some(forwarding) = self.dir.forwarding() else { return true };
        let (inside, on_host): (Vec<u16>, Vec<u16>) = forwarding.ports.into_iter().unzip();
        let is_current =
            self.serves(&forwarding.container) && inside.iter().all(|port| self.record.borrow().ports.contains(port));
        !is_current || !has_connections(&on_host)
    }

    async fn succeed_forwarder(self: Rc<Self>) {
        while self.dir.forwarding().is_some() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.forwarder_may_go() {
                self.dir.stop_forwarder();
                self.scan().await.or_log("scan the ports");
            }
        }
    }
}

#[cfg(target_os = "linux")]
fn has_connections(ports: &[u16]) -> bool {
    crate::common::sys::tcp::connections()
        .map_or(true, |all| all.iter().any(|entry| ports.contains(&entry.address.port())))
}

#[cfg(target_os = "macos")]
fn has_connections(ports: &[u16]) -> bool {
    crate::common::sys::libproc::sockets().any(|entry| entry.peer_port != 0 && ports.contains(&entry.local_port))
}
