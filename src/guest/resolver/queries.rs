//! Passes each query to Docker's DNS server, and checks who asked before it passes the answer back.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket, UnixStream};
use tokio::time::timeout;

use super::{DOCKERS_ADDRESS, PORT, answer};
use crate::common::model::file_id::FileId;
use crate::common::model::logs::OrLog;
use crate::common::proto::Finding;
use crate::common::proto::link::{self, caller};
use crate::common::sys::udp;
use crate::guest::monitor::{self, Call};
use crate::guest::notices;

const MAX_QUERY: usize = 4096;
/// It is longer than a client waits.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Queries {
    /// The workspace's id.
    pub workspace: String,
    pub root: PathBuf,
}

impl Queries {
    pub async fn serve_udp(self: Rc<Self>, socket: UdpSocket) -> io::Result<()> {
        let socket = Rc::new(socket);
        loop {
            let mut query = Vec::with_capacity(MAX_QUERY);
            let (_, client) = socket.recv_buf_from(&mut query).await?;
            let answering = Rc::clone(&self).answer_datagram(Rc::clone(&socket), query, client);
            link::spawn(link::logged("look up a name", answering));
        }
    }

    pub async fn serve_tcp(self: Rc<Self>, listener: TcpListener) {
        loop {
            let answering = Rc::clone(&self).answer_connection(link::accept(&listener).await);
            link::spawn(link::logged("look up a name over TCP", answering));
        }
    }

    async fn answer_datagram(
        self: Rc<Self>,
        socket: Rc<UdpSocket>,
        query: Vec<u8>,
        client: SocketAddr,
    ) -> io::Result<()> {
        let server = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        server.connect((DOCKERS_ADDRESS, PORT)).await?;
        server.send(&query).await?;
        let mut answer = Vec::with_capacity(u16::MAX.into());
        timeout(ANSWER_TIMEOUT, server.recv_buf(&mut answer)).await??;
        let caller = async {
            let (inode, uid) = udp::socket_on(client.port())?;
            caller::holder(inode, uid).await
        };
        socket.send_to(&self.check(answer, caller).await, client).await.map(drop)
    }

    /// On a connection, each message comes after its length.
    async fn answer_connection(self: Rc<Self>, mut client: TcpStream) -> io::Result<()> {
        let (theirs, ours) = (client.peer_addr()?, client.local_addr()?);
        let mut server = TcpStream::connect((DOCKERS_ADDRESS, PORT)).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((mut queries, mut to_client), (mut answers, mut to_server)) = (client.split(), server.split());
        let asking = async {
            tokio::io::copy(&mut queries, &mut to_server).await?;
            to_server.shutdown().await
        };
        let answering = async {
            while let Ok(length) = answers.read_u16().await {
                let mut answer = vec![0; length.into()];
                answers.read_exact(&mut answer).await?;
                let answer = self.check(answer, caller::process(theirs, ours)).await;
                to_client.write_all(&[&(answer.len() as u16).to_be_bytes(), &answer[..]].concat()).await?;
            }
            to_client.shutdown().await
        };
        tokio::try_join!(asking, answering).map(drop)
    }

    /// The answer that the caller gets. A caller in another checkout gets no service unless the host says that it may.
    async fn check(&self, answer: Vec<u8>, caller: impl Future<Output = Option<i32>>) -> Vec<u8> {
        let networks = answer::own_networks().or_log("list the container's networks").unwrap_or_default();
        if let Some((name, refusal)) = answer::refusal_if_a_service(&answer, &networks)
            && let Some(pid) = caller.await
            && self.is_in_another_checkout(pid)
            && self.is_refused(pid, name).await
        {
            return refusal;
        }
        answer
    }

    fn is_in_another_checkout(&self, pid: i32) -> bool {
        // A dev container has its checkout under two paths.
        let checkout = |directory: &Path| FileId::of(caller::checkout_around(directory)?);
        let theirs = caller::find_in_directories(pid, |directory| checkout(&directory)).flatten();
        theirs.is_some() && theirs != checkout(&self.root)
    }

    /// The mux tells the user of a sibling. If no verdict comes, the user must learn of the refusal from here.
    async fn is_refused(&self, pid: i32, name: String) -> bool {
        let verdict = self.is_in_sibling(pid, name.clone()).await.or_log("ask whose a directory is");
        verdict.unwrap_or_else(|| {
            notices::send(&Finding::ServiceUndecided(name), pid);
            true
        })
    }

    /// Only the host can tell a sibling from a submodule or another project, so this asks it through the mux.
    async fn is_in_sibling(&self, pid: i32, name: String) -> io::Result<bool> {
        let mut mux = UnixStream::from_std(monitor::ask(&self.workspace, &Call::Lookup { pid, name })?)?;
        timeout(link::HEAD_TIMEOUT, link::receive(&mut mux)).await?
    }
}
