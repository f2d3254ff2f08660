//! Connections from inside a workspace's container to a port of its stack's or of the host's.
//!
//! The broker asks before it makes one. Where only one server could answer, it then connects by itself. Otherwise it
//! asks again with all that it can find out, and `choice` decides as it does for a caller on the host. A connection that
//! may carry a name comes to the router, which reads the name.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpSocket};

use super::choice::{Caller, Clues};
use super::member::Member;
use super::table::Destination;
use super::{Router, connection};
use crate::common::model::logs::OrLog;
use crate::common::proto::link;
use crate::host::config::place::Place;
use crate::host::daemon::publisher::ID_SUFFIX;
use crate::host::daemon::router::{Call, Parties, RouterReply};

/// How long a connection that a broker has announced may take to come.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Calls {
    /// The connections that brokers have announced, by the ports at their two ends.
    announced: BTreeMap<(u16, u16), (Announced, Instant)>,
    /// The port on which the router takes them, once one has been announced.
    entrance: Option<u16>,
}

/// What is known of a connection from inside before it comes.
pub struct Announced {
    pub port: u16,
    pub caller: Caller,
    pub container: Place,
    pub host_program: Option<Rc<Member>>,
}

impl Announced {
    fn new(router: &Router, port: u16, container: Place, parties: Parties) -> Self {
        let caller = match parties.caller {
            Some(directories) => router.place_among(&directories).map_or(Caller::Outside, Caller::In),
            None => Caller::Unreadable,
        };
        let host_program = parties.host_program.map(|program| {
            let in_no_checkout = || Place { root: "/".into(), ..Place::default() };
            let place = router.place_among(&program.directories).unwrap_or_else(in_no_checkout);
            Rc::new(Member::for_host_program(&router.home, place, port, program.addresses))
        });
        Self { port, caller, container, host_program }
    }

    fn clues(&self, router: &Router) -> Clues {
        Clues { caller: self.caller.clone(), container: Some(self.container.clone()), ..router.defaults(self.port) }
    }
}

impl Calls {
    fn announce(&mut self, from: u16, to: u16, announced: Announced) {
        self.announced.insert((from, to), (announced, Instant::now()));
    }

    pub fn take(&mut self, from: u16, to: u16) -> Option<Announced> {
        self.announced.remove(&(from, to)).map(|(announced, _)| announced)
    }

    pub fn expire(&mut self) {
        self.announced.retain(|_, (_, since)| since.elapsed() < CALL_TIMEOUT);
    }
}

pub fn answer(router: &Rc<Router>, mut call: Call) -> RouterReply {
    let port = call.to;
    // The number that the engine has picked for a container means that container, as a private port does.
    let is_engines_number = call.on_host == Some(port) && router.stacks.borrow().inside(&call.id, port).is_none();
    // A legacy broker always connects to the port's own number, so the router has a say only if it holds that number.
    let passes_the_router = call.can_tell_more || router.listeners.borrow().shares(port);
    if is_engines_number || router.private_owner(port).is_some() || !passes_the_router {
        return RouterReply::Verdict(true);
    }
    let Some(member) = router.member(&call.id) else { return RouterReply::NotAMember { unknown_id: call.id } };
    match call.parties.take() {
        Some(parties) => decide(router, &call, member.place(), parties),
        None if call.can_tell_more => check_contest(router, &call, &member.place()),
        None => decide(router, &call, member.place(), Parties { caller: Some(Vec::new()), host_program: None }),
    }
}

/// Answers the broker's first question, which is whether more than one server could answer.
fn check_contest(router: &Router, call: &Call, container: &Place) -> RouterReply {
    let (port, stack) = (call.to, stack_id(call));
    let others_have_claims = router.claimants(port).iter().any(|other| other.info.id != stack)
        || router.stopped(port).iter().any(|stopped| !stack_serves(call) || stopped.root != container.root);
    if !others_have_claims && !router.named_places.has_sibling(&router.home, container) {
        return RouterReply::Verdict(true);
    }
    let is_held = router.listeners.borrow().shares(port);
    RouterReply::Contested { is_held, has_claims: others_have_claims || is_held || call.on_host.is_some() }
}

