//! The broker: a process on the host for each workspace, which holds the link to the workspace's supervisor.
//!
//! A broker starts on demand, and ends with its link. Each build has its own, so after an upgrade the old broker finishes
//! the work that it carries while the new one takes all new work. A broker changes nothing in a container and retries
//! nothing, so no command can run twice through it.

mod calls;
mod engine;
mod guest;
mod host_ports;
pub mod port_holder;
mod ports;
mod requests;
pub mod single;
mod start;
mod sync;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

pub use start::main;
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::ports::Ports;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::proto::link::{self, Incoming, Link, logged};
use crate::host::daemon::Daemon;
use crate::host::daemon::life::{Listener, SocketFile, Tenure};
use crate::host::docker::stack::removals::RemovalWatch;
use crate::host::router::host_programs::HostPrograms;
use crate::host::state::audit::{self, Allowance};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::sync::service::Service;

/// How many calls to the host may run at once. The next call waits for one to end.
const MAX_CALLS: usize = 256;

struct Broker {
    daemon: Daemon,
    socket_file: SocketFile,
    dir: WorkspaceDir,
    invocation: Invocation,
    record: RefCell<Record>,
    link: Link,
    ports: Ports,
    removal: RemovalWatch,
    host_programs: HostPrograms,
    calls: Semaphore,
    /// The task that accepts on the container's docker socket, unless the mux does. The lock makes offers take turns.
    engine_listener: Mutex<Option<AbortOnDropHandle<()>>>,
    sync: RefCell<Option<Service>>,
    refusals: Rc<Allowance>,
    /// Every task that uses a channel of the link.
    tasks: TaskTracker,
    /// The broker is to take no new work.
    retired: CancellationToken,
    /// The broker has closed its ports and given up its lock, so that the next broker can start.
    has_made_way: CancellationToken,
    /// The broker is to end without waiting for its tasks.
    stopped: CancellationToken,
}

#[derive(Debug, PartialEq)]
enum Ending {
    Finished,
    /// The link has ended while servers had ports on the host. They may still run.
    CutOffFromServers,
}

impl Broker {
    fn new(
        daemon: Daemon,
        listener: &Listener,
        dir: WorkspaceDir,
        invocation: Invocation,
        record: Record,
        link: Link,
    ) -> Rc<Self> {
        Rc::new(Self {
            removal: RemovalWatch::new(&daemon.home, &dir.id, &record.spec.workspace),
            daemon,
            socket_file: listener.file.clone(),
            dir,
            invocation,
            record: RefCell::new(record),
            link,
            ports: Ports::default(),
            host_programs: HostPrograms::default(),
            calls: Semaphore::new(MAX_CALLS),
            engine_listener: Mutex::default(),
            sync: RefCell::default(),
            refusals: Rc::default(),
            tasks: TaskTracker::new(),
            retired: CancellationToken::new(),
            has_made_way: CancellationToken::new(),
            stopped: CancellationToken::new(),
        })
    }

    /// Returns when the broker should end.
    async fn serve(self: Rc<Self>, tenure: Tenure, listener: Listener, incoming: Incoming) -> Ending {
        let mut link_ended = std::pin::pin!(guest::serve(&self, incoming));
        // A command that waits for this broker asks for a reload of its own, and so hears of a failure.
        let opening = link::spawn(logged("open the ports", Rc::clone(&self).reload()));
        let (is_linked, cause) = tokio::select! {
            never = requests::serve(&self, &listener) => match never {},
            () = self.retired.cancelled() => (true, "asked to end"),
            () = self.until_socket_is_gone() => (true, "the broker's socket is gone"),
            () = &mut link_ended => (false, "the link has ended"),
        };
        log::info!("{cause}");
        opening.abort();
        let ending = if !is_linked && self.ports.has_servers() { Ending::CutOffFromServers } else { Ending::Finished };
        drop(listener);
        // The next broker takes over the file sync.
        self.sync.take();
        self.close_ports().await;
        drop(tenure);
        self.has_made_way.cancel();
        self.tasks.close();
        let cut_off = async {
            if is_linked {
                link_ended.await;
            }
            tokio::time::sleep(self.daemon.timeouts.drain).await;
        };
        tokio::select! {
            () = self.tasks.wait() => {}
            () = self.stopped.cancelled() => {}
            () = cut_off => {}
        }
        ending
    }

    /// Brings the calls and the ports in line with the record.
    async fn reload(self: Rc<Self>) -> io::Result<()> {
        if let Some(record) = self.dir.record()
            && self.serves(&record.id)
        {
            self.record.replace(record);
        }
        self.offer().await?;
        self.reload_ports().await
    }

    fn serves(&self, container: &str) -> bool {
        self.record.borrow().id == container
    }

    /// Starts a task that uses a channel, so that the broker waits for the task before it ends.
    fn spawn(&self, doing: &'static str, work: impl Future<Output = io::Result<()>> + 'static) {
        link::spawn(self.tasks.track_future(logged(doing, work)));
    }

    /// Notes in the audit log that the container has asked for something that it is not offered.
    fn log_refusal(&self, asked: &str) {
        let call = self.invocation.with_argv(vec![self.dir.id.clone().into(), asked.into()]);
        let entry = audit::AuditEntry::new("block", &call, None, "not offered to a container".into(), "broker");
        self.refusals.append(&self.daemon.home, &entry);
    }
}
