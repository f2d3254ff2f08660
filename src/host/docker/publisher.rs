//! The publisher: a process on the host that gives the ports of a workspace's own containers to the router and the
//! broker, lets those containers and the workspace reach each other, and serves their guarded socket.
//!
//! It is separate from the broker, because a stack may run while the workspace's container does not. It ends when the
//! workspace has no container with ports, with that socket, or on a network of its own.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::fixed_ports::FixedPorts;
use super::network::callers;
use super::network::gateway::Gateway;
use super::network::joining::{self, Leave};
use super::owner::{Found, OWNER, Owner};
use super::ports::{self, Fixed};
use super::stack::removals::RemovalWatch;
use super::stack_socket::StackSocket;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::report::Result;
use crate::common::model::settings::MAX_PORTS;
use crate::common::proto::link::{self, LOOPBACKS, Server};
use crate::host::config::Config;
use crate::host::daemon::broker::{AnyBroker, BrokerRequest};
use crate::host::daemon::life::{self, Listener, SocketFile, Tenure};
use crate::host::daemon::publisher::{
    self, ID_SUFFIX, Published, PublisherClient, PublisherReply, PublisherRequest, StackPorts,
};
use crate::host::daemon::router::{MemberInfo, Publication};
use crate::host::daemon::wire::Caller;
use crate::host::daemon::{self, Daemon, Subject};
use crate::host::engine::Client;
use crate::host::policy::api::Target;
use crate::host::router::membership::{Membership, PortSource};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, files, names};
use crate::host::target::bundle::build_id;

/// How many ticks pass between looks at the containers from before dual.
const TICKS_BETWEEN_LOOKS: u32 = 5;

struct Publisher {
    daemon: Daemon,
    socket_file: SocketFile,
    invocation: Invocation,
    dir: WorkspaceDir,
    /// This is replaced when the workspace moves, goes away or comes back.
    owner: RefCell<Rc<Owner>>,
    is_present: Cell<bool>,
    /// Whether the workspace had `docker = "own"` when its settings could last be read. The containers that compose made
    /// there before dual then count as its own too.
    has_own_docker: Cell<bool>,
    ports: RefCell<Vec<Published>>,
    /// Where those ports answer beyond loopback.
    exposed: RefCell<Vec<SocketAddr>>,
    fixed_ports: Mutex<FixedPorts>,
    stack_socket: StackSocket,
    gateway: Rc<Gateway>,
    /// Some container is on a network of the stack's own.
    has_networks: Cell<bool>,
    /// This is locked while the ports are brought up to date.
    membership: Mutex<Option<Membership>>,
    /// Some container has ports or networks, or will have when it is started.
    is_needed: Cell<bool>,
    /// The stack has a container from before dual. It lacks the label by which the engine's events are picked.
    has_unlabelled: Cell<bool>,
    retired: CancellationToken,
    stopped: CancellationToken,
}

/// Why a publisher ends.
#[derive(Debug, PartialEq)]
enum Ending {
    /// It was told to stop, or no container has ports. No other publisher is needed.
    Finished,
    /// Another publisher takes over its ports.
    Retired,
    EngineGone,
    SocketGone,
}

/// Returns at once, and leaves a child to be the publisher.
pub fn main(invocation: &Invocation) -> Result<()> {
    let home = Home::locate(invocation)?;
    let id = invocation.argv.get(2).and_then(|id| id.to_str()).ok_or_else(|| daemon::misused(publisher::ROLE))?;
    let dir = WorkspaceDir::named(&home, id);
    let daemon = PublisherClient::new(&home, &dir).daemon;
    daemon.run(|tenure| {
        let subject = Subject::find(&home, id)?;
        let is_present = subject.is_present;
        let owner = owner_of(&home, subject, invocation)?;
        link::block_on(run(daemon.clone(), tenure, owner, is_present))?
    })
}

fn owner_of(home: &Home, subject: Subject, invocation: &Invocation) -> io::Result<Owner> {
    let engine = Client::find(invocation).map_err(io::Error::other)?;
    Ok(Owner::of(home, subject.identity, subject.is_present, engine, invocation))
}

