//! The fixed ports that a container publishes on the host. Where the router can hold a port, each checkout gets its own.
//! Any other port stays with the engine, and so with the one checkout that starts first, as it does without dual.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use serde_json::Value;

use super::create::object;
use super::{Proxy, Refusal, Reviewed};
use crate::common::model::settings::{MAX_PORTS, Shared};
use crate::common::proto::link::{self, LOOPBACKS};
use crate::host::daemon::router::RouterClient;
use crate::host::docker::owner::{Found, Holder};
use crate::host::docker::ports::{self, Change, EXPOSED, Fixed, PORTS};
use crate::host::docker::take;
use crate::host::policy::api::field;
use crate::host::router;
use crate::host::state::claims::{self, Kind};
use crate::host::state::lock::{Lock, Mode};

/// A port is looked at this often before it counts as taken, because a container that has just stopped, or a router that
/// is ending, lets go a moment later.
const LOOKS: u32 = 10;
const LOOK_PAUSE: Duration = Duration::from_millis(100);

/// What decides what becomes of a fixed port.
#[derive(Debug, Clone, Copy)]
struct Circumstances {
    /// The router can hold the port, and so tell the checkouts' callers apart.
    is_routable: bool,
    is_main: bool,
    /// `shared` lists the port.
    is_shared: bool,
    /// The engine holds the port for a sibling's container.
    is_siblings: bool,
}

/// `None` refuses the container.
fn decide(
    fixed: Fixed,
    Circumstances { is_routable, is_main, is_shared, is_siblings }: Circumstances,
) -> Option<Change> {
    if is_siblings {
        is_shared.then_some(Change::Release)
    } else if is_routable || is_shared && !is_main {
        Some(Change::Release)
    } else if is_main {
        Some(Change::Keep)
    } else {
        fixed.is_on_loopback().then_some(Change::KeepOnLoopback)
    }
}

/// The containers for which the engine holds ports.
struct Holders(Vec<(Found, Option<Holder>)>);

impl Holders {
    fn of(&self, fixed: Fixed) -> impl Iterator<Item = &(Found, Option<Holder>)> {
        let overlaps = move |held: Fixed| {
            let has_address = held.is_everywhere() || fixed.is_everywhere() || held.address == fixed.address;
            has_address && held.is_tcp == fixed.is_tcp && fixed.numbers().contains(&held.port)
        };
        self.0.iter().filter(move |(found, _)| ports::held(&found.details).any(overlaps))
    }

    /// Another container of this workspace's, if its running containers leave none of the numbers free. The engine cannot
    /// tell, because it has their ports under other numbers.
    fn own_with(&self, fixed: Fixed, starting: &Found) -> Option<&Found> {
        let is_within = |theirs: &Fixed| fixed.port <= theirs.port && theirs.last <= fixed.last;
        let own = self.0.iter().filter(|(_, holder)| holder.as_ref().is_some_and(Holder::is_me));
        let mut users = own.filter(|(found, _)| found.id != starting.id).flat_map(|(found, _)| {
            let is_open = |theirs: &Fixed| ports::open(&found.details).any(|open| open.inside == theirs.inside);
            ports::released(&found.labels).into_iter().filter(is_within).filter(is_open).map(move |_| found)
        });
        users.nth(usize::from(fixed.last - fixed.port))
    }
}

