//! Answers a stack's connections to `host.docker.internal`, on the ports that the workspace has: those of its servers,
//! and the fixed ports that the stack publishes. It is a part of the publisher.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::{Mutex, Notify};
use tokio_util::task::AbortOnDropHandle;

use super::host_name::ADDRESS;
use super::relay::{EngineKind, Relay};
use super::survey::{Network, Survey, ip};
use crate::common::model::logs::OrLog;
use crate::common::proto::link::gateway::{Bridge, Endpoint, Listeners};
use crate::common::proto::link::{self, LOOPBACKS};
use crate::host::config::named_places::{NamedPlaces, has_sibling};
use crate::host::config::place::Place;
use crate::host::daemon::publisher::Published;
use crate::host::docker::Result;
use crate::host::docker::owner::Owner;

const BUFFER: usize = 64 << 10;
/// The pause between looks for a lone checkout's first sibling.
const SIBLING_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Gateway {
    bridges: RefCell<BTreeSet<Bridge>>,
    /// The servers that each broker has announced, the newest last.
    servers: RefCell<Vec<Rc<[Published]>>>,
    published: RefCell<Vec<Published>>,
    listeners: RefCell<Listeners>,
    /// The gateway container, if one is needed. This is locked while the listeners are brought up to date.
    relay: Mutex<Option<Relay>>,
    engine: OnceCell<EngineKind>,
    waiting: RefCell<Option<AbortOnDropHandle<()>>>,
    /// A gateway container is to be started, because the last one has ended or the checkout has got a sibling.
    pub lost_relay: Notify,
}

impl Gateway {
    pub fn has_bridges(&self) -> bool {
        !self.bridges.borrow().is_empty()
    }

    /// Takes up the stack's networks, and the ports that it publishes only on loopback.
    pub async fn follow(self: &Rc<Self>, owner: &Owner, survey: &Survey, published: Vec<Published>) -> Result<()> {
        let mut bridges = BTreeSet::new();
        // A listener would be an internal network's way out.
        for network in survey.networks.iter().filter(|network| !network.is_internal()) {
            let Some(device) = self.device(owner, network).await? else { continue };
            let addresses =
                network.containers.iter().filter_map(|it| ip(&it.labels[ADDRESS]).or(survey.default_gateway));
            let bridge = |address| Bridge { network: network.found.id.clone(), device: device.clone(), address };
            bridges.extend(addresses.map(bridge));
        }
        self.bridges.replace(bridges);
        self.published.replace(published);
        self.update(owner).await;
        Ok(())
    }

    /// Serves these ports from when `opened` is called until its future ends.
    pub async fn serve(self: &Rc<Self>, owner: &Owner, servers: Vec<Published>, opened: impl AsyncFnOnce()) {
        let servers: Rc<[Published]> = servers.into();
        self.servers.borrow_mut().push(Rc::clone(&servers));
        self.update(owner).await;
        opened().await;
        self.servers.borrow_mut().retain(|other| !Rc::ptr_eq(other, &servers));
        self.update(owner).await;
    }

    pub async fn close(self: &Rc<Self>, owner: &Owner) {
        self.bridges.take();
        self.update(owner).await;
    }

    /// The name of the network's bridge. It is `None` if nothing can listen there.
    async fn device(&self, owner: &Owner, network: &Network) -> Result<Option<String>> {
        if self.engine(owner).await? == EngineKind::RootlessPodman {
            return Ok(None);
        }
        let (id, options) = (&network.found.id, &network.found.details["Options"]);
        if !owner.api.is_podman() {
            let named = options["com.docker.network.bridge.name"].as_str().filter(|name| !name.is_empty());
            return Ok(Some(named.map_or_else(|| format!("br-{id:.12}"), String::from)));
        }
        let details = owner.api.get(&format!("/v4.0.0/libpod/networks/{id}/json")).await?.unwrap_or_default();
        Ok(details["network_interface"].as_str().map(String::from))
    }