async fn run(daemon: Daemon, tenure: Tenure, owner: Owner, is_present: bool) -> io::Result<()> {
    let listener = tenure.listen()?;
    life::report_ready();
    let publisher = Rc::new(Publisher {
        daemon,
        socket_file: listener.file.clone(),
        invocation: owner.invocation.clone(),
        dir: owner.dir(),
        owner: RefCell::new(Rc::new(owner)),
        is_present: Cell::new(is_present),
        has_own_docker: Cell::new(false),
        ports: RefCell::default(),
        exposed: RefCell::default(),
        fixed_ports: Mutex::default(),
        stack_socket: StackSocket::default(),
        gateway: Rc::default(),
        has_networks: Cell::new(false),
        membership: Mutex::default(),
        is_needed: Cell::new(false),
        has_unlabelled: Cell::new(false),
        retired: CancellationToken::new(),
        stopped: CancellationToken::new(),
    });
    // Whatever killed the last publisher may have killed a copy's worker too, with this stack paused.
    let owner = Rc::clone(&publisher.owner.borrow());
    link::spawn(async move { link::logged("end an abandoned pause", owner.await_pause()).await });
    let changed = Notify::new();
    let ending = tokio::select! {
        never = publisher.serve(&listener) => match never {},
        never = publisher.follow(&changed) => match never {},
        () = publisher.watch_engine(&changed) => Ending::EngineGone,
        () = publisher.retired.cancelled() => Ending::Retired,
        () = publisher.stopped.cancelled() => Ending::Finished,
        ending = publisher.wait_while_needed() => ending,
    };
    log::info!("ending: {ending:?}");
    publisher.stopped.cancel();
    drop(listener);
    let mut membership = publisher.membership.lock().await;
    if let Some(membership) = membership.take() {
        membership.end().await;
    }
    publisher.gateway.close(&publisher.owner()).await;
    if ending != Ending::Retired && !publisher.ports.take().is_empty() {
        publisher.reload_brokers().await;
    }
    if ending == Ending::Finished {
        files::remove(&publisher.dir.publisher_marker()).or_log("remove the marker");
    }
    Ok(())
}

impl Publisher {
    fn owner(&self) -> Rc<Owner> {
        Rc::clone(&self.owner.borrow())
    }

    async fn serve(self: &Rc<Self>, listener: &Listener) -> Infallible {
        loop {
            link::spawn(link::logged("answer a request", Rc::clone(self).answer(listener.accept().await)));
        }
    }

    async fn answer(self: Rc<Self>, connection: UnixStream) -> io::Result<()> {
        let Some((request, mut caller)) = Caller::receive(connection, &self.daemon.timeouts).await? else {
            return Ok(());
        };
        match request {
            PublisherRequest::List => {}
            PublisherRequest::Refresh => match self.refresh().await {
                // The caller finds the connection closed, and starts the next publisher.
                _ if self.stopped.is_cancelled() => return Ok(()),
                Err(error) => return caller.reply(&PublisherReply::Failed(error.to_string())).await,
                // A container that is about to start may call a server that the broker has yet to notice.
                Ok(()) if self.gateway.has_bridges() => self.reload_brokers().await,
                Ok(()) => {}
            },
            PublisherRequest::Servers(servers) => {
                let until_withdrawn = async || {
                    // Either step fails only if the broker has ended.
                    let _ = caller.reply(&PublisherReply::Ports(Vec::new())).await;
                    let _ = caller.connection.read_u8().await;
                };
                self.gateway.serve(&self.owner(), servers, until_withdrawn).await;
                return Ok(());
            }
            PublisherRequest::Socket => {
                let until_released = async |socket: io::Result<_>| {
                    let reply =
                        socket.map_or_else(|error| PublisherReply::Failed(error.to_string()), PublisherReply::Socket);
                    // Either step fails only if the caller has ended.
                    let _ = caller.reply(&reply).await;
                    let _ = caller.connection.read_u8().await;
                };
                self.stack_socket.lease(&self.daemon, &self.owner(), until_released).await;
                return self.refresh().await;
            }
            PublisherRequest::IsASiblings(address) => {
                let found = callers::is_a_siblings(&self.owner(), address).await;
                let reply =
                    found.map_or_else(|error| PublisherReply::Failed(error.to_string()), PublisherReply::Verdict);
                return caller.reply(&reply).await;
            }
            PublisherRequest::Build => return caller.reply(&PublisherReply::Build(build_id())).await,
            PublisherRequest::Retire => self.retired.cancel(),
            PublisherRequest::Stop => {
                self.stopped.cancel();
                // The connection closes when this process ends, which is after the ports have closed.
                return std::future::pending().await;
            }
        }
        let ports = self.ports.borrow().clone();
        caller.reply(&PublisherReply::Ports(ports)).await
    }