impl Proxy {
    /// Changes a request for a container, so that the engine picks the numbers of the ports that the router is to hold.
    pub(super) async fn release_ports(&self, body: &mut Value) -> Reviewed<()> {
        let asked = ports::asked(body);
        if asked.is_empty() {
            return Ok(());
        }
        let (holders, shared, is_main) = (self.holders(&asked).await?, self.owner.shared(), self.owner.is_main());
        let are_few = asked.iter().filter(|fixed| fixed.is_local()).count() <= MAX_PORTS;
        let mut changes: Vec<(Fixed, Change)> = Vec::new();
        for &fixed in &asked {
            let is_routable =
                are_few && fixed.is_local() && bind(fixed.port).is_none_or(|it| it == ErrorKind::AddrInUse);
            let (is_shared, sibling) = (is_listed(&shared, fixed), self.sibling_with(&holders, fixed));
            match decide(fixed, Circumstances { is_routable, is_main, is_shared, is_siblings: sibling.is_some() }) {
                Some(change) => changes.push((fixed, change)),
                None => {
                    return Err(sibling.map_or_else(|| on_one_address(fixed), |held| taken(fixed, Some(held), are_few)));
                }
            }
        }
        let mut in_order = changes.iter();
        ports::change(body, |_| in_order.next().map_or(Change::Keep, |(_, change)| *change));

        let mut released: Vec<Fixed> = Vec::new();
        for (fixed, _) in changes.into_iter().filter(|(fixed, change)| *change == Change::Release && fixed.is_local()) {
            // The engine, too, passes over the numbers of a range that are taken.
            let is_range = fixed.port != fixed.last;
            let free = if is_range { self.first_free(fixed, &holders).await } else { None };
            released.push(Fixed { port: free.unwrap_or(fixed.port), ..fixed });
        }
        if !released.is_empty() {
            let exposed = if is_main { self.exposed(body, &released).await? } else { Vec::new() };
            object(body, "Labels")[EXPOSED] =
                exposed.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(",").into();
            object(body, "Labels")[PORTS] = ports::label(&released).into();
        }
        Ok(())
    }

    /// Fails if the container's callers on the host would reach another server, as the engine fails without dual.
    /// The caller keeps the lock until the container's ports answer, so that of two containers which start at the same
    /// moment, the second sees the first.
    pub(super) async fn check_ports(&self, container: &Found) -> Reviewed<Option<Lock>> {
        let (kept, mut released) = (ports::asked(&container.details), ports::released(&container.labels));
        if !released.is_empty() {
            let shared = self.owner.shared();
            released.retain(|fixed| !is_listed(&shared, *fixed));
        }
        let all = [&kept[..], &released[..]].concat();
        if all.is_empty() || !self.owner.owns(Kind::Container, &container.labels, &self.owner.claims()?) {
            return Ok(None);
        }
        // The router keeps different workspaces' released ports apart, so such containers may start in parallel.
        let is_alone = kept.is_empty() && !self.has_rival(container, &released).await?;
        let mode = if is_alone { Mode::Shared } else { Mode::Exclusive };
        let lock = take(claims::ports_lock(&self.owner.home)?, mode).await?;
        let holders = self.holders(&all).await?;
        for &fixed in &all {
            if let Some(held) = self.sibling_with(&holders, fixed) {
                return Err(taken(fixed, Some(held), kept.len() <= MAX_PORTS));
            }
        }
        for fixed in released {
            if let Some(other) = holders.own_with(fixed, container) {
                return Err(taken(fixed, Some(&(other.clone(), None)), true));
            }
            let mut looks = 1..LOOKS;
            while self.first_free(fixed, &holders).await.is_none() {
                let held = holders.of(fixed).next();
                if held.is_some() || looks.next().is_none() {
                    return Err(taken(fixed, held, true));
                }
                tokio::time::sleep(LOOK_PAUSE).await;
            }
        }
        Ok(Some(lock))
    }

    /// Whether another container of this workspace's, in any state, has released one of the same numbers.
    async fn has_rival(&self, container: &Found, released: &[Fixed]) -> Reviewed<bool> {
        let overlaps = |theirs: Fixed| released.iter().any(|own| own.port <= theirs.last && theirs.port <= own.last);
        let is_rival =
            |other: &Found| other.id != container.id && ports::released(&other.labels).into_iter().any(overlaps);
        Ok(self.owner.containers(false).await?.iter().any(is_rival))
    }

