//! The publisher: a process on the host that gives the ports of a workspace's own containers to the
//! router and the broker.
//!
//! It is apart from the broker, as a stack may run while the workspace's container does not. It ends when
//! the workspace has no container with ports.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::owner::{OWNER, Owner};
use super::ports::{self, PORTS};
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::record::FileId;
use crate::common::model::report::{Context, Failure, Result};
use crate::common::model::settings::MAX_PORTS;
use crate::common::proto::link::{self, LOOPBACKS, Server};
use crate::common::sys::sockets;
use crate::host::config::Config;
use crate::host::policy::api::Target;
use crate::host::router::membership::{self, Membership, Source};
use crate::host::run::publisher::{self, ID_SUFFIX, Published, REFRESH, ROLE, STOP};
use crate::host::run::router::{Member, Port, Publication, Request};
use crate::host::run::{broker, daemon};
use crate::host::state::lock::{self, Lock};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, files, names};
use crate::host::target::bundle::build_id;
use crate::host::target::docker::Api;

const TICK: Duration = Duration::from_secs(1);
/// How long it waits for an engine that is restarting.
const ENGINE_TIMEOUT: Duration = Duration::from_secs(60);

struct Publisher {
    owner: Owner,
    dir: WorkspaceDir,
    ports: RefCell<Vec<Published>>,
    /// It is locked while the ports are brought up to date.
    membership: Mutex<Option<Membership>>,
    /// Some container has ports, or will when it is started.
    is_needed: Cell<bool>,
    stopped: CancellationToken,
}

/// Returns at once, leaving a child to be the publisher.
pub fn main(invocation: &Invocation) -> Result<()> {
    let misused = || Failure::new(format!("`{ROLE}` is for dual's own use")).hint("see `dual --help`");
    let (home, root) = (Home::locate(invocation)?, Path::new(invocation.argv.get(2).ok_or_else(misused)?));
    let (dir, owner) = (WorkspaceDir::of(&home, root), Owner::new(&home, root, Api::find(invocation)?, invocation));
    [&home.sockets(), &dir.directory].into_iter().try_for_each(|directory| files::private_directory(directory))?;
    let lock = Lock::on_file(&dir.directory.join("publisher.lock"))?;
    // Of publishers that start at once, one goes on. The last one may be on its way out.
    if !lock.try_take_within(lock::Mode::Exclusive, Duration::from_millis(100), || {})? {
        return Ok(());
    }
    let (ports, membership, is_needed, stopped) = Default::default();
    let publisher = Rc::new(Publisher { owner, dir, ports, membership, is_needed, stopped });
    daemon::detach(publisher.dir.log("publisher"), || link::block_on(publisher.run())?).context("start the publisher")
}

impl Publisher {
    async fn run(self: Rc<Self>) -> io::Result<()> {
        let socket = publisher::socket(&self.owner.home, &self.dir);
        let callers = sockets::listen(&socket)?;
        callers.set_nonblocking(true)?;
        let (callers, changed) = (UnixListener::from_std(callers)?, Notify::new());
        let serve = async {
            loop {
                let caller = link::accept_if(&callers, link::is_the_user_on_the_host).await;
                link::spawn(link::logged("answer a request", Rc::clone(&self).answer(caller)));
            }
        };
        let follow = async {
            loop {
                changed.notified().await;
                self.refresh().await;
            }
        };
        let is_over = tokio::select! {
            () = serve => false,
            () = follow => false,
            () = self.watch_engine(&changed) => false,
            () = self.stopped.cancelled() => true,
            is_over = self.wait_while_needed(&socket) => is_over,
        };
        self.stopped.cancel();
        self.set_ports(&mut *self.membership.lock().await, Vec::new()).await;
        if is_over {
            files::remove(&publisher::marker(&self.dir)).or_log("remove the marker");
        }
        std::fs::remove_file(socket)
    }

    /// False if nobody could reach this publisher any more.
    async fn wait_while_needed(&self, socket: &Path) -> bool {
        let identity = FileId::of(socket);
        loop {
            tokio::time::sleep(TICK).await;
            if FileId::of(socket) != identity {
                return false;
            } else if self.membership.try_lock().is_ok() && !self.is_needed.get() {
                return true;
            }
        }
    }

