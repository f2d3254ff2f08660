//! The gateway container's only process. It listens on a stack's bridges for a publisher that cannot, and carries each
//! connection to that publisher over a link on stdin and stdout.
//!
//! The publisher opens a channel with all the endpoints that it wants, and is told of the first that failed. This side
//! opens a channel with the port of each connection.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::AsFd;

use tokio::net::TcpStream;

use crate::common::proto::link::gateway::{Endpoint, INTERCEPTED, Listeners};
use crate::common::proto::link::{self, Answer, Link, Mode, Socket};
use crate::common::sys::descriptors::Inherited;
use crate::common::sys::intercept::{self, Rule};

/// Returns when the publisher has ended.
pub fn run() -> io::Result<()> {
    let (input, output) =
        (Inherited::STDIN.as_fd().try_clone_to_owned()?, Inherited::STDOUT.as_fd().try_clone_to_owned()?);
    let (mut listeners, mut interceptor) = (Listeners::default(), Interceptor::new()?);
    if interceptor.is_some() {
        listeners.prepare = Some(intercept::make_transparent);
    }
    link::block_on(async move {
        let (link, mut incoming) = Link::start(super::join_pipes(input, output)?, Mode::Server);
        let serve = move |port, caller| {
            link::spawn(link::logged("carry a connection", carry(link.clone(), port, caller)));
        };
        while let Some(channel) = incoming.recv().await {
            let mut wanted: Vec<Endpoint> = channel.request().await?;
            channel.answer(&Answer::Accepted).await?;
            if let Some(interceptor) = &interceptor {
                wanted.iter_mut().for_each(|(bridge, _)| bridge.address = interceptor.address);
            }
            let mut failed = listeners.follow(&wanted, serve.clone());
            if let Some(interceptor) = &mut interceptor {
                wanted.retain(|endpoint| failed.iter().all(|(other, _)| other != endpoint));
                failed.extend(interceptor.follow(&wanted));
            }
            let describe =
                |((bridge, port), error): &(Endpoint, io::Error)| format!("{}:{port}: {error}", bridge.device);
            link::send(&mut &channel, &failed.first().map(describe)).await?;
        }
        Ok(())
    })?
}

async fn carry(link: Link, port: u16, caller: TcpStream) -> io::Result<()> {
    let caller = Socket::tcp(caller)?;
    link::join(link.open(&port).await.inspect_err(|_| caller.abort())?, caller).await;
    Ok(())
}

/// For an engine in a virtual machine, where the stack's connections to the host would only pass through.
struct Interceptor {
    address: Ipv4Addr,
    rules: BTreeMap<Endpoint, Rule>,
    known_devices: BTreeSet<String>,
}

impl Interceptor {
    /// On such an engine, the container is made with the host's address in its /etc/hosts.
    fn new() -> io::Result<Option<Self>> {
        let hosts = std::fs::read_to_string("/etc/hosts")?;
        let mut lines = hosts.lines().filter(|line| line.split_whitespace().any(|word| word == INTERCEPTED));
        let address = lines.find_map(|line| line.split_whitespace().next()?.parse().ok());
        Ok(address.map(|address| Self { address, rules: BTreeMap::new(), known_devices: BTreeSet::new() }))
    }

    /// Returns the endpoints that got no rule.
    fn follow(&mut self, wanted: &[Endpoint]) -> Vec<(Endpoint, io::Error)> {
        self.rules.retain(|endpoint, _| wanted.contains(endpoint));
        let mut failed = Vec::new();
        for endpoint @ (bridge, port) in wanted {
            if self.known_devices.insert(bridge.device.clone()) {
                intercept::remove_rules(&bridge.device);
            }
            if !self.rules.contains_key(endpoint) {
                match Rule::add(&bridge.device, SocketAddrV4::new(self.address, *port)) {
                    Ok(rule) => drop(self.rules.insert(endpoint.clone(), rule)),
                    Err(error) => failed.push((endpoint.clone(), error)),
                }
            }
        }
        failed
    }
}
