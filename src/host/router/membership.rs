//! A member's side: keeps it known to the router, and starts one where there is none.

use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::common::model::invocation::Invocation;
use crate::common::model::logs::{self, OrLog};
use crate::common::proto::link;
use crate::common::sys::sockets;
use crate::host::run::daemon;
use crate::host::run::router::{self, ANSWER_TIMEOUT, LEAVING, MAX_LINE, Member, Request, SCANNED};
use crate::host::state::{Home, programs};

const JOIN_TIMEOUT: Duration = Duration::from_secs(10);

/// A process that has ports of a workspace's.
pub trait Source: 'static {
    fn home(&self) -> &Home;
    fn member(&self) -> Member;
    /// Returns once the router knows the ports as they are now.
    async fn scan(&self) -> io::Result<()>;
}

pub struct Membership {
    leave: CancellationToken,
    task: JoinHandle<()>,
}

impl Membership {
    pub async fn start(source: &Rc<impl Source>) -> io::Result<Self> {
        let (connection, leave) = (join(&**source, true).await?, CancellationToken::new());
        Ok(Self { task: link::spawn(stay(Rc::clone(source), connection, leave.clone())), leave })
    }

    /// Returns once the router has closed the ports.
    pub async fn end(self) {
        self.leave.cancel();
        let _ = tokio::time::timeout(Duration::from_secs(1), self.task).await;
    }
}

async fn stay(source: Rc<impl Source>, mut connection: BufReader<UnixStream>, leave: CancellationToken) {
    let serve = async {
        loop {
            while connection.read_u8().await.is_ok() {
                source.scan().await.or_log("scan the ports");
                let _ = connection.write_u8(SCANNED).await;
            }
            match join(&*source, false).await {
                Ok(again) => {
                    connection = again;
                    source.scan().await.or_log("scan the ports");
                }
                Err(error) => {
                    log::warn!("cannot join the router: {error}");
                    tokio::time::sleep(JOIN_TIMEOUT).await;
                }
            }
        }
    };
    leave.run_until_cancelled(serve).await;
    let _ = connection.write_u8(LEAVING).await;
    let _ = connection.read_to_end(&mut Vec::new()).await;
}

async fn join(source: &impl Source, is_new: bool) -> io::Result<BufReader<UnixStream>> {
    let (request, deadline) = (Request::Join { member: source.member(), is_new }, Instant::now() + JOIN_TIMEOUT);
    let mut next_start = Instant::now();
    loop {
        match open::<()>(source.home(), &request).await {
            Ok(((), connection)) => return Ok(connection),
            Err(error) if Instant::now() > deadline => {
                return Err(io::Error::new(error.kind(), format!("the router does not answer: {error}")));
            }
            Err(_) if Instant::now() >= next_start => {
                // The installed one, so that an outdated broker does not bring an outdated router back.
                let binary = Some(source.home().binary())
                    .filter(|installed| installed.exists())
                    .unwrap_or_else(programs::own_binary);
                daemon::command(&binary, source.home(), &[router::ROLE]).status()?;
                next_start = Instant::now() + Duration::from_millis(300);
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(3)).await,
        }
    }
}

/// As `Member::environment`.
pub fn engine_variables(invocation: &Invocation) -> Vec<(String, String)> {
    let is_needed = |name: &str| {
        name.starts_with("DOCKER_")
            || ["KUBECONFIG", "PATH", "HOME", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", logs::VARIABLE].contains(&name)
    };
    let variables = invocation.environment.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
    variables.filter(|(name, _)| is_needed(name)).map(|(name, value)| (name.into(), value.into())).collect()
}

pub async fn ask<T: DeserializeOwned>(home: &Home, request: &Request) -> io::Result<T> {
    Ok(open(home, request).await?.0)
}

async fn open<T: DeserializeOwned>(home: &Home, request: &Request) -> io::Result<(T, BufReader<UnixStream>)> {
    let socket = sockets::connect(&home.router_socket())?;
    socket.set_nonblocking(true)?;
    let (mut connection, mut answer) = (BufReader::new(UnixStream::from_std(socket)?), String::new());
    connection.write_all(&router::line(request)?).await?;
    tokio::time::timeout(ANSWER_TIMEOUT, (&mut connection).take(MAX_LINE).read_line(&mut answer)).await??;
    Ok((serde_json::from_str(&answer)?, connection))
}