    /// Returns once the engine has been away for too long.
    async fn watch_engine(&self, changed: &Notify) {
        let (mut target, label) = (Target::parse("/events"), format!("{OWNER}={}", self.owner.root.display()));
        let events = ["start", "die", "died", "destroy", "remove"];
        target.set("filters", [json!({ "type": ["container"], "label": [label], "event": events }).to_string()]);
        let mut last_seen = Instant::now();
        while last_seen.elapsed() < ENGINE_TIMEOUT {
            if self
                .owner
                .api
                .follow(&target.to_string(), || changed.notify_one())
                .await
                .or_log("follow the engine")
                .is_some()
            {
                last_seen = Instant::now();
            }
            changed.notify_one();
            tokio::time::sleep(TICK).await;
        }
    }

    async fn answer(self: Rc<Self>, mut caller: UnixStream) -> io::Result<()> {
        match tokio::time::timeout(link::HEAD_TIMEOUT, caller.read_u8()).await?? {
            REFRESH if !self.refresh().await => return Ok(()),
            STOP => {
                self.stopped.cancel();
                // The caller is let go when this process ends, and the ports with it.
                return std::future::pending().await;
            }
            _ => {}
        }
        let ports = serde_json::to_vec(&*self.ports.borrow())?;
        caller.write_all(&ports).await
    }

    /// False if this publisher is ending, and the next must do it.
    async fn refresh(self: &Rc<Self>) -> bool {
        let mut membership = self.membership.lock().await;
        let root = &self.owner.root;
        let is_own = Config::load_at(root, &self.owner.invocation)
            .is_ok_and(|config| config.docker_owner().as_ref() == Some(root));
        let containers = self.owner.containers(is_own).await.or_log("list the containers");
        if self.stopped.is_cancelled() {
            return false;
        }
        let mut ports: Vec<Published> = Vec::new();
        for found in containers.iter().flatten().flat_map(|container| ports::published(&container.details)) {
            ports.extend(ports.iter().all(|known| known.port != found.port).then_some(found));
        }
        // The fixed ones matter most.
        ports.sort_by_key(|published| (published.port == published.on_host, published.port));
        ports.truncate(MAX_PORTS);
        if let Some(containers) = containers {
            let has_label =
                containers.iter().any(|found| found.labels[PORTS].as_str().is_some_and(|label| !label.is_empty()));
            if !self.is_needed.replace(has_label || !ports.is_empty()) && self.is_needed.get() {
                files::write(&publisher::marker(&self.dir), b"", 0o600).or_log("write the marker");
            }
        }
        self.set_ports(&mut membership, ports).await;
        true
    }

    async fn set_ports(self: &Rc<Self>, membership: &mut Option<Membership>, ports: Vec<Published>) {
        let has_fixed = ports.iter().any(|published| published.port != published.on_host);
        let is_changed = self.ports.replace(ports) != *self.ports.borrow();
        if has_fixed && membership.is_none() {
            *membership = Membership::start(self).await.or_log("join the router");
        } else if !is_changed {
            return;
        }
        self.scan().await.or_log("publish the ports");
        if let Some(membership) = membership.take_if(|_| !has_fixed) {
            membership.end().await;
        }
        let dir = self.dir.clone();
        let reload = move || {
            let request = broker::Request::Reload { container: dir.record()?.id };
            dir.broker_sockets().for_each(|socket| drop(broker::ask(&socket, &request).or_log("reload the broker")));
            Some(())
        };
        let _ = spawn_blocking(reload).await;
    }
}

impl Source for Publisher {
    fn home(&self) -> &Home {
        &self.owner.home
    }

    fn member(&self) -> Member {
        Member {
            id: format!("{}{ID_SUFFIX}", self.dir.id),
            root: self.owner.root.clone(),
            container: String::new(),
            build: build_id(),
            supervisor: None,
            environment: membership::engine_variables(&self.owner.invocation),
        }
    }

    async fn scan(&self) -> io::Result<()> {
        let server =
            |published: &Published| (Server { port: published.port, addresses: vec![LOOPBACKS[0]] }, published.on_host);
        let servers =
            self.ports.borrow().iter().filter(|published| published.port != published.on_host).map(server).collect();
        let name = names::known(&self.owner.home, &self.owner.root).map_err(io::Error::other)?;
        let publication = Publication { name, sees_listen: true, servers, ..Publication::default() };
        membership::ask::<Vec<Port>>(self.home(), &Request::Publish { id: self.member().id, publication })
            .await
            .map(drop)
    }
}
