//! The router: one process on the host that holds every workspace's ports, and picks the workspace for each connection.
//!
//! It is separate from the brokers, because several workspaces share a port, and because people kill the process that
//! holds a port to free it. Killing the router ends no server: its members start another, and report their ports again.
//!
//! `choice` has the rules for who answers on a port, and `routing` gathers the clues that those rules need.

mod calls;
mod choice;
mod connection;
mod exchange;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod head;
pub mod host_programs;
mod http2;
mod listeners;
mod member;
pub mod membership;
mod page;
mod places;
mod requests;
mod routing;
mod stacks;
mod table;
mod urls;
pub mod whereabouts;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::calls::Calls;
use self::host_programs::HostPrograms;
use self::listeners::Listeners;
pub use self::listeners::is_in_use;
use self::member::Member;
use self::stacks::Stacks;
use self::table::Table;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::report::Result;
use crate::common::proto::link;
use crate::host::config::named_places::NamedPlaces;
use crate::host::daemon::broker::BrokerClient;
use crate::host::daemon::life::{self, SocketFile, Tenure};
use crate::host::daemon::publisher::{self, PublisherClient};
use crate::host::daemon::router::RouterClient;
use crate::host::daemon::{Daemon, Presence, Timeouts};
use crate::host::state::lock::{Lock, Mode};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, files};
use crate::host::target::bundle::build_id;

/// How long a legacy router that is handing over may keep its lock.
const LEGACY_LOCK_TIMEOUT: Duration = Duration::from_millis(100);

struct Router {
    home: Home,
    timeouts: Timeouts,
    table: RefCell<Table>,
    /// The table as it was last written to its file.
    saved: RefCell<Table>,
    /// The members, by their ids.
    members: RefCell<BTreeMap<String, Rc<Member>>>,
    listeners: RefCell<Listeners>,
    named_places: NamedPlaces,
    stacks: RefCell<Stacks>,
    host_programs: HostPrograms,
    calls: RefCell<Calls>,
    connections: TaskTracker,
    retired: CancellationToken,
}

/// Returns at once, and leaves a child to be the router.
pub fn main(invocation: &Invocation) -> Result<()> {
    let daemon = RouterClient::new(&Home::locate(invocation)?).daemon;
    // The id is read now and kept, because an upgrade may replace the binary.
    build_id();
    daemon.run(|tenure| {
        // A legacy router locks the directory of sockets, and knows nothing of the tenure's lock.
        let legacy_lock = Lock::on_directory(&daemon.home.sockets()).map_err(io::Error::other)?;
        if !legacy_lock.try_take_within(Mode::Exclusive, LEGACY_LOCK_TIMEOUT, || {}).map_err(io::Error::other)? {
            return Ok(());
        }
        link::block_on(run(&daemon, tenure, legacy_lock))?
    })
}

/// Returns when no member and no connection is left.
async fn run(daemon: &Daemon, tenure: Tenure, legacy_lock: Lock) -> io::Result<()> {
    let listener = tenure.listen()?;
    life::report_ready();
    let router = Rc::new(Router {
        home: daemon.home.clone(),
        timeouts: daemon.timeouts,
        table: RefCell::new(load_table(&daemon.home)),
        saved: RefCell::default(),
        members: RefCell::default(),
        listeners: RefCell::default(),
        named_places: NamedPlaces::default(),
        stacks: RefCell::new(Stacks::load(&daemon.home)),
        host_programs: HostPrograms::default(),
        calls: RefCell::default(),
        connections: TaskTracker::new(),
        retired: CancellationToken::new(),
    });
    tokio::select! {
        () = requests::serve(&router, &listener) => {}
        () = router.tick_while_needed(&listener.file) => {}
        () = router.retired.cancelled() => {}
    }
    drop(listener);
    let closing = router.listeners.borrow_mut().follow(&Table::default(), &router);
    router.retired.cancel();
    futures_util::future::join_all(closing).await;
    // The next router can start now, while this one carries the connections that are still open.
    drop((legacy_lock, tenure));
    router.connections.close();
    router.connections.wait().await;
    Ok(())
}

/// The table that the last router saved. No port is open until its member has joined again. A member that no longer
/// runs, as after a reboot, loses its turns.
fn load_table(home: &Home) -> Table {
    let mut table: Table = match files::read_json(&home.router_ports()) {
        Err(error) if files::is_absence(&error) => Table::default(),
        // The members report all their ports again, so only the order of their turns is lost.
        read => read.or_log("read the saved ports").unwrap_or_default(),
    };
    for (id, saved) in table.0.clone() {
        let (is_known, member) = match id.strip_suffix(publisher::ID_SUFFIX) {
            Some(workspace) => {
                let dir = WorkspaceDir::named(home, workspace);
                (dir.publisher_marker().exists(), PublisherClient::new(home, &dir).daemon)
            }
            None => {
                let dir = WorkspaceDir::named(home, &id);
                (dir.record().is_some(), BrokerClient::new(home, &dir, &saved.build).daemon)
            }
        };
        if !is_known {
            table.0.remove(&id);
        } else if member.presence() == Presence::Absent {
            table.leave(&id, SystemTime::UNIX_EPOCH);
        } else {
            table.leave(&id, SystemTime::now());
        }
    }
    table
}

impl Router {
    /// Returns once the ports are as the table says.
    async fn follow_table(self: &Rc<Self>) {
        if self.retired.is_cancelled() {
            return;
        }
        let closing = self.listeners.borrow_mut().follow(&self.table.borrow(), self);
        // A directory that is being removed must not get a new file.
        if *self.saved.borrow() != *self.table.borrow() && self.home.sockets().exists() {
            self.saved.replace(self.table.borrow().clone());
            files::write_cache(&self.home.router_ports(), &*self.table.borrow()).or_log("save the ports");
        }
        futures_util::future::join_all(closing).await;
    }

    /// Notices the workspaces that have been moved or removed.
    fn check_whereabouts(&self) {
        self.members.borrow().values().for_each(|member| member.whereabouts.borrow_mut().check());
    }

    /// On each tick, turns expire, and the router tries again to get the ports that other programs had.
    async fn tick_while_needed(self: &Rc<Self>, socket_file: &SocketFile) {
        loop {
            tokio::time::sleep(self.timeouts.tick).await;
            if !socket_file.is_in_place() {
                return log::warn!("the router's socket is gone");
            }
            self.calls.borrow_mut().expire();
            self.check_whereabouts();
            self.members.borrow().values().for_each(|member| member.tell_if_removed());
            self.table.borrow_mut().expire(SystemTime::now());
            self.follow_table().await;
            if self.members.borrow().is_empty() {
                return;
            }
        }
    }
}
