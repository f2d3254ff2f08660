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
use super::{Router, places};
use crate::common::model::localhost::is_for_a_browser;
use crate::common::model::logs::OrLog;
use crate::common::proto::link::{LOOPBACKS, caller};
use crate::common::sys::process::name_of;
use crate::host::config::place::Place;
use crate::host::daemon::publisher::ID_SUFFIX;
use crate::host::state::{focus, names};

/// Chooses the workspace for each request on one connection, and remembers that connection's caller.
pub struct Route {
    router: Rc<Router>,
    pub destination: Destination,
    /// The caller's address, and the router's.
    addresses: (SocketAddr, SocketAddr),
    caller: Option<Caller>,
    /// These two are only for a connection from inside a container.
    container: Option<Place>,
    host_program: Option<Rc<Member>>,
}

impl Route {
    pub fn new(router: Rc<Router>, destination: Destination, client: &TcpStream) -> io::Result<Self> {
        let addresses = (client.peer_addr()?, client.local_addr()?);
        let announced = router.calls.borrow_mut().take(addresses.0.port(), addresses.1.port());
        let (caller, container, host_program) = match announced {
            Some(call) => (Some(call.caller), Some(call.container), call.host_program),
            None => (None, None, None),
        };
        Ok(Self { router, destination, addresses, caller, container, host_program })
    }

    pub fn servers(&self) -> Vec<Rc<Member>> {
        self.router.servers(self.destination.port).into_iter().chain(self.host_program.clone()).collect()
    }

    pub fn listed(&self) -> Vec<Listed> {
        let (table, port) = (self.router.table.borrow(), self.destination.port);
        let listed = |member: Rc<Member>| {
            let (name, url) = match table.0.get(&member.info.id) {
                Some(own) => (own.name.clone(), names::url(&own.name, port)),
                None => ("a program on the host".into(), format!("http://localhost:{port}")),
            };
            Listed { name, url, directory: member.whereabouts.borrow().root.display().to_string() }
        };
        self.servers().into_iter().map(listed).collect()
    }

    /// Whether dual knows of no other workspace that a name could mean.
    pub fn needs_no_name(&self) -> bool {
        self.is_uncontested() && !self.router.named_places.are_several(&self.router.home)
    }

    /// Whether every caller gets the same server.
    fn is_uncontested(&self) -> bool {
        let (router, port) = (&self.router, self.destination.port);
        let [only] = &router.claimants(port)[..] else { return false };
        self.host_program.is_none()
            && router.stopped(port).is_empty()
            && !router.named_places.has_sibling(&router.home, &only.place())
    }

    pub async fn choose(&mut self, names: &Names) -> Option<Rc<Member>> {
        let (router, port) = (Rc::clone(&self.router), self.destination.port);
        if let Some(id) = &self.destination.workspace {
            return router.member(id);
        }
        let host = names.host.as_deref().and_then(|name| self.named(name));
        let clues = if host.is_some() || self.is_uncontested() {
            let (caller, container) = (self.caller.clone().unwrap_or_default(), self.container.clone());
            Clues { host, caller, container, ..Clues::default() }
        } else {
            self.clues(names).await
        };
        let chosen = router.choose_after_scans(port, self.host_program.as_ref(), &clues).await;
        if chosen.is_none() && clues.host.is_none() && clues.caller == Caller::Unreadable {
            log::warn!(
                "dropped a connection to port {port}: its caller has left or is another user, so it could be any checkout's"
            );
        }
        chosen
    }

    fn named(&self, name: &str) -> Option<Place> {
        let named = self.router.named(name, self.destination.port);
        named.or_else(|| places::unused_sibling(self.container.as_ref()?, name))
    }

    async fn clues(&mut self, names: &Names) -> Clues {
        let (router, port) = (Rc::clone(&self.router), self.destination.port);
        let page = names.pages.iter().find_map(|name| self.named(name));
        let is_decided =
            page.as_ref().is_some_and(|page| self.servers().iter().any(|server| server.place().root == page.root));
        let caller = if is_decided { Caller::Outside } else { self.caller().await };
        let mut clues = Clues { page, caller, container: self.container.clone(), ..router.defaults(port) };
        if clues.page.is_none()
            && let Some(page_port) = names.page_port.filter(|&page_port| page_port != port)
        {
            clues.page = router.place_behind(page_port, &clues).await;
        }
        clues
    }