/// Answers the broker's second question, which is where this caller's connection leads.
fn decide(router: &Rc<Router>, call: &Call, container: Place, parties: Parties) -> RouterReply {
    let (port, stack) = (call.to, stack_id(call));
    // The publisher has yet to join this router, so another project could answer in place of the stack.
    if stack_serves(call) && router.servers(port).iter().all(|server| server.info.id != stack) {
        return RouterReply::NotAMember { unknown_id: stack };
    }
    let announced = Announced::new(router, port, container, parties);
    let chosen = router.choose(port, announced.host_program.as_ref(), &announced.clues(router));
    if let (None, Some(program)) = (&chosen, &announced.host_program) {
        log::warn!(
            "{} has no server on port {port}, and the host's, from {}, is a sibling's or would stand in for a stopped container",
            call.id,
            program.place().root.display()
        );
    }
    if call.can_refuse && (chosen.is_none() || waits_for_own_server(router, call)) {
        return RouterReply::Verdict(false);
    }
    if !call.can_tell_more {
        router.calls.borrow_mut().announce(call.from, port, announced);
        return RouterReply::Verdict(true);
    }
    // The broker asks again when the held `connect` arrives.
    if call.can_refuse {
        return RouterReply::Verdict(true);
    }
    if let Some(reply) = chosen.and_then(|chosen| without_router(router, &chosen, &announced)) {
        return reply;
    }
    let Some(entrance) = entrance(router).or_log("listen for connections from inside") else {
        return RouterReply::Verdict(false);
    };
    router.calls.borrow_mut().announce(call.from, entrance, announced);
    RouterReply::Through { port: entrance }
}

/// The id of the member that has the ports of the caller's stack.
fn stack_id(call: &Call) -> String {
    format!("{}{ID_SUFFIX}", call.id)
}

/// Whether the caller's stack has a server that the router puts on the port.
fn stack_serves(call: &Call) -> bool {
    call.on_host.is_some_and(|on_host| on_host != call.to)
}

/// A workspace that declares the port is waiting for its own server, and no other server will do.
fn waits_for_own_server(router: &Router, call: &Call) -> bool {
    router.listeners.borrow().shares(call.to)
        && router.table.borrow().0.get(&call.id).is_some_and(|own| own.declared.contains(&call.to))
}

/// The way to the server, if no name could lead to another. Such a connection outlives a router that is killed.
fn without_router(router: &Router, chosen: &Member, call: &Announced) -> Option<RouterReply> {
    let has_no_name = !router.carries_names(&chosen.info.id, call.port);
    if chosen.is_host_program {
        let place = chosen.place();
        let is_unrelated = !place.shares_checkout_with(&call.container) && !place.is_sibling_of(&call.container);
        return (has_no_name || is_unrelated && router.servers(call.port).is_empty())
            .then_some(RouterReply::Verdict(true));
    }
    let port = chosen.relay(call.port)?;
    (has_no_name && chosen.info.id.ends_with(ID_SUFFIX)).then_some(RouterReply::Through { port })
}

/// The router may not have the port's own number, so connections from inside come to a port that is only for them.
fn entrance(router: &Rc<Router>) -> io::Result<u16> {
    if let Some(port) = router.calls.borrow().entrance {
        return Ok(port);
    }
    let socket = TcpSocket::new_v4()?;
    socket.set_nodelay(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let port = socket.local_addr()?.port();
    link::spawn(accept(Rc::clone(router), socket.listen(4096)?, port));
    router.calls.borrow_mut().entrance = Some(port);
    Ok(port)
}

async fn accept(router: Rc<Router>, listener: TcpListener, entrance: u16) {
    loop {
        let client = link::accept(&listener).await;
        let Ok(from) = client.peer_addr() else { continue };
        let port = router.calls.borrow().announced.get(&(from.port(), entrance)).map(|(announced, _)| announced.port);
        if let Some(port) = port {
            let serving = connection::serve(Rc::clone(&router), client, Destination { port, workspace: None });
            link::spawn(router.connections.track_future(serving));
        }
    }
}
