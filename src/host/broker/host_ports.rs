//! Connections from the container to the host's localhost.

use std::io;
use std::net::SocketAddr;

use tokio::net::TcpStream;

use super::Broker;
use crate::common::model::localhost::HostPorts;
use crate::common::proto::link::{self, Channel, LOOPBACKS, Socket};
use crate::host::router::membership::PortSource;

impl Broker {
    /// Whether the container may connect to that address of the host's.
    pub fn may_reach(&self, address: SocketAddr) -> bool {
        let is_open =
            self.record.borrow().localhost.host_ports == HostPorts::Auto || self.ports.is_reserved(address.port());
        is_open && LOOPBACKS.contains(&address.ip())
    }

    /// Connects on the host, tells the container whether that worked, and joins the channel to the connection.
    pub async fn join_host(&self, channel: Channel, address: SocketAddr, can_refuse: bool) -> io::Result<()> {
        // The container's resolver may order 127.0.0.1 and ::1 differently from the host's, so both are tried.
        let other = LOOPBACKS[usize::from(address.is_ipv4())];
        let connected = match self.ports.on_host(address.port()) {
            Some(port) => {
                tokio::time::timeout(self.daemon.timeouts.connect, TcpStream::connect((LOOPBACKS[0], port))).await?
            }
            None => match self.connect(address, can_refuse).await {
                Err(_) => self.connect((other, address.port()).into(), can_refuse).await,
                connected => connected,
            },
        };
        link::send(&mut &channel, &connected.is_ok()).await?;
        link::join(channel, Socket::tcp(connected?)?).await;
        Ok(())
    }

    /// The router may hold the port, and must then know which workspace the connection comes from.
    async fn connect(&self, address: SocketAddr, can_refuse: bool) -> io::Result<TcpStream> {
        let socket = link::socket_for(address)?;
        socket.bind((address.ip(), 0).into())?;
        let (from, to) = (socket.local_addr()?.port(), address.port());
        // A socket that connects to its own port would answer itself.
        if from == to || !self.router().announce_call(&self.dir.id, (from, to), can_refuse).await? {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        tokio::time::timeout(self.daemon.timeouts.connect, socket.connect(address)).await?
    }
}
