//! Reports whether a compose service's servers are ready. It runs in a helper container that shares the service's network.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use crate::common::model::readiness::{Protocol, Readiness};
use crate::common::sys::poll::{self, Interest};
use crate::common::sys::tcp;

const INTERVAL: Duration = Duration::from_millis(50);
/// A server that is loading logs each connection that it turns away, so it is asked less often.
const LOADING_INTERVAL: Duration = Duration::from_millis(200);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Ends when its input does. `program` names the service's image and command.
pub fn run(program: &str) -> io::Result<()> {
    let (mut last, mut loaded): (Option<Readiness>, BTreeSet<u16>) = Default::default();
    loop {
        let mut now = Readiness::default();
        for address in tcp::listeners()?.iter().map(|found| found.address).filter(|it| !it.ip().is_loopback()) {
            let port = address.port();
            if let Some(protocol) = Protocol::guess(port, program)
                && !loaded.contains(&port)
            {
                // A server also listens on IPv6 where nothing can connect by that, and such an address shows nothing.
                let Ok(connection) = connect(address) else { continue };
                if is_loading(connection, protocol) {
                    now.is_loading = true;
                } else {
                    loaded.insert(port);
                }
            }
            now.listening.insert(port);
        }
        if last.as_ref() != Some(&now) {
            writeln!(io::stdout(), "{}", serde_json::json!(now))?;
        }
        let pause = if now.is_loading { LOADING_INTERVAL } else { INTERVAL };
        last = Some(now);
        if poll::wait(&[(io::stdin().as_fd(), Interest::Read)], Some(pause))?[0] {
            return Ok(());
        }
    }
}

fn connect(mut address: SocketAddr) -> io::Result<TcpStream> {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    TcpStream::connect_timeout(&address, ANSWER_TIMEOUT)
}

/// The protocol is a guess, so a server that does not answer in it counts as ready.
fn is_loading(mut connection: TcpStream, protocol: Protocol) -> bool {
    let mut answer = [0; 1024];
    let length = connection
        .set_read_timeout(Some(ANSWER_TIMEOUT))
        .and_then(|()| connection.write_all(protocol.greeting()))
        .and_then(|()| connection.read(&mut answer));
    length.is_ok_and(|length| protocol.means_loading(&answer[..length]))
}
