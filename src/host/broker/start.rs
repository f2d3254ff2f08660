//! From the role's arguments to a broker that serves.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::spawn_blocking;

use super::{Broker, Ending};
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::{self, OrLog};
use crate::common::model::report::Result;
use crate::common::proto::link::{self, Incoming, Link, Mode, ToGuest};
use crate::common::proto::{Greeting, SessionRequest};
use crate::host::daemon::broker::{AnyBroker, BrokerRequest, ROLE};
use crate::host::daemon::life::{self, Tenure};
use crate::host::daemon::standby::Standby;
use crate::host::daemon::{self, Daemon};
use crate::host::run::broker;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, StateError, files};
use crate::host::target::{self, Connection, TargetError};

#[derive(Debug, thiserror::Error)]
pub(super) enum LinkError {
    #[error("the workspace has no container")]
    NoRecord,
    #[error("{0}")]
    NoHello(String),
    /// It has the limit on processes, if that is the cause.
    #[error("{}", TargetError::no_session(*.0))]
    NoSession(Option<u64>),
    #[error("it is of another version than this dual; install dual again, with the supervisor of the same release")]
    OtherVersion,
    #[error("the broker cannot listen: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error(transparent)]
    State(#[from] StateError),
}

/// Returns at once, and leaves a child to be the broker.
pub fn main(invocation: &Invocation) -> Result<()> {
    let home = Home::locate(invocation)?;
    let id = invocation.argv.get(2).and_then(|id| id.to_str()).ok_or_else(|| daemon::misused(ROLE))?;
    let dir = WorkspaceDir::named(&home, id);
    let daemon = broker::client(&home, &dir).daemon;
    daemon.run(|tenure| run(&daemon, tenure, dir, invocation))
}

fn run(
    daemon: &Daemon,
    tenure: Tenure,
    dir: WorkspaceDir,
    invocation: &Invocation,
) -> std::result::Result<(), LinkError> {
    let record = dir.record().ok_or(LinkError::NoRecord)?;
    let connection = target::site_of(&record.spec).connect(&record, &dir, invocation)?;
    let ending = link::block_on(async {
        let (link, incoming) = greet(connection, daemon.timeouts.hello).await?;
        log::info!("linked to the container {:.12}", record.id);
        if let Some(level) = invocation.text_variable(logs::VARIABLE) {
            link.open(&ToGuest::LogLevel(level.into())).await?.accepted().await?;
        }
        for other in AnyBroker::all(&dir).filter(|other| other.0 != daemon.socket) {
            spawn_blocking(move || retire(&other)).await.map_err(io::Error::from)??;
        }
        let listener = tenure.listen()?;
        let broker = Broker::new(daemon.clone(), &listener, dir.clone(), invocation.clone(), record, link);
        broker.start_sync().await?;
        life::report_ready();
        Ok::<_, LinkError>(broker.serve(tenure, listener, incoming).await)
    })??;
    // Mostly the container has stopped. If only the link was lost, no command may come to start the next broker.
    if ending == Ending::CutOffFromServers && probe(daemon, &dir, invocation).is_ok() {
        Standby::start(daemon)?.take_over_at_exit();
    }
    Ok(())
}

/// Succeeds if the supervisor still answers.
fn probe(daemon: &Daemon, dir: &WorkspaceDir, invocation: &Invocation) -> std::result::Result<(), LinkError> {
    let record = dir.record().ok_or(LinkError::NoRecord)?;
    let connection = target::site_of(&record.spec).connect(&record, dir, invocation)?;
    link::block_on(async { await_greeting(connection, daemon.timeouts.hello).await.map(drop) })?
}

/// The socket is removed too, because a broker that was killed leaves it behind.
fn retire(other: &AnyBroker) -> std::result::Result<(), StateError> {
    other.tell(&BrokerRequest::Retire).or_log("retire the broker of another build");
    files::remove(&other.0)
}

/// Waits for the supervisor's greeting, and makes the connection a link.
pub(super) async fn greet(
    connection: Connection,
    timeout: Duration,
) -> std::result::Result<(Link, Incoming), LinkError> {
    let mut connection = await_greeting(connection, timeout).await?;
    link::send(&mut connection, &SessionRequest::Link).await?;
    Ok(Link::start(connection, Mode::Client))
}

async fn await_greeting(
    connection: Connection,
    timeout: Duration,
) -> std::result::Result<impl AsyncRead + AsyncWrite + Unpin, LinkError> {
    let startup_output = connection.startup_output();
    let mut connection = connection.into_async()?;
    let hello = tokio::time::timeout(timeout, link::receive(&mut connection)).await;
    match hello.unwrap_or_else(|late| Err(late.into())) {
        Ok(Greeting::CURRENT) => Ok(connection),
        Ok(Greeting::Hello { .. }) => Err(LinkError::OtherVersion),
        Ok(Greeting::NoSession { process_limit }) => Err(LinkError::NoSession(process_limit)),
        Err(error) => {
            let said = startup_output.text();
            Err(LinkError::NoHello(if said.is_empty() { error.to_string() } else { said }))
        }
    }
}
