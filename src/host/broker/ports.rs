//! A workspace's ports on the host's 127.0.0.1.
//!
//! The engine's own port publishing cannot reach a server that is bound to localhost inside, and
//! cannot be added to a container that already runs.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::rc::Rc;

use tokio::task::JoinHandle;

use super::{ACCEPT_PAUSE, Broker};
use crate::common::proto::link::{self, Open, Socket};
use crate::host::state::workspace_dir::Forwarding;
use crate::host::target::bundle::build_id;

/// By the number inside.
#[derive(Default)]
pub struct Ports(BTreeMap<u16, Port>);

struct Port {
    on_host: u16,
    accepting: JoinHandle<()>,
}

impl Ports {
    /// The connections that are open stay so.
    pub fn close(&mut self) {
        self.0.clear();
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

impl Broker {
    pub fn reload_ports(self: &Rc<Self>) -> io::Result<()> {
        let wanted = self
            .dir
            .record()
            .filter(|record| record.id == self.container)
            .map(|record| record.ports)
            .unwrap_or_default();
        // The forwarder of release 0.1 keeps its ports, and so its connections, until they change.
        if self.dir.forwarding().is_some_and(|now| now.broker.is_none() && now.serves(&self.container, &wanted)) {
            return Ok(());
        }
        self.dir.stop_forwarder();
        let last = self.dir.last_forwarding().map(|last| last.ports).unwrap_or_default();
        let Ports(open) = &mut *self.ports.borrow_mut();
        open.retain(|port, _| wanted.contains(port));
        let new: Vec<u16> = wanted.iter().copied().filter(|port| !open.contains_key(port)).collect();
        for (port, listener) in listen(&new, &last)? {
            listener.set_nonblocking(true)?;
            let on_host = listener.local_addr()?.port();
            let accepting =
                tokio::task::spawn_local(accept(Rc::clone(self), tokio::net::TcpListener::from_std(listener)?, port));
            open.insert(port, Port { on_host, accepting });
        }
        let ports = wanted.iter().filter_map(|port| Some((*port, open.get(port)?.on_host))).collect();
        let forwarding = Forwarding { container: self.container.clone(), ports, broker: Some(build_id()) };
        self.dir.save_forwarding(&forwarding).map_err(io::Error::other)
    }
}

/// Each port gets the number that it had last time, else its own, else any.
fn listen(ports: &[u16], last: &[(u16, u16)]) -> io::Result<Vec<(u16, TcpListener)>> {
    let former =
        |port: u16| last.iter().find(|(inside, _)| *inside == port).and_then(|&(_, outside)| bind_if_free(outside));
    let own: Vec<Option<TcpListener>> = ports.iter().map(|&port| former(port).or_else(|| bind_if_free(port))).collect();
    let any = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    ports.iter().zip(own).map(|(&port, own)| Ok((port, own.map_or_else(any, Ok)?))).collect()
}

fn bind_if_free(port: u16) -> Option<TcpListener> {
    let is_taken = |bound: io::Result<TcpListener>| bound.is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
    // A browser tries ::1 first. And macOS would let us shadow a server that listens everywhere.
    let is_in_use = is_taken(TcpListener::bind((Ipv6Addr::LOCALHOST, port)))
        || cfg!(target_os = "macos") && is_taken(TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)));
    (!is_in_use).then(|| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok())?
}

async fn accept(broker: Rc<Broker>, listener: tokio::net::TcpListener, port: u16) {
    loop {
        let Ok((connection, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let link = broker.link.clone();
        broker.tasks.spawn_local(async move {
            let _ = connection.set_nodelay(true);
            link::join(link.open(&Open::Tcp(port)).await?, Socket::new(connection.into_std()?)?).await;
            io::Result::Ok(())
        });
    }
}