    /// The running containers for which the engine holds any of those numbers, and this workspace's containers that have
    /// released any of them.
    async fn holders(&self, wanted: &[Fixed]) -> Reviewed<Holders> {
        let (listed, claims) = (self.owner.api.list("/containers/json").await?, self.owner.claims()?);
        let is_wanted = |theirs: Fixed| wanted.iter().any(|fixed| fixed.numbers().contains(&theirs.port));
        let mut holders = Vec::new();
        for found in listed.into_iter().map(Found::new) {
            let has_port = ports::held(&found.details).any(is_wanted)
                || ports::released(&found.labels).into_iter().any(is_wanted)
                    && self.owner.owns(Kind::Container, &found.labels, &claims);
            if has_port && self.owner.if_running(&found).await?.is_some() {
                let holder = self.owner.holder(Kind::Container, &found.labels, &claims);
                holders.push((found, holder));
            }
        }
        Ok(Holders(holders))
    }

    fn sibling_with<'a>(&self, holders: &'a Holders, fixed: Fixed) -> Option<&'a (Found, Option<Holder>)> {
        holders.of(fixed).find(|(_, holder)| holder.as_ref().is_some_and(|holder| self.owner.has_sibling(holder)))
    }

    /// The first of the numbers that the router has, or can have.
    async fn first_free(&self, fixed: Fixed, holders: &Holders) -> Option<u16> {
        let router = RouterClient::new(&self.owner.home);
        for port in fixed.numbers() {
            let on_loopback = Fixed { port, last: port, address: Some(LOOPBACKS[0]), ..fixed };
            if holders.of(on_loopback).next().is_none()
                && (bind(port) != Some(ErrorKind::AddrInUse) || router.holds(port).await.unwrap_or(false))
            {
                return Some(port);
            }
        }
        None
    }

    /// Where the engine would have opened those ports beyond loopback.
    async fn exposed(&self, body: &Value, released: &[Fixed]) -> Reviewed<Vec<SocketAddr>> {
        let mut by_default: Vec<IpAddr> = vec![Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        if released.iter().any(|fixed| fixed.address.is_none()) {
            // A network, or the engine for its default network, can be set to publish on one address.
            let mode = field(field(body, "HostConfig"), "NetworkMode").as_str().unwrap_or_default();
            let network =
                self.owner.inspect(Kind::Network, if ["", "default"].contains(&mode) { "bridge" } else { mode });
            let options = network.await?.map(|found| found.details["Options"].clone()).unwrap_or_default();
            let set = options["com.docker.network.bridge.host_binding_ipv4"].as_str().and_then(|ip| ip.parse().ok());
            if let Some(ip) = set.filter(|ip: &IpAddr| !ip.is_unspecified()) {
                by_default = vec![ip];
            }
        }
        let addresses = |fixed: &Fixed| {
            let (ips, port) = (fixed.address.map_or_else(|| by_default.clone(), |ip| vec![ip]), fixed.port);
            ips.into_iter().filter(|ip| !ip.is_loopback()).map(move |ip| SocketAddr::new(ip, port))
        };
        Ok(released.iter().flat_map(addresses).collect())
    }
}

/// Why a router could not take the port on loopback.
fn bind(port: u16) -> Option<ErrorKind> {
    let address = (LOOPBACKS[0], port).into();
    let bound = link::socket_for(address).and_then(|socket| socket.set_reuseaddr(true).and(socket.bind(address)));
    match bound {
        Ok(()) if router::is_in_use(port) => Some(ErrorKind::AddrInUse),
        bound => bound.err().map(|error| error.kind()),
    }
}

/// An entry of `shared` is a number, or a range such as `9000-9010`.
fn is_listed(shared: &Shared, fixed: Fixed) -> bool {
    let covers = |entry: &String| {
        let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
        first.parse().is_ok_and(|first: u16| first <= fixed.port)
            && last.parse().is_ok_and(|last: u16| fixed.last <= last)
    };
    shared.names.iter().any(covers)
}

fn to_share(fixed: Fixed) -> String {
    format!(
        "or, to run with another number on the host, which `docker port` shows, add `shared = [\"{fixed}\"]` to \
         .dual.toml, run `dual trust`, and make the container again"
    )
}

fn on_one_address(fixed: Fixed) -> Refusal {
    let message = format!(
        "port {fixed} is published on one address other than localhost, where this worktree's clients would reach the \
         main checkout's container"
    );
    Refusal::new(409, message, format!("publish it on 127.0.0.1 or on every address; {}", to_share(fixed)))
}

