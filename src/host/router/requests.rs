//! The router's own socket, for brokers and the user's commands on the host.

use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};

use super::Router;
use super::choice::{Caller, Clues};
use super::member::Member;
use super::table::Host;
use crate::common::proto::link;
use crate::host::run::router::{self, ANSWER_TIMEOUT, LEAVING, MAX_LINE, Port, Request, SCAN};
use crate::host::run::{broker, daemon, publisher};
use crate::host::state::names;
use crate::host::target::bundle::{build_id, build_id_of};

/// A broker that dies sooner after joining is restarted only then, so that a crash cannot spin.
const RESTART_INTERVAL: Duration = Duration::from_millis(200);

type Connection = BufReader<UnixStream>;

pub async fn serve(router: &Rc<Router>, callers: UnixListener) {
    loop {
        let caller = link::accept_if(&callers, link::is_the_user_on_the_host).await;
        link::spawn(link::logged("answer a request", answer(Rc::clone(router), BufReader::new(caller))));
    }
}

async fn answer(router: Rc<Router>, mut caller: Connection) -> io::Result<()> {
    let mut line = String::new();
    tokio::time::timeout(ANSWER_TIMEOUT, (&mut caller).take(MAX_LINE).read_line(&mut line)).await??;
    // The parser's own message could quote a member's variables.
    match serde_json::from_str(&line).map_err(|_| io::ErrorKind::InvalidData)? {
        Request::Join { member, is_new: true }
            if member.build != build_id() && member.build == build_id_of(&router.home.binary()) =>
        {
            router.retired.cancel();
            Ok(())
        }
        Request::Join { member, .. } => serve_member(&router, member, caller).await,
        Request::Publish { id, publication } => {
            let member = router.member(&id).ok_or(io::ErrorKind::NotFound)?;
            router.table.borrow_mut().publish(
                &member.about,
                &publication,
                SystemTime::now(),
                &*router.listeners.borrow(),
            );
            member.servers.replace(publication.servers);
            router.follow_table().await;
            reply(&mut caller, &ports(&router, &id)).await
        }
        Request::Ports { id } => {
            // `dual status` also asks about a workspace that has no broker.
            let Some(member) = router.member(&id) else { return Ok(()) };
            member.scan().await;
            reply(&mut caller, &ports(&router, &id)).await
        }
        Request::Call { id, from, to, can_refuse } => {
            reply(&mut caller, &expect_call(&router, &id, (from, to), can_refuse)).await
        }
        Request::Holds { port } => reply(&mut caller, &{ router.listeners.borrow().shares(port) }).await,
        Request::Forget { id } => {
            router.table.borrow_mut().0.retain(|known, _| known.trim_end_matches(publisher::ID_SUFFIX) != id);
            router.follow_table().await;
            reply(&mut caller, &()).await
        }
    }
}

async fn reply(caller: &mut Connection, answer: &impl Serialize) -> io::Result<()> {
    caller.write_all(&router::line(answer)?).await
}

async fn serve_member(router: &Rc<Router>, about: router::Member, mut broker: Connection) -> io::Result<()> {
    let ((scans, asked), joined) = (mpsc::unbounded_channel(), Instant::now());
    let member = Rc::new(Member::new(about, scans));
    let about = &member.about;
    log::info!("{} has joined", about.id);
    router.members.borrow_mut().insert(about.id.clone(), Rc::clone(&member));
    let Some(left) = router.retired.run_until_cancelled(pass_scans(&mut broker, asked)).await else { return Ok(()) };
    if router.member(&about.id).is_some_and(|current| Rc::ptr_eq(&current, &member)) {
        log::info!("{} {}", about.id, if left.is_ok() { "has left" } else { "was killed" });
        router.members.borrow_mut().remove(&about.id);
        member.servers.take();
        router.table.borrow_mut().leave(&about.id, SystemTime::now());
        router.follow_table().await;
        if left.is_err() && about.build == build_id_of(&router.home.binary()) {
            tokio::time::sleep(RESTART_INTERVAL.saturating_sub(joined.elapsed())).await;
            let root = about.root.to_string_lossy();
            let role: [&str; 2] = if about.id.ends_with(publisher::ID_SUFFIX) {
                [publisher::ROLE, &root]
            } else {
                [broker::ROLE, &about.id]
            };
            let mut again = daemon::command(&router.home.binary(), &router.home, &role);
            again.env_clear().envs(about.environment.iter().cloned()).env("DUAL_HOME", &router.home.root).status()?;
        }
    }
    Ok(())
}

/// Fails if the broker was killed. Those that ask during a scan share the next.
async fn pass_scans(
    broker: &mut Connection,
    mut asked: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
) -> io::Result<()> {
    reply(broker, &()).await?;
    loop {
        let mut waiting: Vec<oneshot::Sender<()>> = Vec::new();
        let said = tokio::select! {
            said = broker.read_u8() => said,
            _ = asked.recv_many(&mut waiting, usize::MAX) => {
                let _ = broker.write_u8(SCAN).await;
                broker.read_u8().await
            }
        };
        if said? == LEAVING {
            return Ok(());
        }
    }
}

/// A caller that can still be refused is, if no server would answer it without a name.
fn expect_call(router: &Router, id: &str, (from, to): (u16, u16), can_refuse: bool) -> bool {
    let Some(member) = router.member(id).filter(|_| router.listeners.borrow().shares(to)) else { return true };
    // It is waiting for its own server then, and no other will do.
    let is_declared = router.table.borrow().0.get(id).is_some_and(|own| own.declared.contains(&to));
    let clues = Clues { caller: Caller::In(member.place()), ..router.defaults(to) };
    if can_refuse && (is_declared || router.choose(to, &clues).is_none()) {
        return false;
    }
    router.calls.borrow_mut().insert((from, to), (member.place(), Instant::now()));
    true
}

/// The declared ones first.
fn ports(router: &Router, id: &str) -> Vec<Port> {
    let table = router.table.borrow();
    let Some(own) = table.0.get(id) else { return Vec::new() };
    let others = own.ports.iter().filter(|(port, claim)| claim.is_listening && !own.declared.contains(port));
    let port = |port: u16| {
        let (claim, is_ours) = (own.ports.get(&port)?, router.listeners.borrow().is_free(port));
        let is_bare =
            || is_ours && router.choose(port, &router.defaults(port)).is_some_and(|chosen| chosen.about.id == id);
        Some(Port {
            port,
            host_port: claim.host_port,
            private_port: claim.private_port,
            named_url: names::url(&own.name, if is_ours { port } else { claim.private_port }),
            is_elsewhere: claim.is_listening && !is_bare(),
        })
    };
    own.declared.iter().chain(others.map(|(port, _)| port)).copied().filter_map(port).collect()
}
