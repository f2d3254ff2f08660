//! The router: one process on the host that holds every workspace's ports, and picks the workspace
//! for each connection.
//!
//! It is apart from the brokers, as several share a port, and as it is the process that people kill
//! to free one. That ends no server: the brokers start another router, and tell it their ports again.

mod caller;
mod choice;
mod connection;
mod exchange;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod head;
mod listeners;
mod member;
pub mod membership;
mod page;
mod places;
mod requests;
mod routing;
mod table;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::listeners::Listeners;
use self::member::Member;
use self::places::Known;
use self::table::Table;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::record::FileId;
use crate::common::model::report::{Context, Result};
use crate::common::proto::link;
use crate::common::sys::sockets;
use crate::host::config::place::Place;
use crate::host::run::{daemon, publisher};
use crate::host::state::lock::{self, Lock};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, files};
use crate::host::target::bundle::build_id;

/// How often a port that a host program has is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How long a connection that a broker has announced may take to come.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

struct Router {
    home: Home,
    table: RefCell<Table>,
    saved: RefCell<Table>,
    /// By workspace id.
    members: RefCell<BTreeMap<String, Rc<Member>>>,
    listeners: RefCell<Listeners>,
    known: Known,
    /// The workspaces behind the brokers' connections, by the ports at their two ends.
    calls: RefCell<BTreeMap<(u16, u16), (Place, Instant)>>,
    connections: TaskTracker,
    retired: CancellationToken,
}

/// Returns at once, leaving a child to be the router.
pub fn main(invocation: &Invocation) -> Result<()> {
    let home = Home::locate(invocation)?;
    // Taken now, as an upgrade may replace the file.
    build_id();
    daemon::detach(home.router_log(), || link::block_on(run(home))?).context("start the router")
}

/// It ends when no workspace and no connection is left.
async fn run(home: Home) -> io::Result<()> {
    let lock = Lock::on_directory(&home.sockets()).map_err(io::Error::other)?;
    // Of routers that start at once, one goes on. The last one may be on its way out.
    if !lock.try_take_within(lock::Mode::Exclusive, Duration::from_millis(100), || {}).map_err(io::Error::other)? {
        return Ok(());
    }
    let callers = sockets::listen(&home.router_socket())?;
    callers.set_nonblocking(true)?;
    let callers = tokio::net::UnixListener::from_std(callers)?;
    let (saved, members, listeners, known, calls, connections, retired) = Default::default();
    let table = RefCell::new(load(&home));
    let router = Rc::new(Router { home, table, saved, members, listeners, known, calls, connections, retired });
    tokio::select! {
        () = requests::serve(&router, callers) => {}
        () = router.tick_while_needed() => {}
        () = router.retired.cancelled() => {}
    }
    let closing = router.listeners.borrow_mut().follow(&Table::default(), &router);
    router.retired.cancel();
    futures_util::future::join_all(closing).await;
    drop(lock);
    router.connections.close();
    router.connections.wait().await;
    Ok(())
}

fn table_file(home: &Home) -> std::path::PathBuf {
    home.root.join("run/ports.json")
}

/// No port is open until its broker has come back. One that will not, as after a reboot, has no turn to keep.
fn load(home: &Home) -> Table {
    let mut table: Table = files::read_json(&table_file(home)).unwrap_or_default();
    let publisher = |id: &str| id.strip_suffix(publisher::ID_SUFFIX).map(|id| WorkspaceDir::named(home, id));
    table.0.retain(|id, _| {
        publisher(id)
            .map_or_else(|| WorkspaceDir::named(home, id).record().is_some(), |dir| publisher::marker(&dir).exists())
    });
    for (id, own) in table.0.clone() {
        let is_coming = match publisher(&id) {
            Some(dir) => sockets::connect(&publisher::socket(home, &dir)).is_ok(),
            None => WorkspaceDir::named(home, &id).has_broker(&own.build),
        };
        table.leave(&id, if is_coming { SystemTime::now() } else { SystemTime::UNIX_EPOCH });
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
        // A home that has been removed is not made again.
        if *self.saved.borrow() != *self.table.borrow() && self.home.sockets().exists() {
            self.saved.replace(self.table.borrow().clone());
            files::write_cache(&table_file(&self.home), &*self.table.borrow()).or_log("save the ports");
        }
        futures_util::future::join_all(closing).await;
    }

    async fn tick_while_needed(self: &Rc<Self>) {
        let socket = FileId::of(&self.home.router_socket());
        loop {
            tokio::time::sleep(RETRY_INTERVAL).await;
            // Nobody could reach this router to close a port.
            if FileId::of(&self.home.router_socket()) != socket {
                return;
            }
            self.calls.borrow_mut().retain(|_, (_, since)| since.elapsed() < CALL_TIMEOUT);
            self.table.borrow_mut().expire(SystemTime::now());
            self.follow_table().await;
            if self.members.borrow().is_empty() {
                return;
            }
        }
    }
}
