//! Serves the guarded socket that a stack's containers get in place of the engine's. It is a part of the publisher, and
//! takes the clients' connections from the workspace's socket container.

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::{Mutex, Notify};
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use super::Result;
use super::owner::{Found, Owner};
use super::proxy::Proxy;
use super::socket_mounts::binds;
use crate::common::model::logs::OrLog;
use crate::common::proto::link::{self, Answer, Channel, Incoming, Link, Mode};
use crate::host::daemon::standby::Standby;
use crate::host::daemon::{Daemon, Subject};
use crate::host::engine::Client;
use crate::host::policy::socket;
use crate::host::state::audit::Allowance;
use crate::host::state::claims::Kind;
use crate::host::target::TargetError;
use crate::host::target::docker::labels::SPEC_LABEL;
use crate::host::target::docker::socket_container;

const REMOVAL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct StackSocket {
    served: Mutex<Option<Served>>,
    /// How many callers are about to make a container that mounts the socket.
    leases: Cell<usize>,
    /// A container that mounts the socket runs.
    is_in_use: Cell<bool>,
    /// No socket container is left from an earlier publisher.
    is_tidy: Cell<bool>,
    /// The socket is needed, and is not served.
    pub lost: Rc<Notify>,
}

struct Served {
    socket: PathBuf,
    accepting: AbortOnDropHandle<()>,
    _standby: Option<Standby>,
}

impl StackSocket {
    /// Keeps the socket until the future of `use_it` ends, and gives that function its path on the engine's machine. There
    /// is no path if dual has no supervisor for that machine.
    pub async fn lease(
        &self,
        daemon: &Daemon,
        owner: &Rc<Owner>,
        use_it: impl AsyncFnOnce(io::Result<Option<PathBuf>>),
    ) {
        self.leases.update(|count| count + 1);
        let socket = self.serve(&mut *self.served.lock().await, daemon, owner).await;
        use_it(socket).await;
        self.leases.update(|count| count - 1);
    }

    pub fn is_needed(&self) -> bool {
        self.leases.get() > 0 || self.is_in_use.get() || !self.served.try_lock().is_ok_and(|served| served.is_none())
    }

    /// Starts or removes the socket container, as the workspace's containers need. One that runs stays while they are
    /// stopped, because dual may not see them start.
    pub async fn follow(&self, daemon: &Daemon, owner: &Rc<Owner>, containers: &[Found]) -> io::Result<()> {
        let (mut served, users) = (self.served.lock().await, users(owner, containers));
        self.is_in_use.set(users.iter().any(|user| user.is_active()));
        if self.is_in_use.get() {
            return self.serve(&mut served, daemon, owner).await.map(drop).inspect_err(|_| self.lost.notify_one());
        }
        if served.take_if(|served| served.accepting.is_finished()).is_some() {
            self.is_tidy.set(false);
        }
        let may_be_there = served.is_some() || !self.is_tidy.get();
        // A container may have been made since `containers` were listed.
        if users.is_empty()
            && may_be_there
            && self.leases.get() == 0
            && (served.is_none() || !is_used(owner).await.map_err(io::Error::other)?)
        {
            served.take();
            remove(owner).await.map_err(io::Error::other)?;
            self.is_tidy.set(true);
        }
        Ok(())
    }

    async fn serve(
        &self,
        served: &mut Option<Served>,
        daemon: &Daemon,
        owner: &Rc<Owner>,
    ) -> io::Result<Option<PathBuf>> {
        if let Some(served) = served.as_ref().filter(|served| !served.accepting.is_finished()) {
            return Ok(Some(served.socket.clone()));
        }
        self.is_tidy.set(false);
        let (home, dir, invocation) = (owner.home.clone(), owner.dir(), owner.invocation.clone());
        let connected = match spawn_blocking(move || socket_container::connect(&home, &dir, &invocation)).await? {
            Err(TargetError::NoSupervisor(_)) => return Ok(None),
            connected => connected.map_err(io::Error::other)?,
        };
        let connection = connected.streams.into_connection();
        let (said, mut connection) = (connection.startup_output(), connection.into_async()?);
        let greeting = tokio::time::timeout(daemon.timeouts.container_answer, link::receive::<bool>(&mut connection));
        if let Err(error) = greeting.await.unwrap_or_else(|late| Err(late.into())) {
            return Err(io::Error::other(format!("the socket container does not answer: {error} {}", said.text())));
        }
        let accepting = accept(Link::start(connection, Mode::Client), Rc::clone(owner), Rc::clone(&self.lost));
        let accepting = AbortOnDropHandle::new(link::spawn(accepting));
        let standby = Standby::start(daemon).or_log("start the standby");
        *served = Some(Served { socket: connected.socket.clone(), accepting, _standby: standby });
        let restarting = restart_earlier(Rc::clone(owner), connected.started_at);
        link::spawn(link::logged("give the stack its socket again", restarting));
        Ok(Some(connected.socket))
    }
}