    async fn follow(self: &Rc<Self>, changed: &Notify) -> Infallible {
        // The engine may report that a container has died before its list says so, and a busy one is seconds behind.
        let mut pauses: Vec<Duration> = Vec::new();
        loop {
            let pause = pauses.pop();
            tokio::select! {
                () = changed.notified() => pauses = [16, 4, 1].map(|quarters| self.daemon.timeouts.tick * quarters / 4).into(),
                () = tokio::time::sleep(pause.unwrap_or_default()), if pause.is_some() => {}
                () = self.stack_socket.lost.notified() => tokio::time::sleep(self.daemon.timeouts.tick).await,
                () = self.gateway.lost_relay.notified() => tokio::time::sleep(self.daemon.timeouts.tick).await,
                () = tokio::time::sleep(self.daemon.timeouts.tick * TICKS_BETWEEN_LOOKS), if self.has_unlabelled.get() => {}
            }
            self.refresh().await.or_log("refresh the ports");
        }
    }

    async fn wait_while_needed(&self) -> Ending {
        let removal = RemovalWatch::new(&self.daemon.home, &self.dir.id, &self.owner().root);
        loop {
            tokio::time::sleep(self.daemon.timeouts.tick).await;
            removal.check(&self.invocation);
            if !self.socket_file.is_in_place() {
                return Ending::SocketGone;
            }
            let is_refreshing = self.membership.try_lock().is_err();
            if !is_refreshing && !self.is_needed.get() && !self.stack_socket.is_needed() {
                return Ending::Finished;
            }
        }
    }

    /// Reports each change to the workspace's containers. Returns once the engine has been away for too long.
    async fn watch_engine(&self, changed: &Notify) {
        let owner = self.owner();
        let (mut target, label) = (Target::parse("/events"), format!("{OWNER}={}", owner.label().display()));
        let events = ["start", "die", "died", "stop", "destroy", "remove"];
        target.set("filters", [json!({ "type": ["container"], "label": [label], "event": events }).to_string()]);
        let mut last_seen = Instant::now();
        while last_seen.elapsed() < self.daemon.timeouts.engine_restart {
            let followed = owner.api.follow(&target.to_string(), || changed.notify_one()).await;
            if followed.or_log("follow the engine").is_some() {
                last_seen = Instant::now();
            }
            changed.notify_one();
            tokio::time::sleep(self.daemon.timeouts.tick).await;
        }
    }

    /// Asks the engine for the ports, and passes them on.
    async fn refresh(self: &Rc<Self>) -> io::Result<()> {
        let mut membership = self.membership.lock().await;
        let owner = self.follow_workspace()?;
        let listing = async {
            let containers = owner.containers(self.has_own_docker.get()).await?;
            super::Result::Ok((self.fixed_ports.lock().await.of_all(&owner.api, &containers).await?, containers))
        };
        let listed = listing.await;
        if self.stopped.is_cancelled() {
            return Ok(());
        }
        let (fixed, containers) = match listed {
            Ok(listed) => listed,
            Err(error) => {
                // The ports close, because an engine that restarts may give their numbers to other containers.
                self.gateway.close(&owner).await;
                self.set_ports(&mut membership, Vec::new(), Vec::new()).await?;
                return Err(io::Error::other(error.to_string()));
            }
        };
        let (ports, exposed) = ports_of(&containers, &self.ports.borrow());
        self.stack_socket.follow(&self.daemon, &owner, &containers).await.or_log("serve the stack's socket");
        self.connect_stack(&owner, on_loopback_only(&ports, &containers))
            .await
            .or_log("connect the workspace and its stack");
        let is_needed =
            !ports.is_empty() || !fixed.is_empty() || self.has_networks.get() || self.stack_socket.is_needed();
        self.has_unlabelled.set(containers.iter().any(|found| !found.labels[OWNER].is_string()));
        self.claim(StackPorts { root: owner.root.clone(), ports: fixed }).await.or_log("save the stack's ports");
        let was_needed = self.is_needed.replace(is_needed);
        if is_needed && !was_needed {
            let marker = self.dir.publisher_marker();
            spawn_blocking(move || files::write(&marker, b"", 0o600)).await?.or_log("write the marker");
        }
        self.set_ports(&mut membership, ports, exposed).await
    }

    async fn connect_stack(&self, owner: &Owner, ports: Vec<Published>) -> super::Result<()> {
        let survey = joining::update(owner, self.has_own_docker.get(), Leave::WhenEmpty).await?;
        self.has_networks.set(!survey.networks.is_empty());
        let had_bridges = self.gateway.has_bridges();
        self.gateway.follow(owner, &survey, ports).await?;
        if self.gateway.has_bridges() && !had_bridges {
            // The broker then announces its servers.
            self.reload_brokers().await;
        }
        Ok(())
    }

