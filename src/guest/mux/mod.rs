//! The mux, which is the container's end of the link. It joins each channel to a session or a port, and never forks.

mod callers;
pub mod gateway;
mod listeners;
mod offers;
mod outbound;
mod ports;
mod redirects;
mod servers;
pub mod stack_socket;

use std::io::{self, Cursor};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::net::unix::pipe;

use self::offers::Offers;
use self::ports::Ports;
use crate::common::model::logs::{self, OrLog};
use crate::common::proto::link::{self, Answer, Channel, Link, Mode, Server, Socket, ToGuest};
use crate::common::proto::{Framed, Greeting, SessionRequest};
use crate::common::sys::cgroup::Cgroup;
use crate::common::sys::{descriptors, netfilter};

/// On loopback, a connection takes time only if the server's backlog is full.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(120);
/// The sync holds a deletion for longer than this, so it knows of a server by the time it judges that server's deletions.
const SERVERS_INTERVAL: Duration = Duration::from_millis(300);
const PIPE_SIZE: usize = 512 << 10;

/// Serves a broker that has connected to the supervisor's socket and has been greeted.
pub fn on_socket(framed: Framed, sessions: SocketAddr) -> io::Result<()> {
    let (socket, unread) = framed.into_parts();
    link::block_on(async {
        let (reader, writer) = tokio::net::UnixStream::from_std(socket.into())?.into_split();
        serve(tokio::io::join(Cursor::new(unread).chain(reader), writer), sessions).await
    })?
}

/// Serves a broker at the other end of an exec's stdin and stdout.
pub fn on_pipes(input: OwnedFd, output: OwnedFd, sessions: SocketAddr) -> io::Result<()> {
    link::block_on(async {
        let mut connection = join_pipes(input, output)?;
        link::send(&mut connection, &Greeting::CURRENT).await?;
        if link::receive::<SessionRequest>(&mut connection).await? != SessionRequest::Link {
            return Err(io::Error::other("the first message is not a request for a link"));
        }
        serve(connection, sessions).await
    })?
}

fn join_pipes(input: OwnedFd, output: OwnedFd) -> io::Result<impl AsyncRead + AsyncWrite + Unpin> {
    for pipe in [&input, &output] {
        rustix::io::ioctl_fionbio(pipe, true)?;
        descriptors::set_pipe_size(pipe.as_fd(), PIPE_SIZE);
    }
    Ok(tokio::io::join(pipe::Receiver::from_owned_fd_unchecked(input)?, pipe::Sender::from_owned_fd_unchecked(output)?))
}

async fn serve(connection: impl AsyncRead + AsyncWrite + Unpin + 'static, sessions: SocketAddr) -> io::Result<()> {
    let (link, mut incoming) = Link::start(connection, Mode::Server);
    let (offers, ports) = (Rc::new(Offers::new(link.clone())), Rc::new(Ports::new(link)));
    while let Some(channel) = incoming.recv().await {
        let serving = serve_channel(channel, sessions.clone(), Rc::clone(&ports), Rc::clone(&offers));
        link::spawn(link::logged("serve a channel", serving));
    }
    Ok(())
}

async fn serve_channel(channel: Channel, sessions: SocketAddr, ports: Rc<Ports>, offers: Rc<Offers>) -> io::Result<()> {
    let open = channel.request().await?;
    channel.answer(&Answer::Accepted).await?;
    let socket = match open {
        ToGuest::Command => Socket::unix(UnixStream::connect_addr(&sessions)?)?,
        ToGuest::Sync => {
            let (ours, theirs) = UnixStream::pair()?;
            descriptors::widen_socket(theirs.as_fd());
            std::thread::Builder::new().name("sync".into()).spawn(move || super::sync::serve(theirs))?;
            Socket::unix(ours)?
        }
        ToGuest::Tcp(server) => Socket::tcp(tokio::time::timeout(CONNECT_TIMEOUT, connect(&server)).await??)?,
        ToGuest::Watch(watch) => return link::send(&mut &channel, &ports.watch(watch).await?).await,
        ToGuest::Kill(port) => {
            let killed = servers::kill(port).await?;
            ports.report(false).await.or_log("report the ports");
            return link::send(&mut &channel, &killed).await;
        }
        ToGuest::Offer(offer) => return link::send(&mut &channel, &offers.lay_out(offer)?).await,
        ToGuest::ServersRun(states) => return report_servers(&channel, &states).await,
        ToGuest::Memory => return link::send(&mut &channel, &Cgroup::own().memory_use().map(|it| it.bytes)).await,
        ToGuest::LogLevel(level) => {
            logs::set_daemon_level(Some(level.as_ref()));
            return Ok(());
        }
    };
    link::join(channel, socket).await;
    Ok(())
}

/// If the server has gone, the connection must not lead back to the host.
async fn connect(server: &Server) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for &ip in &server.addresses {
        let attempt = async {
            let socket = link::socket_for((ip, server.port).into())?;
            netfilter::exempt(&socket, ip.is_ipv6())?;
            socket.connect((ip, server.port).into()).await
        };
        outcome = attempt.await;
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

async fn report_servers(mut channel: &Channel, states: &Path) -> io::Result<()> {
    let mut any_runs = false;
    loop {
        if any_runs != super::servers::any_runs(states) {
            any_runs = !any_runs;
            link::send(&mut channel, &any_runs).await?;
        }
        tokio::time::sleep(SERVERS_INTERVAL).await;
    }
}
