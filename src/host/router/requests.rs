//! The router's own socket, for its members and for the user's commands on the host.

use std::io;
use std::rc::Rc;
use std::time::SystemTime;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};

use super::member::Member;
use super::table::Host;
use super::{Router, calls};
use crate::common::proto::link;
use crate::host::daemon::life::Listener;
use crate::host::daemon::publisher::ID_SUFFIX;
use crate::host::daemon::router::{LEAVING, MemberInfo, Port, Publication, RouterReply, RouterRequest, SCAN};
use crate::host::daemon::wire::Caller;
use crate::host::state::names;
use crate::host::target::bundle::{build_id, build_id_of};

pub async fn serve(router: &Rc<Router>, listener: &Listener) {
    loop {
        link::spawn(link::logged("answer a request", answer(Rc::clone(router), listener.accept().await)));
    }
}

async fn answer(router: Rc<Router>, connection: UnixStream) -> io::Result<()> {
    let Some((request, mut caller)) = Caller::receive(connection, &router.timeouts).await? else { return Ok(()) };
    let reply = match request {
        // The member finds the connection closed, and starts the installed build's router.
        RouterRequest::Join { member, is_new: true } if is_outdated(&router, &member) => {
            log::info!("handing over to the router of the installed build");
            router.retired.cancel();
            return Ok(());
        }
        RouterRequest::Join { member, is_new } => {
            if is_new {
                // The new member may have another's path, or be the first sign that a repository has been moved.
                router.members.borrow().values().for_each(|other| other.whereabouts.borrow_mut().look());
            }
            return serve_member(&router, member, caller).await;
        }
        RouterRequest::Publish { id, publication } => match router.member(&id) {
            Some(member) => RouterReply::Ports(publish(&router, &member, publication).await),
            None => RouterReply::NotAMember { unknown_id: id },
        },
        RouterRequest::Ports { id } => match router.member(&id) {
            Some(member) => {
                member.scan().await;
                RouterReply::Ports(ports(&router, &id))
            }
            None => RouterReply::NotAMember { unknown_id: id },
        },
        RouterRequest::Call(call) => calls::answer(&router, call),
        RouterRequest::Holds { port } => RouterReply::Verdict(router.listeners.borrow().shares(port)),
        RouterRequest::StackChanged { id } => {
            router.stacks.borrow_mut().reload(&router.home, &id);
            RouterReply::Done
        }
        RouterRequest::Forget { id } => {
            router.table.borrow_mut().0.retain(|known, _| known.trim_end_matches(ID_SUFFIX) != id);
            router.follow_table().await;
            RouterReply::Done
        }
        RouterRequest::Retire => {
            log::info!("asked to retire");
            router.retired.cancel();
            RouterReply::Done
        }
    };
    caller.reply(&reply).await
}

/// Whether the member is of the installed build, and this router is not.
fn is_outdated(router: &Router, member: &MemberInfo) -> bool {
    member.build != build_id() && member.build == build_id_of(&router.home.binary())
}

async fn publish(router: &Rc<Router>, member: &Member, publication: Publication) -> Vec<Port> {
    router.table.borrow_mut().publish(&member.info, &publication, SystemTime::now(), &*router.listeners.borrow());
    member.servers.replace(publication.servers);
    router.follow_table().await;
    ports(router, &member.info.id)
}

/// Returns when the member has left, and its ports are closed.
async fn serve_member(router: &Rc<Router>, info: MemberInfo, mut caller: Caller<RouterRequest>) -> io::Result<()> {
    let (scans, asked) = mpsc::unbounded_channel();
    let member = Rc::new(Member::new(&router.home, info, scans));
    let id = &member.info.id;
    log::info!("{id} has joined");
    router.members.borrow_mut().insert(id.clone(), Rc::clone(&member));
    let serving = async {
        caller.reply(&RouterReply::Done).await?;
        pass_scans(&mut caller.connection, asked).await
    };
    let Some(left) = router.retired.run_until_cancelled(serving).await else { return Ok(()) };
    // The member's successor may have joined already.
    if router.member(id).is_some_and(|current| Rc::ptr_eq(&current, &member)) {
        log::info!("{id} {}", if left.is_ok() { "has left" } else { "was killed" });
        router.members.borrow_mut().remove(id);
        member.servers.take();
        router.table.borrow_mut().leave(id, SystemTime::now());
        router.follow_table().await;
    }
    Ok(())
}

/// Passes requests for scans on to the member until it leaves, and fails if it was killed. All who ask during one scan
/// share the next.
async fn pass_scans(
    member: &mut UnixStream,
    mut asked: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
) -> io::Result<()> {
    loop {
        // Dropping these senders tells their receivers that the scan is over.
        let mut waiting: Vec<oneshot::Sender<()>> = Vec::new();
        let said = tokio::select! {
            said = member.read_u8() => said,
            _ = asked.recv_many(&mut waiting, usize::MAX) => {
                // If the member has ended, the read still finds its last byte.
                let _ = member.write_u8(SCAN).await;
                member.read_u8().await
            }
        };
        if said? == LEAVING {
            return Ok(());
        }
    }
}

/// The member's ports. The declared ones come first.
fn ports(router: &Router, id: &str) -> Vec<Port> {
    let table = router.table.borrow();
    let Some(own) = table.0.get(id) else { return Vec::new() };
    let others = own.ports.iter().filter(|(port, claim)| claim.is_listening && !own.declared.contains(port));
    let describe = |port: u16| {
        let claim = own.ports.get(&port)?;
        let is_shared = router.listeners.borrow().is_free(port);
        let answers_bare_localhost = || {
            is_shared && router.choose(port, None, &router.defaults(port)).is_some_and(|chosen| chosen.info.id == id)
        };
        Some(Port {
            port,
            host_port: claim.host_port,
            private_port: claim.private_port,
            named_url: names::url(
                &own.name,
                if is_shared && router.carries_names(id, port) { port } else { claim.private_port },
            ),
            is_taken: !is_shared,
            is_elsewhere: claim.is_listening && !answers_bare_localhost(),
        })
    };
    own.declared.iter().chain(others.map(|(port, _)| port)).copied().filter_map(describe).collect()
}