    async fn claim(&self, ports: StackPorts) -> io::Result<()> {
        let dir = self.dir.clone();
        if spawn_blocking(move || ports.save(&dir)).await?.map_err(io::Error::other)? {
            self.router().stack_changed(&self.dir.id).await?;
        }
        Ok(())
    }

    /// Finds the workspace where it is now, and reads its settings there.
    fn follow_workspace(&self) -> io::Result<Rc<Owner>> {
        let subject = Subject::find(&self.daemon.home, &self.dir.id)?;
        let is_present = subject.is_present;
        if is_present != self.is_present.get() || subject.identity.root != self.owner.borrow().root {
            self.owner.replace(Rc::new(owner_of(&self.daemon.home, subject, &self.invocation)?));
            self.is_present.set(is_present);
        }
        let owner = self.owner();
        if is_present
            && let Some(config) = Config::load_at(&owner.root, &self.invocation).or_log("read the workspace's settings")
        {
            self.has_own_docker.set(config.docker_owner().as_ref() == Some(&owner.root));
        }
        Ok(owner)
    }

    async fn set_ports(
        self: &Rc<Self>,
        membership: &mut Option<Membership>,
        ports: Vec<Published>,
        exposed: Vec<SocketAddr>,
    ) -> io::Result<()> {
        // A member of the router has a standby, which the stack's networks need too.
        let needs_router = ports.iter().any(needs_router) || self.has_networks.get();
        let before = (self.ports.replace(ports), self.exposed.replace(exposed));
        let has_changed = before.0 != *self.ports.borrow() || before.1 != *self.exposed.borrow();
        if !has_changed && needs_router == membership.is_some() {
            return Ok(());
        }
        let mut joined = Ok(());
        if needs_router && membership.is_none() {
            joined = Membership::start(self).await.map(|started| *membership = Some(started));
        }
        if membership.is_some() {
            // If the router has just ended, the next one asks for a scan.
            self.scan().await.or_log("publish the ports");
        }
        if !needs_router && let Some(membership) = membership.take() {
            membership.end().await;
        }
        self.reload_brokers().await;
        joined
    }

    /// Has the workspace's broker fetch the ports, so that routed commands reach them.
    async fn reload_brokers(&self) {
        let Some(record) = self.dir.record() else { return };
        let (dir, request) = (self.dir.clone(), BrokerRequest::Reload { container: record.id });
        let tell_all = move || {
            for broker in AnyBroker::all(&dir) {
                broker.tell(&request).or_log("reload the broker");
            }
        };
        spawn_blocking(tell_all).await.or_log("reload the broker");
    }
}

fn ports_of(containers: &[Found], before: &[Published]) -> (Vec<Published>, Vec<SocketAddr>) {
    let (mut ports, exposed) =
        ports::of_stack(&containers.iter().map(|found| &found.details).collect::<Vec<_>>(), before);
    // If there are too many, those that only the router can put on the host are all kept.
    ports.sort_by_key(|published| (!needs_router(published), published.port));
    ports.truncate(ports.partition_point(needs_router).max(MAX_PORTS));
    (ports, exposed)
}

/// Those of the ports that the stack's containers cannot reach through the engine, which answers them only on a port that
/// it holds on every address.
fn on_loopback_only(ports: &[Published], containers: &[Found]) -> Vec<Published> {
    let open = containers.iter().flat_map(|found| ports::open(&found.details));
    let everywhere: Vec<u16> = open.filter(Fixed::is_everywhere).map(|fixed| fixed.port).collect();
    ports.iter().filter(|published| !everywhere.contains(&published.port)).copied().collect()
}

/// Whether the engine has the port under another number than the one that the workspace's clients use.
fn needs_router(published: &Published) -> bool {
    published.port != published.on_host
}

impl PortSource for Publisher {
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
        MemberInfo {
            id: format!("{}{ID_SUFFIX}", self.dir.id),
            root: self.owner.borrow().root.clone(),
            build: build_id(),
            ..MemberInfo::default()
        }
    }

    async fn scan(&self) -> io::Result<()> {
        let server =
            |published: &Published| (Server { port: published.port, addresses: vec![LOOPBACKS[0]] }, published.on_host);
        let servers = self.ports.borrow().iter().filter(|published| needs_router(published)).map(server).collect();
        let all_names = names::all(&self.daemon.home).map_err(io::Error::other)?;
        let name = names::known_among(&all_names, &self.owner.borrow().identity);
        let exposed = self.exposed.borrow().clone();
        let publication = Publication { name, sees_listen: true, servers, exposed, ..Publication::default() };
        self.router().publish(&self.info().id, publication).await.map(drop)
    }
}
