//! Gathers the clues from which `choice` picks a workspace. A clue that costs time is left out where it cannot matter.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;

use futures_util::future::join_all;
use tokio::net::TcpStream;

use super::choice::{Caller, Claims, Clues, choose};
use super::head::Names;
use super::member::Member;
use super::page::Listed;
use super::table::Destination;
use super::{Router, caller, places};
use crate::host::config::place::Place;
use crate::host::daemon::publisher::ID_SUFFIX;
use crate::host::state::identity::Presence;
use crate::host::state::{focus, names};

/// Chooses the workspace for each request on one connection, and remembers that connection's caller.
pub struct Route {
    router: Rc<Router>,
    pub destination: Destination,
    /// The caller's address, and the router's.
    addresses: (SocketAddr, SocketAddr),
    caller: Option<Caller>,
}

impl Route {
    pub fn new(router: Rc<Router>, destination: Destination, client: &TcpStream) -> io::Result<Self> {
        let addresses = (client.peer_addr()?, client.local_addr()?);
        let announced = router.calls.borrow_mut().remove(&(addresses.0.port(), addresses.1.port()));
        let caller = announced.map(|(place, _)| Caller::In(place));
        Ok(Self { router, destination, addresses, caller })
    }

    pub fn servers(&self) -> Vec<Rc<Member>> {
        self.router.servers(self.destination.port)
    }

    pub fn listed(&self) -> Vec<Listed> {
        let (table, port) = (self.router.table.borrow(), self.destination.port);
        let listed = |member: Rc<Member>| {
            let name = table.0.get(&member.info.id)?.name.clone();
            Some(Listed {
                url: names::url(&name, port),
                directory: member.whereabouts.borrow().root.display().to_string(),
                name,
            })
        };
        self.servers().into_iter().filter_map(listed).collect()
    }

    pub async fn choose(&mut self, names: &Names) -> Option<Rc<Member>> {
        let (router, port) = (Rc::clone(&self.router), self.destination.port);
        if let Some(id) = &self.destination.workspace {
            return router.member(id);
        }
        let host = names.host.as_deref().and_then(|name| router.named(name, port));
        if host.is_some() {
            return router.choose_after_scans(port, Clues { host, ..Clues::default() }).await;
        }
        let claimants = router.claimants(port);
        if let [only] = &claimants[..]
            && router.stopped(port).is_empty()
            && !router.named_places.has_sibling(&router.home, &only.place())
        {
            return router.choose_after_scans(port, Clues::default()).await;
        }
        let page = names.pages.iter().find_map(|name| router.named(name, port));
        let is_decided =
            page.as_ref().is_some_and(|page| self.servers().iter().any(|server| server.place().root == page.root));
        let caller = if is_decided { Caller::Outside } else { self.caller().await };
        let is_unknown = caller == Caller::Unreadable;
        let chosen = router.choose_after_scans(port, Clues { page, caller, ..router.defaults(port) }).await;
        if chosen.is_none() && is_unknown {
            log::warn!(
                "dropped a connection to port {port}: its caller has left or is another user, so it could be any checkout's"
            );
        }
        chosen
    }

    async fn caller(&mut self) -> Caller {
        if let Some(caller) = &self.caller {
            return caller.clone();
        }
        let caller = match caller::directory(self.addresses.0, self.addresses.1).await {
            Some(directory) => self.router.place_around(&directory).map_or(Caller::Outside, Caller::In),
            None => Caller::Unreadable,
        };
        self.caller.insert(caller).clone()
    }
}

impl Router {
    pub fn member(&self, id: &str) -> Option<Rc<Member>> {
        self.members.borrow().get(id).cloned()
    }

    /// The members that listen on the port, in the order in which they got it.
    pub fn servers(&self, port: u16) -> Vec<Rc<Member>> {
        let table = self.table.borrow();
        table
            .turns(port)
            .into_iter()
            .filter(|(_, claim)| claim.is_listening)
            .filter_map(|(id, _)| self.member(id))
            .collect()
    }

    /// The members that listen on the port, declare it, or have lately had it.
    fn claimants(&self, port: u16) -> Vec<Rc<Member>> {
        self.table
            .borrow()
            .0
            .iter()
            .filter(|(_, own)| own.ports.contains_key(&port))
            .filter_map(|(id, _)| self.member(id))
            .collect()
    }

