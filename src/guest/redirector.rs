//! Under `host_ports = "auto"`, holds each new connection to localhost until the mux has said whether it leads to the host.
//!
//! The connection's first packet waits, and not its `connect`. So the call blocks, fails and takes signals exactly as it
//! does with a server that is slow to accept. The redirector runs until the container ends, and serves the mux of any build.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::rc::Rc;
use std::time::Instant;

use rustix::process::{Gid, Uid};
use rustix::thread::{
    CapabilitySet, CapabilitySets, set_capabilities, set_keep_capabilities, set_thread_gid, set_thread_groups,
    set_thread_uid,
};
use tokio::io::Interest;
use tokio::net::UnixStream;

use super::monitor::{self, ANSWER_TIMEOUT, Call, MUX_TIMEOUT, RETRY};
use crate::common::model::logs::OrLog;
use crate::common::proto::link;
use crate::common::sys::descriptors::Holder;
use crate::common::sys::netfilter::{Packet, Queue, Verdict};
use crate::common::sys::process;

struct Start {
    queue: Queue,
    /// This socket's name shows that the redirector runs.
    sign: UnixDatagram,
    workspace: String,
}

impl Holder for Start {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.queue.as_fd(), self.sign.as_fd()]
    }
}

struct Redirector {
    queue: Queue,
    workspace: String,
    /// The two ends of each connection that the mux is being asked about.
    held: RefCell<BTreeSet<(SocketAddr, SocketAddr)>>,
    mux_gone_since: Cell<Option<Instant>>,
}

/// Starts the redirector unless it runs. It becomes the user, and keeps no privilege but the one to configure the container's own network.
pub fn start(workspace: &str, user: &OsStr) -> io::Result<()> {
    if runs(workspace) {
        return Ok(());
    }
    let ids = super::system::user_ids(user);
    if let Some((uid, gid)) = ids {
        set_keep_capabilities(true)?;
        // Where the container may not change its user, the redirector stays root.
        let _ = set_thread_groups(&[]).and(set_thread_gid(Gid::from_raw(gid))).and(set_thread_uid(Uid::from_raw(uid)));
    }
    let kept = CapabilitySet::NET_ADMIN;
    set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() })?;
    // Another container may share the network. A command that runs as root may become any other user.
    let uid = ids.map(|(uid, _)| uid).filter(|&uid| uid != 0);
    let queue = Queue::open(uid)?;
    let sign = UnixDatagram::bind_addr(&monitor::address(&sign_of(workspace))?)?;
    process::fork_with(Start { queue, sign, workspace: workspace.into() }, |start| {
        let _ = rustix::process::setsid();
        let _sign = start.sign;
        i32::from(link::block_on(serve(start.queue, start.workspace)).flatten().or_log("hold connections").is_none())
    })?;
    Ok(())
}

pub fn runs(workspace: &str) -> bool {
    let reach = || UnixDatagram::unbound()?.connect_addr(&monitor::address(&sign_of(workspace))?);
    reach().is_ok()
}

fn sign_of(workspace: &str) -> String {
    format!("{workspace}/redirector")
}

async fn serve(queue: Queue, workspace: String) -> io::Result<()> {
    // Waiting is the same for every kind of socket.
    let waiting = tokio::net::UnixDatagram::from_std(queue.as_fd().try_clone_to_owned()?.into())?;
    let redirector =
        Rc::new(Redirector { queue, workspace, held: RefCell::default(), mux_gone_since: Cell::new(None) });
    loop {
        if let Some(packet) = waiting.async_io(Interest::READABLE, || redirector.queue.receive()).await? {
            link::spawn(link::logged("release a connection", Rc::clone(&redirector).decide(packet)));
        }
    }
}

impl Redirector {
    /// If anything goes wrong, the connection goes on unchanged.
    async fn decide(self: Rc<Self>, packet: Packet) -> io::Result<()> {
        let is_new = |ends| self.held.borrow_mut().insert(ends);
        let verdict = match packet.ends {
            None => Verdict::Pass,
            Some(ends @ (from, to)) if is_new(ends) => {
                let answer = tokio::time::timeout(ANSWER_TIMEOUT, self.ask(Call::Syn { from, to })).await;
                self.held.borrow_mut().remove(&ends);
                answer.ok().flatten().map_or(Verdict::Pass, Verdict::Redirect)
            }
            // The client has repeated a packet that is still held.
            Some(_) => Verdict::Drop,
        };
        self.queue.release(packet, verdict)
    }

    /// The port at which the mux takes the connection, if it leads to the host.
    async fn ask(&self, call: Call) -> Option<u16> {
        loop {
            match monitor::ask(&self.workspace, &call) {
                Ok(connection) => {
                    self.mux_gone_since.set(None);
                    return link::receive::<Option<u16>>(&mut UnixStream::from_std(connection).ok()?).await.ok()?;
                }
                Err(_) => {
                    let since = self.mux_gone_since.get().unwrap_or_else(Instant::now);
                    self.mux_gone_since.set(Some(since));
                    if since.elapsed() > MUX_TIMEOUT {
                        return None;
                    }
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }
}
