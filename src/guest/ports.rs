//! Joins connections from the host to the container's own localhost.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use crate::common::proto::{Message, Relay};

/// On loopback only a server with a full backlog takes any time, and it holds up the others.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub fn forward(mut relay: Relay) -> io::Result<()> {
    while !relay.link.is_closed() {
        while let Some(message) = relay.message()? {
            if let Message::Open { channel, port } = message {
                relay.answer(channel, connect(port));
            }
        }
        relay.wait(&[], None)?;
    }
    Ok(())
}

fn connect(port: u16) -> io::Result<TcpStream> {
    let to = |address: SocketAddr| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT);
    let stream = to((Ipv4Addr::LOCALHOST, port).into()).or_else(|_| to((Ipv6Addr::LOCALHOST, port).into()))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}
