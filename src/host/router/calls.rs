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

impl Calls {
    pub fn take(&mut self, from: u16, to: u16) -> Option<Announced> {
        self.announced.remove(&(from, to)).map(|(announced, _)| announced)
    }

    pub fn expire(&mut self) {
        self.announced.retain(|_, (_, since)| since.elapsed() < CALL_TIMEOUT);
    }
}

pub fn answer(router: &Rc<Router>, call: Call) -> RouterReply {
    let Call { id, from, to: port, can_refuse, can_tell_more, on_host, parties } = call;
    let is_held = router.listeners.borrow().shares(port);
    // The number that the engine has picked for a container means that container, as a private port does.
    let is_engines_number = on_host == Some(port) && router.stacks.borrow().inside(&id, port).is_none();
    if is_engines_number || router.private_owner(port).is_some() || !can_tell_more && !is_held {
        return RouterReply::Verdict(true);
    }
    let Some(member) = router.member(&id) else { return RouterReply::NotAMember { unknown_id: id } };
    let (container, stack) = (member.place(), format!("{id}{ID_SUFFIX}"));
    let stack_serves = on_host.is_some_and(|on_host| on_host != port);
    if can_tell_more && parties.is_none() {
        let has_claims = router.claimants(port).iter().any(|other| other.info.id != stack)
            || router.stopped(port).iter().any(|stopped| !stack_serves || stopped.root != container.root);
        if !has_claims && !router.named_places.has_sibling(&router.home, &container) {
            return RouterReply::Verdict(true);
        }
        return RouterReply::Contested { is_held, has_claims: has_claims || is_held || on_host.is_some() };
    }
    // The publisher has yet to join this router, so another project could answer in place of the stack.
    if stack_serves && router.servers(port).iter().all(|server| server.info.id != stack) {
        return RouterReply::NotAMember { unknown_id: stack };
    }
    let Parties { caller, host_program } = parties.unwrap_or(Parties { caller: Some(Vec::new()), host_program: None });
    let caller = match caller {
        Some(directories) => router.place_among(&directories).map_or(Caller::Outside, Caller::In),
        None => Caller::Unreadable,
    };
    let host_program = host_program.map(|program| {
        let place =
            router.place_among(&program.directories).unwrap_or_else(|| Place { root: "/".into(), ..Place::default() });
        Rc::new(Member::for_host_program(&router.home, place, port, program.addresses))
    });
    let clues = Clues { caller: caller.clone(), container: Some(container.clone()), ..router.defaults(port) };
    let chosen = router.choose(port, host_program.as_ref(), &clues);
    if let (None, Some(program)) = (&chosen, &host_program) {
        let root = program.place().root;
        log::warn!(
            "{id} has no server on port {port}, and the host's, from {}, is a sibling's or would stand in for a stopped container",
            root.display()
        );
    }
    // A workspace that declares the port is waiting for its own server, and no other will do.
    let is_declared = is_held && router.table.borrow().0.get(&id).is_some_and(|own| own.declared.contains(&port));
    if can_refuse && (is_declared || chosen.is_none()) {
        return RouterReply::Verdict(false);
    }
    let announced = Announced { port, caller, container, host_program };
    let door = match chosen {
        _ if !can_tell_more => port,
        _ if can_refuse => return RouterReply::Verdict(true),
        Some(chosen) if let Some(reply) = without_router(router, &chosen, &announced) => return reply,
        _ if let Some(entrance) = entrance(router).or_log("listen for connections from inside") => entrance,
        _ => return RouterReply::Verdict(false),
    };
    router.calls.borrow_mut().announced.insert((from, door), (announced, Instant::now()));
    if can_tell_more { RouterReply::Through { port: door } } else { RouterReply::Verdict(true) }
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
