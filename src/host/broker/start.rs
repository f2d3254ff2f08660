//! From the role's arguments to a broker that serves.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::Broker;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::{self, OrLog};
use crate::common::model::report::{Context, Failure, Result};
use crate::common::proto::link::{self, Incoming, Link, Mode, Open};
use crate::common::proto::{Greeting, SessionRequest};
use crate::common::sys::descriptors::Inherited;
use crate::common::sys::sockets;
use crate::host::run::broker::{self, ROLE, Request};
use crate::host::run::daemon;
use crate::host::state::lock::{self, Lock};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, StateError, files};
use crate::host::target::bundle::build_id;
use crate::host::target::{self, Connection, TargetError};

const HELLO_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(super) enum StartError {
    #[error("the workspace has no container")]
    NoRecord,
    #[error("{0}")]
    NoHello(String),
    #[error("it is of another version than this dual; install dual again, with the supervisor of the same release")]
    OtherVersion,
    #[error("the broker cannot listen: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error(transparent)]
    State(#[from] StateError),
}

/// Returns at once, leaving a child to be the broker.
pub fn main(invocation: &Invocation) -> Result<()> {
    let misused = || Failure::new(format!("`{ROLE}` is for dual's own use")).hint("see `dual --help`");
    let home = Home::locate(invocation)?;
    let dir = WorkspaceDir::named(&home, invocation.argv.get(2).and_then(|id| id.to_str()).ok_or_else(misused)?);
    daemon::detach(dir.log("broker"), || run(home, dir, invocation)).context("start the broker")
}

fn run(home: Home, dir: WorkspaceDir, invocation: &Invocation) -> std::result::Result<(), StartError> {
    let (socket, lock) = (dir.broker_socket(&build_id()), Lock::on_file(&dir.broker_lock(&build_id()))?);
    // Of brokers that start at once, one goes on. A command that looks for one has the lock for a moment.
    if !lock.try_take_within(lock::Mode::Exclusive, Duration::from_millis(10), || {})? {
        return Ok(());
    }
    let record = dir.record().ok_or(StartError::NoRecord)?;
    let connection = target::connect(&record, &dir, invocation)?;
    link::block_on(async {
        let (link, incoming) = greet(connection).await?;
        log::info!("linked to the container {:.12}", record.id);
        if let Some(level) = invocation.text_variable(logs::VARIABLE) {
            link.open(&Open::LogLevel(level.into())).await?.accepted().await?;
        }
        for other in dir.broker_sockets().filter(|other| *other != socket) {
            broker::ask(&other, &Request::Retire).or_log("retire the broker of another build");
            files::remove(&other)?;
        }
        files::private_directory(&home.sockets())?;
        let callers = sockets::listen(&socket)?;
        callers.set_nonblocking(true)?;
        let callers = tokio::net::UnixListener::from_std(callers)?;
        let (ports, engine_listener, sync, refusals, tasks, retired, stopped) = Default::default();
        let calls = tokio::sync::Semaphore::new(super::calls::MAX_CALLS);
        let (invocation, record) = (invocation.clone(), RefCell::new(record));
        let broker = Rc::new(Broker {
            home,
            dir,
            invocation,
            record,
            link,
            ports,
            calls,
            engine_listener,
            sync,
            refusals,
            tasks,
            retired,
            stopped,
        });
        broker.start_sync().await?;
        Inherited::release([Inherited::STDERR]);
        broker
            .serve(callers, incoming, move || {
                files::remove(&socket).or_log("remove the socket");
                drop(lock);
            })
            .await;
        Ok(())
    })?
}

pub(super) async fn greet(connection: Connection) -> std::result::Result<(Link, Incoming), StartError> {
    let startup_output = connection.startup_output();
    let mut connection = connection.into_async()?;
    let hello = tokio::time::timeout(HELLO_TIMEOUT, link::receive(&mut connection)).await;
    match hello.unwrap_or_else(|late| Err(late.into())) {
        Ok(Greeting::CURRENT) => {}
        Ok(_) => return Err(StartError::OtherVersion),
        Err(error) => {
            let said = Some(startup_output.text()).filter(|said| !said.is_empty());
            return Err(StartError::NoHello(said.unwrap_or_else(|| error.to_string())));
        }
    }
    link::send(&mut connection, &SessionRequest::Link).await?;
    Ok(Link::start(connection, Mode::Client))
}