async fn accept((_link, mut incoming): (Link, Incoming), owner: Rc<Owner>, lost: Rc<Notify>) {
    let refusals = Rc::default();
    while let Some(channel) = incoming.recv().await {
        link::spawn(link::logged("serve the stack's socket", answer(channel, Rc::clone(&owner), Rc::clone(&refusals))));
    }
    lost.notify_one();
}

async fn answer(channel: Channel, known: Rc<Owner>, refusals: Rc<Allowance>) -> io::Result<()> {
    channel.request::<bool>().await?;
    channel.answer(&Answer::Accepted).await?;
    // The workspace may have been moved.
    let Subject { identity, is_present } = Subject::find(&known.home, &known.identity.id)?;
    let api = Client::find(&known.invocation).map_err(io::Error::other)?;
    let owner = Owner::of(&known.home, identity, is_present, api, &known.invocation);
    let client = socket::Client::Stack;
    Proxy { owner, is_own: true, client, keeps_names: false, build_tags: Vec::new(), host_paths: Vec::new(), refusals }
        .serve_channel(channel)
        .await
}

/// Those of the containers that mount the socket.
pub fn users<'a>(owner: &Owner, containers: &'a [Found]) -> Vec<&'a Found> {
    let name = socket_container::name(&owner.dir());
    let is_socket = |source: &Path| socket_container::volume_of(source) == Some(&name);
    containers.iter().filter(|found| binds(&found.details).iter().any(|bind| is_socket(&bind.source))).collect()
}

async fn is_used(owner: &Owner) -> Result<bool> {
    Ok(!users(owner, &owner.containers(false).await?).is_empty())
}

/// A container that started before the socket container has a socket at which nothing listens. That happens when the
/// engine starts it by its restart policy, as after a reboot, and such a container is made to be restarted.
async fn restart_earlier(owner: Rc<Owner>, started_at: String) -> Result<()> {
    let time = |text: &str| text.parse::<Timestamp>().ok();
    for user in users(&owner, &owner.containers(false).await?) {
        let Some(Found { details, name, .. }) = owner.inspect(Kind::Container, &user.id).await? else { continue };
        let times = details["State"]["StartedAt"].as_str().and_then(time).zip(time(&started_at));
        if details["State"]["Status"] != "running" || times.is_none_or(|(theirs, ours)| theirs >= ours) {
            continue;
        }
        let policy = details["HostConfig"]["RestartPolicy"]["Name"].as_str().unwrap_or_default();
        // Routed commands run in a container with that label, and `DOCKER_HOST` gives them another socket.
        if ["", "no"].contains(&policy) || user.labels[SPEC_LABEL].is_string() {
            log::warn!("{name} has no socket until it is restarted, because the socket container has been");
            continue;
        }
        log::info!("restarting {name}, which started before its socket was there");
        let reply = owner.api.ask("POST", &format!("/containers/{}/restart", user.id), None).await?;
        if reply.status >= 400 {
            log::warn!("{}", reply.refusal("restart a container"));
        }
    }
    Ok(())
}

/// Removes the socket container. Its volume stays while a stopped container mounts it, or `docker cp` would fail there.
pub async fn remove(owner: &Owner) -> Result<()> {
    let name = socket_container::name(&owner.dir());
    if owner.inspect(Kind::Volume, &name).await?.is_none() {
        return Ok(());
    }
    let delete = async |target: String| -> Result<u16> {
        let reply = owner.api.ask("DELETE", &target, None).await?;
        match reply.status {
            200..300 | 404 | 409 => Ok(reply.status),
            _ => Err(reply.refusal("remove the socket container").into()),
        }
    };
    // With a 409, the engine is still removing the container for a publisher that has ended, and the volume is in use.
    let deadline = Instant::now() + REMOVAL_TIMEOUT;
    while delete(format!("/containers/{name}?force=1")).await? == 409 && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    if !is_used(owner).await? {
        delete(format!("/volumes/{name}")).await?;
    }
    Ok(())
}
