//! Which member has a claim to which port, and under which numbers on the host. No I/O happens here.
//!
//! A port's own number is shared by all who serve it. Each of them has a turn at that number, and the oldest turn answers
//! when no clue points to another. Each also has a private port, which leads to that member alone.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::host::daemon::router::{MemberInfo, Publication};

/// How long a workspace keeps its turn at a port after its server has ended.
const RESTART_TIMEOUT: Duration = Duration::from_secs(30);
/// These lie outside the ports that the system gives to outgoing connections, so one is seldom taken while it is closed.
const PRIVATE_PORTS: RangeInclusive<u16> = if cfg!(linux) { 61000..=65535 } else { 45000..=49151 };

/// The claims, by member id. The table is saved, so that a new router gives every member the same numbers and turns.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table(pub BTreeMap<String, Workspace>);

#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct Workspace {
    pub root: PathBuf,
    pub name: String,
    pub container: String,
    pub build: String,
    pub declared: Vec<u16>,
    pub ports: BTreeMap<u16, Claim>,
    /// The member publishes these again when it joins the next router.
    #[serde(skip)]
    pub exposed: Vec<SocketAddr>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// The number that `dual status` gives: the port's own if that was free, and otherwise the private one.
    pub host_port: u16,
    pub private_port: u16,
    pub is_listening: bool,
    /// The router takes connections for it, because there is a server, or may be one that has not been seen yet.
    pub is_open: bool,
    /// When the member's turn at the port's own number began.
    pub since: Option<SystemTime>,
    /// When that turn ends, unless a server comes back.
    pub until: Option<SystemTime>,
}

/// What a port number on the host stands for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Destination {
    /// The port's number inside the container.
    pub port: u16,
    /// The member that a private port leads to. A shared port has none.
    pub workspace: Option<String>,
}

/// What the table needs to know of the host's ports.
pub trait Host {
    /// Whether no other program has the port.
    fn is_free(&self, port: u16) -> bool;
}

impl Table {
    /// Replaces the member's claims with those of its publication. Each port keeps its numbers and its turn.
    pub fn publish(&mut self, member: &MemberInfo, publication: &Publication, now: SystemTime, host: &impl Host) {
        self.expire(now);
        let mut own = self.0.remove(&member.id).unwrap_or_default();
        let is_same_container = own.container == member.container;
        let listening: Vec<u16> = publication.servers.iter().map(|(server, _)| server.port).collect();
        for &port in publication.declared.iter().chain(&listening) {
            let (is_declared, is_listening) = (publication.declared.contains(&port), listening.contains(&port));
            let last = own.ports.remove(&port);
            let private_port = match &last {
                Some(last) if last.keeps_private_port(host) => last.private_port,
                _ => self.new_private_port(&own, &member.id, port, host),
            };
            let was_first = last.as_ref().is_some_and(|last| last.host_port == port && last.since.is_some());
            let host_port = match &last {
                Some(last) if is_same_container => last.host_port,
                _ if (was_first || self.turns(port).is_empty()) && host.is_free(port) => port,
                _ => private_port,
            };
            let mut claim = Claim {
                host_port,
                private_port,
                is_listening,
                is_open: is_listening || !publication.sees_listen,
                since: last.as_ref().and_then(|last| last.since),
                until: last.and_then(|last| last.until),
            };
            if is_listening || is_declared && host_port == port {
                (claim.since, claim.until) = (claim.since.or(Some(now)), None);
            } else {
                claim.end_turn(now);
            }
            own.ports.insert(port, claim);
        }
        for (port, claim) in &mut own.ports {
            if !publication.declared.contains(port) && !listening.contains(port) {
                claim.close(now);
            }
        }
        let workspace = Workspace {
            root: member.root.clone(),
            name: publication.name.clone(),
            container: member.container.clone(),
            build: member.build.clone(),
            declared: publication.declared.clone(),
            ports: own.ports,
            exposed: publication.exposed.clone(),
        };
        self.0.insert(member.id.clone(), workspace);
    }

    /// Closes the ports of a member that has gone. The member keeps its numbers, because its container may still run.
    pub fn leave(&mut self, id: &str, now: SystemTime) {
        if let Some(own) = self.0.get_mut(id) {
            own.ports.values_mut().for_each(|claim| claim.close(now));
        }
    }

    /// Ends the turns whose time is up, and forgets their ports unless they are declared.
    pub fn expire(&mut self, now: SystemTime) {
        for own in self.0.values_mut() {
            for claim in own.ports.values_mut().filter(|claim| claim.until.is_some_and(|until| until <= now)) {
                (claim.since, claim.until) = (None, None);
            }
            own.ports.retain(|port, claim| claim.since.is_some() || own.declared.contains(port));
        }
    }

    pub fn claims(&self) -> impl Iterator<Item = (&String, u16, &Claim)> {
        self.0.iter().flat_map(|(id, own)| own.ports.iter().map(move |(port, claim)| (id, *port, claim)))
    }

    /// The members that have a turn at the port. The oldest turn comes first.
    pub fn turns(&self, port: u16) -> Vec<(&String, &Claim)> {
        let claims = self.0.iter().filter_map(|(id, own)| Some((id, own.ports.get(&port)?)));
        let mut turns: Vec<(&String, &Claim)> = claims.filter(|(_, claim)| claim.since.is_some()).collect();
        turns.sort_by_key(|(_, claim)| claim.since);
        turns
    }