    async fn engine(&self, owner: &Owner) -> Result<EngineKind> {
        if let Some(kind) = self.engine.get() {
            return Ok(*kind);
        }
        let kind = EngineKind::of(&owner.api).await?;
        Ok(*self.engine.get_or_init(|| kind))
    }

    /// Each port, and where it is on the host's loopback. As on the workspace's localhost, a server comes first.
    fn ports(&self) -> Vec<Published> {
        let (servers, published) = (self.servers.borrow(), self.published.borrow());
        servers.iter().rev().flat_map(|list| list.iter()).chain(published.iter()).copied().collect()
    }

    async fn update(self: &Rc<Self>, owner: &Owner) {
        let mut relay = self.relay.lock().await;
        let ports: BTreeSet<u16> = self.ports().iter().map(|published| published.port).collect();
        let at_each_port = |bridge: Bridge| ports.iter().map(move |port| (bridge.clone(), *port));
        let wanted: Vec<Endpoint> = self.bridges.borrow().iter().cloned().flat_map(at_each_port).collect();
        let this = Rc::clone(self);
        let serve = move |port, caller| {
            link::spawn(link::logged("carry a connection from the stack", Rc::clone(&this).carry(port, caller)));
        };
        let rest: Vec<Endpoint> = if self.engine.get() == Some(&EngineKind::VirtualMachine) {
            wanted
        } else {
            self.listeners.borrow_mut().follow(&wanted, serve).into_iter().map(|(endpoint, _)| endpoint).collect()
        };
        self.listen_in_engine(&mut relay, owner, &rest).await.or_log("listen for the stack's connections");
    }

    /// The container stays while the stack does, because a dev server comes and goes.
    async fn listen_in_engine(
        self: &Rc<Self>,
        relay: &mut Option<Relay>,
        owner: &Owner,
        wanted: &[Endpoint],
    ) -> io::Result<()> {
        if let Some(old) = relay.take_if(|relay| relay.has_ended() || !self.has_bridges()) {
            old.stop(owner).await.map_err(io::Error::other)?;
        }
        if relay.is_none() && !wanted.is_empty() {
            let engine = self.engine(owner).await.map_err(io::Error::other)?;
            // A virtual machine's own way to the host serves a lone checkout.
            if engine == EngineKind::VirtualMachine && !has_sibling(&owner.home, &owner.root) {
                self.wait_for_sibling(owner);
                return Ok(());
            }
            let (this, told) = (Rc::clone(self), Rc::clone(self));
            let connect = async move |port| this.connect(port).await;
            *relay = Some(Relay::start(owner, engine, connect, move || told.lost_relay.notify_one()).await?);
        }
        match relay {
            Some(relay) => relay.listen(wanted).await,
            None => Ok(()),
        }
    }

    fn wait_for_sibling(self: &Rc<Self>, owner: &Owner) {
        let (this, home, place) = (Rc::clone(self), owner.home.clone(), Place::at(&owner.root));
        let waiting = link::spawn(async move {
            let named = NamedPlaces::default();
            while !named.has_sibling(&home, &place) {
                tokio::time::sleep(SIBLING_PAUSE).await;
            }
            this.lost_relay.notify_one();
        });
        self.waiting.replace(Some(AbortOnDropHandle::new(waiting)));
    }

    async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let found = self.ports().into_iter().find(|published| published.port == port);
        TcpStream::connect((LOOPBACKS[0], found.ok_or(io::ErrorKind::ConnectionRefused)?.on_host)).await
    }

    async fn carry(self: Rc<Self>, port: u16, mut caller: TcpStream) -> io::Result<()> {
        let mut server = self.connect(port).await.inspect_err(|_| link::abort(&caller))?;
        caller.set_nodelay(true).and(server.set_nodelay(true))?;
        if tokio::io::copy_bidirectional_with_sizes(&mut caller, &mut server, BUFFER, BUFFER).await.is_err() {
            link::abort(&caller);
            link::abort(&server);
        }
        Ok(())
    }
}