    /// The workspaces whose stacks publish the port, and that have no server on it.
    fn stopped(&self, port: u16) -> Vec<Place> {
        let table = self.table.borrow();
        let is_serving = |id: &str| {
            let turns = table.turns(port);
            turns.iter().any(|(member, claim)| claim.is_listening && member.trim_end_matches(ID_SUFFIX) == id)
        };
        self.stacks.borrow_mut().stopped(port, is_serving)
    }

    /// The workspace that has the name, whether or not it runs.
    fn named(&self, name: &str, port: u16) -> Option<Place> {
        let table = self.table.borrow();
        let running = table.0.iter().filter(|(_, own)| own.name == name).filter_map(|(id, _)| self.member(id));
        let mut missing = None;
        for member in running {
            let mut whereabouts = member.whereabouts.borrow_mut();
            whereabouts.check();
            match whereabouts.presence {
                Presence::At(_) => return Some(whereabouts.place()),
                // It may only have been moved.
                Presence::Missing => missing = Some(whereabouts.place()),
                Presence::Removed => {}
            }
        }
        if missing.is_some() {
            return missing;
        }
        // A member that is gone may still count as being at the named workspace's path.
        self.check_whereabouts();
        self.named_places
            .named(&self.home, name)
            .or_else(|| self.claimants(port).iter().find_map(|member| places::unused_sibling(&member.place(), name)))
    }

    /// The place of the member whose workspace is at that path now.
    fn place_of_member(&self, root: &Path) -> Option<Place> {
        let members = self.members.borrow();
        let mut there = members.values().filter(|member| member.whereabouts.borrow().root == root);
        there.find_map(|member| {
            member.whereabouts.borrow_mut().check();
            Some(member.place()).filter(|place| place.root == root)
        })
    }

    /// The workspace that a directory belongs to.
    fn place_around(&self, directory: &Path) -> Option<Place> {
        if let Some(place) = self.place_of_member(directory) {
            return Some(place);
        }
        let found = Place::around(directory);
        if found.as_ref().is_some_and(|place| self.place_of_member(&place.root).is_none()) {
            // A member may have been moved there since the last tick.
            self.check_whereabouts();
        }
        // A workspace that `dual run` made may have neither a file nor a repository.
        found.or_else(|| directory.ancestors().find_map(|ancestor| self.place_of_member(ancestor)))
    }

    /// The clues that are the same for every connection.
    pub fn defaults(&self, port: u16) -> Clues {
        let place = |root: &Path| self.place_of_member(root).unwrap_or_else(|| Place::at(root));
        let table = self.table.borrow();
        let first = table.turns(port).first().map(|(id, _)| match self.member(id) {
            Some(member) => member.place(),
            None => place(&table.0[*id].root),
        });
        Clues { focus: focus::get(&self.home).map(|root| place(&root)), first, ..Clues::default() }
    }

    pub fn choose(&self, port: u16, clues: &Clues) -> Option<Rc<Member>> {
        let servers = self.servers(port);
        let places = servers.iter().map(|server| server.place()).collect();
        let claims = Claims { servers: places, host_program: None, stopped: self.stopped(port) };
        choose(&claims, clues, |place| self.named_places.has_sibling(&self.home, place))
            .map(|index| Rc::clone(&servers[index]))
    }

    /// A server may have started since the last scan, so a workspace is asked to scan before it is passed over.
    async fn choose_after_scans(&self, port: u16, clues: Clues) -> Option<Rc<Member>> {
        let chosen = self.choose(port, &clues);
        let ahead: Vec<&Place> = clues
            .places()
            .take_while(|place| chosen.as_ref().is_none_or(|chosen| chosen.place().root != place.root))
            .collect();
        let declarers = if chosen.is_none() { self.claimants(port) } else { Vec::new() };
        let is_asked = |member: &&Rc<Member>| {
            ahead.iter().any(|place| place.root == member.place().root)
                || declarers.iter().any(|other| Rc::ptr_eq(other, member))
        };
        let asked: Vec<Rc<Member>> = self.members.borrow().values().filter(is_asked).cloned().collect();
        if asked.is_empty() {
            return chosen;
        }
        join_all(asked.iter().map(|member| member.scan())).await;
        self.choose(port, &clues)
    }
}
