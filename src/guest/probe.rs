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
    // Each address counts by itself, because a server also listens on IPv6 where nothing can connect by that.
    let (mut last, mut loaded): (Option<Readiness>, BTreeSet<SocketAddr>) = Default::default();
    loop {
        let mut now = Readiness::default();
        for address in tcp::listeners()?.iter().map(|found| found.address).filter(|it| !it.ip().is_loopback()) {
            now.listening.insert(address.port());
            if let Some(protocol) = Protocol::guess(address.port(), program)
                && !loaded.contains(&address)
            {
                if is_loading(address, protocol) {
                    now.is_loading = true;
                } else {
                    loaded.insert(address);
                }
            }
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

/// The protocol is a guess, so a server that does not answer in it counts as ready.
fn is_loading(mut address: SocketAddr, protocol: Protocol) -> bool {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let ask = || {
        let (mut connection, mut answer) = (TcpStream::connect_timeout(&address, ANSWER_TIMEOUT)?, [0; 1024]);
        connection.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        connection.write_all(protocol.greeting())?;
        let length = connection.read(&mut answer)?;
        io::Result::Ok(protocol.means_loading(&answer[..length]))
    };
    ask().unwrap_or(false)
}