/// `are_few` says that the container has no more ports than the router takes.
fn taken(fixed: Fixed, held: Option<&(Found, Option<Holder>)>, are_few: bool) -> Refusal {
    let (by, free_it) = match held {
        Some((found, Some(holder))) => {
            let is_routable = are_few && fixed.is_local() && bind(fixed.port) != Some(ErrorKind::PermissionDenied);
            let (why, free_it) = match (is_routable, fixed.is_tcp, are_few) {
                (true, ..) => (
                    "which was made without dual".into(),
                    "replace that container, as `dual allow docker compose up -d --force-recreate` there does",
                ),
                (false, false, _) => ("and dual can keep only TCP ports apart".into(), "stop that container"),
                (false, true, false) => {
                    (format!("and dual can keep only {MAX_PORTS} ports of a container apart"), "stop that container")
                }
                (false, true, true) if fixed.is_local() => (
                    "and dual cannot keep a port apart that only root may open".into(),
                    "stop that container, or publish a port above 1023",
                ),
                (false, true, true) => ("and dual can keep only localhost's ports apart".into(), "stop that container"),
            };
            (format!("the container {} of {holder}, {why}", found.name), free_it.into())
        }
        Some((found, None)) => (format!("the container {}", found.name), "stop that container".into()),
        None => ("a program on the host".into(), format!("stop that program, which `lsof -i :{}` names", fixed.port)),
    };
    let message =
        format!("port {fixed} is already allocated to {by}, so this workspace's clients would reach that one");
    Refusal::new(409, message, format!("{free_it}; {}", to_share(fixed)))
}

#[cfg(test)]
mod tests {
    use super::Change::*;
    use super::*;

    #[test]
    fn a_port_is_taken_by_a_server_on_loopback_or_on_every_address() {
        for ip in [Ipv4Addr::LOCALHOST, Ipv4Addr::UNSPECIFIED] {
            let server = std::net::TcpListener::bind((ip, 0)).unwrap();
            assert_eq!(bind(server.local_addr().unwrap().port()), Some(ErrorKind::AddrInUse), "{ip}");
        }
    }

    #[test]
    fn a_port_that_cannot_be_kept_apart_goes_to_one_checkout() {
        // In a linked worktree, then in the main checkout.
        for (facts, address, expected) in [
            ("routable", "0.0.0.0", [Some(Release), Some(Release)]),
            ("routable siblings", "0.0.0.0", [None, None]),
            ("routable siblings shared", "0.0.0.0", [Some(Release), Some(Release)]),
            ("", "0.0.0.0", [Some(KeepOnLoopback), Some(Keep)]),
            ("", "10.0.0.1", [None, Some(Keep)]),
            ("siblings", "127.0.0.1", [None, None]),
            ("shared", "10.0.0.1", [Some(Release), Some(Keep)]),
            ("siblings shared", "0.0.0.0", [Some(Release), Some(Release)]),
        ] {
            let fixed = Fixed { port: 80, last: 80, inside: 80, is_tcp: true, address: address.parse().ok() };
            let [is_routable, is_shared, is_siblings] = ["routable", "shared", "siblings"].map(|it| facts.contains(it));
            let decided = [false, true]
                .map(|is_main| decide(fixed, Circumstances { is_routable, is_main, is_shared, is_siblings }));
            assert_eq!(decided, expected, "{facts} on {address}");
        }
    }

    #[test]
    fn shared_lists_a_port_by_its_number_or_by_a_range() {
        let shared = Shared { names: ["proxy", "80", "9000-9010", "a-b"].map(String::from).into(), paths: Vec::new() };
        for (port, last, expected) in [(80, 80, true), (81, 81, false), (9004, 9010, true), (9004, 9011, false)] {
            let fixed = Fixed { port, last, inside: 80, is_tcp: true, address: None };
            assert_eq!(is_listed(&shared, fixed), expected, "{fixed}");
        }
    }
}
