//! The broker: a process on the host for each workspace, which holds the link to its supervisor.
//!
//! It starts on demand, and ends with its link. Each build has its own, so after an upgrade the old
//! one finishes what it carries while the new one takes what comes. It changes nothing in a
//! container and retries nothing, so no command can run twice through it.

mod calls;
mod engine;
mod guest;
mod host_ports;
mod ports;
mod requests;
pub mod single;
mod start;
mod sync;

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

pub use start::main;
use tokio::net::UnixListener;
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use self::ports::Ports;
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::proto::link::{self, Incoming, Link, logged};
use crate::host::state::Home;
use crate::host::state::audit::Allowance;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::sync::service::Service;

/// For what the container sent last to reach its callers.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

struct Broker {
    home: Home,
    dir: WorkspaceDir,
    invocation: Invocation,
    record: RefCell<Record>,
    link: Link,
    ports: Ports,
    calls: Semaphore,
    /// What accepts on the container's docker socket, where that is not the mux. Offers take turns on it.
    engine_listener: Mutex<Option<AbortOnDropHandle<()>>>,
    sync: RefCell<Option<Service>>,
    refusals: Rc<Allowance>,
    /// All that uses a channel.
    tasks: TaskTracker,
    retired: CancellationToken,
    stopped: CancellationToken,
}

impl Broker {
    fn serves(&self, container: &str) -> bool {
        self.record.borrow().id == container
    }

    /// Starts work that uses a channel, so that the broker waits for it before it ends.
    fn spawn(&self, doing: &'static str, work: impl Future<Output = io::Result<()>> + 'static) {
        link::spawn(self.tasks.track_future(logged(doing, work)));
    }

    /// Brings the calls and the ports in line with the record.
    async fn reload(self: Rc<Self>) -> io::Result<()> {
        if let Some(record) = self.dir.record().filter(|record| self.serves(&record.id)) {
            self.record.replace(record);
        }
        self.offer().await?;
        self.reload_ports().await
    }

    /// Returns when the broker should end. `leave` takes its socket out of callers' way.
    async fn serve(self: Rc<Self>, callers: UnixListener, incoming: Incoming, leave: impl FnOnce()) {
        let mut link_ended = std::pin::pin!(guest::serve(&self, incoming));
        // Whoever waits for this broker asks for the ports again, and hears of a failure.
        let opening = link::spawn(logged("open the ports", Rc::clone(&self).reload()));
        let is_linked = tokio::select! {
            () = requests::serve(&self, callers) => true,
            () = self.retired.cancelled() => true,
            () = &mut link_ended => false,
        };
        log::info!("{}", if is_linked { "asked to end" } else { "the link has ended" });
        opening.abort();
        // The next broker takes the sync over.
        self.sync.take();
        self.close_ports().await;
        leave();
        self.tasks.close();
        let cut_off = async {
            if is_linked {
                tokio::select! {
                    () = link_ended => {}
                    () = self.stopped.cancelled() => return,
                }
            }
            tokio::time::sleep(DRAIN_TIMEOUT).await;
        };
        tokio::select! {
            () = self.tasks.wait() => {}
            () = cut_off => {}
        }
    }
}
