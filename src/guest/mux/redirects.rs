//! Takes the connections that the redirector leads to the host. They arrive at a port that the kernel has picked, so the
//! port that the client asked for stays free for a server.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::listeners::listen;
use crate::common::proto::link::{self, Channel, Socket};

/// How long a connection may take to arrive. One whose client has given up never does.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a listener stays after its last connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Each address that clients ask for has a listener of its own, because one client's port may be in use for several.
#[derive(Default)]
pub struct Redirects(RefCell<BTreeMap<SocketAddr, Entrance>>);

struct Entrance {
    port: u16,
    /// The connections that have yet to arrive, by their client's address.
    expected: BTreeMap<SocketAddr, oneshot::Sender<TcpStream>>,
}

impl Redirects {
    /// Returns the port to which the connection is to be led. It is joined to the channel when it arrives there.
    pub fn expect(self: &Rc<Self>, from: SocketAddr, to: SocketAddr, channel: Channel) -> io::Result<u16> {
        let mut all = self.0.borrow_mut();
        let entrance = match all.remove(&to) {
            Some(entrance) => entrance,
            None => {
                let listener = listen(SocketAddr::new(to.ip(), 0))?;
                let port = listener.local_addr()?.port();
                link::spawn(Rc::clone(self).accept(listener, to));
                Entrance { port, expected: BTreeMap::new() }
            }
        };
        let (entrance, (sender, arrival)) = (all.entry(to).or_insert(entrance), oneshot::channel());
        entrance.expected.retain(|_, sender| !sender.is_closed());
        entrance.expected.insert(from, sender);
        link::spawn(link::logged("reach a port of the host", async move {
            if let Ok(Ok(caller)) = timeout(ARRIVAL_TIMEOUT, arrival).await {
                link::join(channel, Socket::tcp(caller)?).await;
            }
            io::Result::Ok(())
        }));
        Ok(entrance.port)
    }

    async fn accept(self: Rc<Self>, listener: TcpListener, to: SocketAddr) {
        loop {
            let accepted = timeout(IDLE_TIMEOUT, link::accept(&listener)).await;
            let mut all = self.0.borrow_mut();
            let Some(entrance) = all.get_mut(&to) else { return };
            match accepted {
                Ok(caller) => {
                    let unexpected = match caller.peer_addr().ok().and_then(|from| entrance.expected.remove(&from)) {
                        Some(sender) => sender.send(caller).err(),
                        None => Some(caller),
                    };
                    unexpected.into_iter().for_each(link::abort);
                }
                Err(_) if entrance.expected.values().all(oneshot::Sender::is_closed) => return drop(all.remove(&to)),
                Err(_) => {}
            }
        }
    }
}
