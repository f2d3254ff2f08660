//! The publisher: a process on the host that gives the ports of a workspace's own containers to the router and the
//! broker.
//!
//! It is separate from the broker, because a stack may run while the workspace's container does not. It ends when the
//! workspace has no container with ports.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;

use serde_json::json;
use tokio::net::UnixStream;
use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::owner::{Found, OWNER, Owner};
use super::ports::{self, PORTS};
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::report::Result;
use crate::common::model::settings::MAX_PORTS;
use crate::common::proto::link::{self, LOOPBACKS, Server};
use crate::host::config::Config;
use crate::host::daemon::broker::{AnyBroker, BrokerRequest};
use crate::host::daemon::life::{self, Listener, SocketFile, Tenure};
use crate::host::daemon::publisher::{self, ID_SUFFIX, Published, PublisherClient, PublisherReply, PublisherRequest};
use crate::host::daemon::router::{MemberInfo, Publication};
use crate::host::daemon::wire::Caller;
use crate::host::daemon::{self, Daemon};
use crate::host::engine::Client;
use crate::host::policy::api::Target;
use crate::host::router::membership::{Membership, PortSource};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, files, names};
use crate::host::target::bundle::build_id;

struct Publisher {
    daemon: Daemon,
    socket_file: SocketFile,
    owner: Owner,
    dir: WorkspaceDir,
    ports: RefCell<Vec<Published>>,
    /// This is locked while the ports are brought up to date.
    membership: Mutex<Option<Membership>>,
    /// Some container has ports, or will have when it is started.
    is_needed: Cell<bool>,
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
    let root = Path::new(invocation.argv.get(2).ok_or_else(|| daemon::misused(publisher::ROLE))?);
    let dir = WorkspaceDir::of(&home, root);
    let daemon = PublisherClient::new(&home, &dir, root).daemon;
    daemon.run(|tenure| {
        let owner = Owner::new(&home, root, Client::find(invocation).map_err(io::Error::other)?, invocation);
        link::block_on(run(daemon.clone(), tenure, owner, dir))?
    })
}

async fn run(daemon: Daemon, tenure: Tenure, owner: Owner, dir: WorkspaceDir) -> io::Result<()> {
    let listener = tenure.listen()?;
    life::report_ready();
    let publisher = Rc::new(Publisher {
        daemon,
        socket_file: listener.file.clone(),
        owner,
        dir,
        ports: RefCell::default(),
        membership: Mutex::default(),
        is_needed: Cell::new(false),
        retired: CancellationToken::new(),
        stopped: CancellationToken::new(),
    });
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
    if ending != Ending::Retired && !publisher.ports.take().is_empty() {
        publisher.reload_brokers().await;
    }
    if ending == Ending::Finished {
        files::remove(&publisher::marker(&publisher.dir)).or_log("remove the marker");
    }
    Ok(())
}

impl Publisher {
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
                Ok(()) => {}
            },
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
        loop {
            changed.notified().await;
            self.refresh().await.or_log("refresh the ports");
        }
    }

    async fn wait_while_needed(&self) -> Ending {
        loop {
            tokio::time::sleep(self.daemon.timeouts.tick).await;
            if !self.socket_file.is_in_place() {
                return Ending::SocketGone;
            }
            let is_refreshing = self.membership.try_lock().is_err();
            if !is_refreshing && !self.is_needed.get() {
                return Ending::Finished;
            }
        }
    }

    /// Reports each change to the workspace's containers. Returns once the engine has been away for too long.
    async fn watch_engine(&self, changed: &Notify) {
        let (mut target, label) = (Target::parse("/events"), format!("{OWNER}={}", self.owner.root.display()));
        let events = ["start", "die", "died", "destroy", "remove"];
        target.set("filters", [json!({ "type": ["container"], "label": [label], "event": events }).to_string()]);
        let mut last_seen = Instant::now();
        while last_seen.elapsed() < self.daemon.timeouts.engine_restart {
            let followed = self.owner.api.follow(&target.to_string(), || changed.notify_one()).await;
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
        let root = &self.owner.root;
        let config = Config::load_at(root, &self.owner.invocation).or_log("read the workspace's settings");
        let is_own = config.is_some_and(|config| config.docker_owner().as_ref() == Some(root));
        let listed = self.owner.containers(is_own).await;
        if self.stopped.is_cancelled() {
            return Ok(());
        }
        let containers = match listed {
            Ok(containers) => containers,
            Err(error) => {
                // The ports close, because an engine that restarts may give their numbers to other containers.
                self.set_ports(&mut membership, Vec::new()).await?;
                return Err(io::Error::other(error.to_string()));
            }
        };
        let ports = ports_of(&containers);
        let is_labelled = |found: &Found| found.labels[PORTS].as_str().is_some_and(|label| !label.is_empty());
        let is_needed = !ports.is_empty() || containers.iter().any(is_labelled);
        let was_needed = self.is_needed.replace(is_needed);
        if is_needed && !was_needed {
            let marker = publisher::marker(&self.dir);
            spawn_blocking(move || files::write(&marker, b"", 0o600)).await?.or_log("write the marker");
        }
        self.set_ports(&mut membership, ports).await
    }

    async fn set_ports(self: &Rc<Self>, membership: &mut Option<Membership>, ports: Vec<Published>) -> io::Result<()> {
        let needs_router = ports.iter().any(needs_router);
        let has_changed = self.ports.replace(ports) != *self.ports.borrow();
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

/// Where two containers publish one port, the older container has it.
fn ports_of(containers: &[Found]) -> Vec<Published> {
    let mut ports: Vec<Published> = Vec::new();
    for found in containers.iter().flat_map(|container| ports::published(&container.details)) {
        if ports.iter().all(|known| known.port != found.port) {
            ports.push(found);
        }
    }
    // If there are too many, those that only the router can put on the host are kept.
    ports.sort_by_key(|published| (!needs_router(published), published.port));
    ports.truncate(MAX_PORTS);
    ports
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
        &self.owner.invocation
    }

    fn socket_file(&self) -> &SocketFile {
        &self.socket_file
    }

    fn info(&self) -> MemberInfo {
        MemberInfo {
            id: format!("{}{ID_SUFFIX}", self.dir.id),
            root: self.owner.root.clone(),
            build: build_id(),
            ..MemberInfo::default()
        }
    }

    async fn scan(&self) -> io::Result<()> {
        let server =
            |published: &Published| (Server { port: published.port, addresses: vec![LOOPBACKS[0]] }, published.on_host);
        let servers = self.ports.borrow().iter().filter(|published| needs_router(published)).map(server).collect();
        let name = names::known(&self.owner.home, &self.owner.root).map_err(io::Error::other)?;
        let publication = Publication { name, sees_listen: true, servers, ..Publication::default() };
        self.router().publish(&self.info().id, publication).await.map(drop)
    }
}