    /// Each address beyond loopback, with the member that answers there. Of several that ask for a port, the oldest has it.
    pub fn exposed(&self) -> BTreeMap<SocketAddr, &String> {
        let asks_for = |id: &String, port: u16| self.0[id].exposed.iter().any(|address| address.port() == port);
        let is_first = |id: &String, port: u16| {
            let first = self.turns(port).into_iter().find(|(other, claim)| claim.is_listening && asks_for(other, port));
            first.is_some_and(|(first, _)| first == id)
        };
        let all = self.0.iter().flat_map(|(id, own)| own.exposed.iter().map(move |address| (*address, id)));
        all.filter(|(address, id)| is_first(id, address.port())).collect()
    }

    /// The search starts from a hash, so a port mostly gets the number that it had before. It gives 0 if none is free.
    fn new_private_port(&self, own: &Workspace, id: &str, port: u16, host: &impl Host) -> u16 {
        let mut hasher = DefaultHasher::new();
        (id, port).hash(&mut hasher);
        let is_claimed = |number: u16| {
            let mut claims = self.0.values().chain([own]).flat_map(|workspace| &workspace.ports);
            number == port || claims.any(|(other, claim)| [*other, claim.private_port].contains(&number))
        };
        let mut numbers =
            PRIVATE_PORTS.cycle().skip(hasher.finish() as usize % PRIVATE_PORTS.len()).take(PRIVATE_PORTS.len());
        numbers.find(|&number| !is_claimed(number) && host.is_free(number)).unwrap_or(0)
    }
}

impl Claim {
    /// Another program may have taken a private port while it was closed. One that is also the `host_port` stays even
    /// then, because that number must not change while the container runs.
    fn keeps_private_port(&self, host: &impl Host) -> bool {
        self.is_open || self.host_port == self.private_port || host.is_free(self.private_port)
    }

    fn close(&mut self, now: SystemTime) {
        (self.is_listening, self.is_open) = (false, false);
        self.end_turn(now);
    }

    fn end_turn(&mut self, now: SystemTime) {
        if self.since.is_some() && self.until.is_none() {
            self.until = Some(now + RESTART_TIMEOUT);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::proto::link::Server;

    struct Taken(u16);

    impl Host for Taken {
        fn is_free(&self, port: u16) -> bool {
            port != self.0
        }
    }

    fn publish(table: &mut Table, second: u64, id: &str, declared: &[u16], listening: &[u16]) -> Workspace {
        let member = MemberInfo { id: id.into(), root: id.into(), container: id.into(), ..MemberInfo::default() };
        let servers = listening.iter().map(|&port| (Server { port, addresses: Vec::new() }, 1)).collect();
        let publication = Publication { declared: declared.into(), servers, ..Default::default() };
        table.publish(&member, &publication, SystemTime::UNIX_EPOCH + Duration::from_secs(second), &Taken(5432));
        table.0[id].clone()
    }

    #[test]
    fn a_private_port_is_none_that_the_system_gives_to_outgoing_connections() {
        let outgoing = if cfg!(linux) { 32768..=60999 } else { 49152..=65535 };
        let ports = publish(&mut Table::default(), 0, "a", &Vec::from_iter(3000..3050), &[]).ports;
        assert!(ports.len() == 50 && ports.values().all(|claim| !outgoing.contains(&claim.private_port)));
    }

    #[test]
    fn the_first_keeps_its_turn_through_a_restart_of_thirty_seconds() {
        for (back_at, first) in [(39, "a"), (41, "b")] {
            let table = &mut Table::default();
            publish(table, 0, "a", &[], &[3000]);
            publish(table, 1, "b", &[], &[3000]);
            publish(table, 10, "a", &[], &[]);
            publish(table, 20, "a", &[], &[]);
            publish(table, back_at, "a", &[], &[3000]);
            assert_eq!(table.turns(3000)[0].0, first);
        }
    }

    #[test]
    fn only_a_member_that_asks_for_it_answers_beyond_loopback() {
        let (table, everywhere) = (&mut Table::default(), "0.0.0.0:3000".parse().unwrap());
        for (second, id) in [(0, "worktree"), (1, "shop"), (2, "blog")] {
            publish(table, second, id, &[], &[3000]);
        }
        assert!(table.exposed().is_empty());
        for id in ["shop", "blog"] {
            table.0.get_mut(id).unwrap().exposed.push(everywhere);
        }
        for expected in ["shop", "blog"] {
            assert_eq!(table.exposed(), [(everywhere, &expected.to_string())].into());
            table.leave(expected, SystemTime::UNIX_EPOCH);
        }
        assert!(table.exposed().is_empty());
    }

    #[test]
    fn a_declared_port_keeps_its_number_on_the_host() {
        let table = &mut Table::default();
        let a = publish(table, 0, "a", &[3000, 5432], &[]).ports;
        let b = publish(table, 1, "b", &[3000], &[3000]).ports;
        assert_eq!((a[&3000].host_port, a[&5432].host_port), (3000, a[&5432].private_port));
        assert_eq!(b[&3000].host_port, b[&3000].private_port);
        assert_eq!(table.turns(3000)[0].0, "a", "or a's url would lead to b");

        table.0.remove("a");
        table.leave("b", SystemTime::UNIX_EPOCH);
        assert_eq!(publish(table, 100, "b", &[3000], &[3000]).ports[&3000].host_port, b[&3000].host_port);
    }
}
