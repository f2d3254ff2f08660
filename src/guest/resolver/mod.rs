//! Keeps the stack's names, such as `db`, from a process that has moved into a sibling.
//!
//! A connection to a service goes straight over the stack's network, so the lookup of its name is the only moment at
//! which dual sees the caller. The resolver stands before Docker's DNS server, and passes everything else on unchanged.
//! It runs until the container ends, and needs no daemon on the host to answer the workspace's own processes.

mod answer;
mod queries;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::{Gid, Uid, WaitOptions, setsid, waitpid};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

use self::queries::Queries;
use super::system;
use crate::common::model::logs::OrLog;
use crate::common::proto::link;
use crate::common::sys::descriptors::Holder;
use crate::common::sys::process;

pub const DOCKERS_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 11);
/// It is as long as Docker's when written, so that a reader never finds half a change in /etc/resolv.conf.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 12);
const PORT: u16 = 53;
/// The pause before a resolver that has ended is started again.
const RETRY: Duration = Duration::from_millis(100);
const FILE: &str = "/etc/resolv.conf";

pub struct Resolver {
    udp: UdpSocket,
    tcp: TcpListener,
    queries: Queries,
    /// Who commands run as. Only that user can read their directories.
    user: Option<(u32, u32)>,
}

impl Holder for Resolver {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.udp.as_fd(), self.tcp.as_fd()]
    }
}

/// Starts the resolver unless it runs, and then names it in /etc/resolv.conf. This takes root.
pub fn start(workspace: &OsStr, root: &OsStr, user: &OsStr) -> io::Result<()> {
    let (mut file, mut text) = (File::options().read(true).write(true).open(FILE)?, String::new());
    file.read_to_string(&mut text)?;
    let [dockers, own] = [DOCKERS_ADDRESS, ADDRESS].map(line_for);
    if !text.contains(&dockers) && !text.contains(&own) {
        return Err(io::Error::other(format!("{FILE} does not name Docker's DNS server")));
    }
    match Resolver::bind(&workspace.to_string_lossy(), root.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && text.contains(&own) => return Ok(()),
        bound => process::fork_with(Resolver { user: system::user_ids(user), ..bound? }, keep_running)?,
    };
    file.write_all_at(text.replace(&dockers, &own).as_bytes(), 0)
}

/// A new resolver, if the container relies on one that root has killed. Without it, no name at all would be found.
pub fn replacement(workspace: &str, root: &Path) -> Option<Resolver> {
    let is_needed = std::fs::read_to_string(FILE).ok()?.contains(&line_for(ADDRESS));
    if is_needed { Resolver::bind(workspace, root).ok() } else { None }
}

fn line_for(server: Ipv4Addr) -> String {
    format!("nameserver {server}\n")
}

/// This process stays root and holds the sockets, so a user who kills the resolver only delays a lookup.
fn keep_running(resolver: Resolver) -> i32 {
    let _ = setsid();
    let serve = || {
        if let Some((uid, gid)) = resolver.user {
            // Where the container may not change its user, names must still be answered.
            let _ =
                set_thread_groups(&[]).and(set_thread_gid(Gid::from_raw(gid))).and(set_thread_uid(Uid::from_raw(uid)));
        }
        super::log_to_file();
        i32::from(link::block_on(resolver.serve()).flatten().or_log("answer queries for names").is_none())
    };
    loop {
        if let Ok(child) = process::fork(serve) {
            let _ = waitpid(Some(child), WaitOptions::empty());
        }
        std::thread::sleep(RETRY);
    }
}

impl Resolver {
    fn bind(workspace: &str, root: &Path) -> io::Result<Self> {
        let (udp, tcp) = (UdpSocket::bind((ADDRESS, PORT))?, TcpListener::bind((ADDRESS, PORT))?);
        udp.set_nonblocking(true).and(tcp.set_nonblocking(true))?;
        Ok(Self { udp, tcp, queries: Queries { workspace: workspace.into(), root: root.into() }, user: None })
    }

    pub async fn serve(&self) -> io::Result<()> {
        let queries = Rc::new(self.queries.clone());
        tokio::select! {
            () = Rc::clone(&queries).serve_tcp(tokio::net::TcpListener::from_std(self.tcp.try_clone()?)?) => Ok(()),
            ended = queries.serve_udp(tokio::net::UdpSocket::from_std(self.udp.try_clone()?)?) => ended,
        }
    }
}