    async fn caller(&mut self) -> Caller {
        if let Some(caller) = &self.caller {
            return caller.clone();
        }
        let process = caller::process(self.addresses.0, self.addresses.1).await;
        let found = process.and_then(|pid| caller::find_in_directories(pid, |path| self.router.place_around(&path)));
        let caller = match found {
            Some(Some(place)) => Caller::In(place),
            Some(None) if !process.is_some_and(forwards_for_containers) => Caller::Outside,
            _ => Caller::Unreadable,
        };
        self.caller.insert(caller).clone()
    }
}

/// Whether the process connects on behalf of a virtual machine's containers, which may be any checkout's.
fn forwards_for_containers(pid: i32) -> bool {
    const NAMES: [&str; 5] = ["com.docker.", "vpnkit", "gvproxy", "limactl", "OrbStack"];
    name_of(pid as u32).is_some_and(|name| NAMES.iter().any(|start| name.starts_with(start)))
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
    pub fn claimants(&self, port: u16) -> Vec<Rc<Member>> {
        self.table
            .borrow()
            .0
            .iter()
            .filter(|(_, own)| own.ports.contains_key(&port))
            .filter_map(|(id, _)| self.member(id))
            .collect()
    }

    /// The workspaces whose stacks publish the port, and that have no server on it.
    pub fn stopped(&self, port: u16) -> Vec<Place> {
        let table = self.table.borrow();
        let is_serving = |id: &str| {
            let turns = table.turns(port);
            turns.iter().any(|(member, claim)| claim.is_listening && member.trim_end_matches(ID_SUFFIX) == id)
        };
        self.stacks.borrow_mut().stopped(port, is_serving)
    }

    /// The member that has this number as a private port.
    pub fn private_owner(&self, number: u16) -> Option<Rc<Member>> {
        let table = self.table.borrow();
        let (id, ..) = table.claims().find(|(.., claim)| claim.is_open && claim.private_port == number)?;
        self.member(id)
    }

    /// Whether the clients of the member's server may send a host name. A database's send none.
    pub fn carries_names(&self, id: &str, port: u16) -> bool {
        let inside = id.strip_suffix(ID_SUFFIX).and_then(|workspace| self.stacks.borrow().inside(workspace, port));
        is_for_a_browser(port) && inside.is_none_or(is_for_a_browser)
    }

    /// The workspace that a page's port leads to for the caller in the clues. A page outlives its server's restart, so
    /// every member that has a turn at the port counts.
    async fn place_behind(&self, port: u16, clues: &Clues) -> Option<Place> {
        if let Some(member) = self.private_owner(port) {
            return Some(member.place());
        }
        let turns: Vec<Rc<Member>> =
            self.table.borrow().turns(port).iter().filter_map(|(id, _)| self.member(id)).collect();
        let servers = turns.iter().map(|member| member.place()).collect();
        let mut claims = Claims { servers, host_program: None, stopped: self.stopped(port) };
        if !self.listeners.borrow().shares(port) {
            let found = self.host_programs.find((LOOPBACKS[0], port).into(), async || Ok(None)).await;
            if let Some(program) = found.or_log("find a page's server").flatten() {
                let place = self.place_among(&program.directories)?;
                // On the host, the program answers whoever calls.
                if clues.container.is_none() {
                    return Some(place);
                }
                claims.host_program = Some(claims.servers.len());
                claims.servers.push(place);
            }
        }
        let clues = Clues { caller: clues.caller.clone(), container: clues.container.clone(), ..self.defaults(port) };
        let index = choose(&claims, &clues, |place| self.named_places.has_sibling(&self.home, place))?;
        Some(claims.servers.swap_remove(index))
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

    pub fn choose(&self, port: u16, host_program: Option<&Rc<Member>>, clues: &Clues) -> Option<Rc<Member>> {
        let servers: Vec<Rc<Member>> = self.servers(port).into_iter().chain(host_program.cloned()).collect();
        let claims = Claims {
            servers: servers.iter().map(|server| server.place()).collect(),
            host_program: servers.iter().position(|server| server.is_host_program),
            stopped: self.stopped(port),
        };
        let chosen = &servers[choose(&claims, clues, |place| self.named_places.has_sibling(&self.home, place))?];
        // A dev container's server also has a claim through its stack, which does not reach a server on loopback.
        let is_direct = |server: &&Rc<Member>| chosen.info.id.strip_suffix(ID_SUFFIX) == Some(&server.info.id);
        Some(Rc::clone(servers.iter().find(is_direct).unwrap_or(chosen)))
    }

    /// A server may have started since the last scan, so a workspace is asked to scan before it is passed over.
    async fn choose_after_scans(
        &self,
        port: u16,
        host_program: Option<&Rc<Member>>,
        clues: &Clues,
    ) -> Option<Rc<Member>> {
        let chosen = self.choose(port, host_program, clues);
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
        self.choose(port, host_program, clues)
    }
}
