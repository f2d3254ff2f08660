//! A workspace's ports on the host: a small process that listens on 127.0.0.1, and carries each
//! connection over one link to the supervisor. It ends when the container does.
//!
//! The engine's own port publishing cannot reach a server that is bound to localhost inside, and
//! cannot be added to a container that already runs.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::transport::{self, HELLO_TIMEOUT, Transport};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::model::report::{self, Context, Failure, Result};
use crate::common::proto::{Message, Relay};
use crate::common::sys::descriptors::Inherited;
use crate::common::sys::signals::{self, Override};
use crate::common::sys::{descriptors, limits, process};
use crate::host::config::TrustedWorkspace;
use crate::host::state::programs;
use crate::host::state::workspace_dir::{Forwarding, WorkspaceDir};
use crate::host::state::{Home, files};

/// The first argument that selects this role. The dir and the ports follow.
pub const ROLE: &str = "__forward";

fn wanted<'a>(workspace: &'a TrustedWorkspace, record: &Record) -> &'a [u16] {
    if record.transport.supervisor().is_some() { workspace.settings.forwarded_ports() } else { &[] }
}

pub fn is_current(workspace: &TrustedWorkspace, record: &Record) -> bool {
    let wanted = wanted(workspace, record);
    workspace.dir.forwarding().map_or(wanted.is_empty(), |running| {
        running.container == record.id && running.ports.iter().map(|(inside, _)| inside).eq(wanted)
    })
}

pub fn stop(dir: &WorkspaceDir) {
    let _it_may_be_leaving = Override::ignore(libc::SIGPIPE);
    let deadline = Instant::now() + Duration::from_secs(5);
    while dir.forwarder().is_some_and(|mut fifo| fifo.write_all(b"\n").is_ok()) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn restart(workspace: &TrustedWorkspace, record: &Record) -> Result<()> {
    stop(&workspace.dir);
    let ports = wanted(workspace, record);
    if ports.is_empty() {
        if !workspace.settings.forwarded_ports().is_empty() {
            report::note(format!("`ports` are not forwarded, as {}", record.transport.why().unwrap_or_default()));
        }
        return Ok(());
    }
    let mut command = Command::new(programs::own_binary());
    command.arg0("dual").args([ROLE, &workspace.dir.id]).args(ports.iter().map(u16::to_string));
    command.env("DUAL_HOME", &workspace.home.root).current_dir("/").stdin(Stdio::null());
    process::in_own_session(&mut command);
    let output = command.output().context("start the port forwarder")?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        let cause = said.lines().next().unwrap_or_default().trim_start_matches("dual: ");
        return Err(Failure::new(format!("cannot forward the workspace's ports: {cause}"))
            .hint("`dual doctor` checks the container"));
    }
    Ok(())
}

/// Returns once the ports are open, leaving a child to serve them.
pub fn main(invocation: &Invocation) -> Result<()> {
    // It outlives the command that started it, and must not hold that command's pipes.
    Inherited::release(Inherited::all().into_iter().filter(|given| given.number() > 2));
    signals::reset_all();
    limits::raise_descriptor_limit();
    let words: Vec<&str> = invocation.argv.iter().skip(2).filter_map(|word| word.to_str()).collect();
    let misused = || Failure::new(format!("`{ROLE}` is for dual's own use")).hint("see `dual --help`");
    let dir = WorkspaceDir::named(&Home::locate(invocation)?, words.first().ok_or_else(misused)?);
    let record = dir.record().ok_or_else(misused)?;
    let transport = Transport::choose(&record.transport, invocation)?.max(Transport::Stream);
    let mut relay = transport::connect(transport, &dir, &record, invocation, HELLO_TIMEOUT)?;
    relay.send(&Message::Forward);

    let ports: Vec<u16> = words[1..].iter().filter_map(|port| port.parse().ok()).collect();
    let listeners = listen(&ports, &dir.last_forwarding().map(|last| last.ports).unwrap_or_default())
        .context("listen on 127.0.0.1")?;
    let bound = listeners.iter().map(|(inside, listener)| Ok((*inside, listener.local_addr()?.port())));
    dir.save_forwarding(&Forwarding {
        container: record.id,
        ports: bound.collect::<io::Result<_>>().context("listen on 127.0.0.1")?,
    })?;
    files::remove(&dir.forwarder_fifo())?;
    let fifo = descriptors::new_fifo(&dir.forwarder_fifo()).context("make the forwarder's FIFO")?;
    let served = process::fork(|| {
        Inherited::release([Inherited::STDOUT, Inherited::STDERR]);
        let _peers_may_leave = Override::ignore(libc::SIGPIPE);
        i32::from(serve(relay, listeners, &fifo).is_err())
    });
    served.map(drop).context("start the port forwarder")
}

/// Each port gets its own number, else the one it had last time, else any.
fn listen(ports: &[u16], last: &[(u16, u16)]) -> io::Result<Vec<(u16, TcpListener)>> {
    let own: Vec<Option<TcpListener>> = ports.iter().map(|&port| bind_if_free(port)).collect();
    let listeners = ports.iter().zip(own).map(|(&port, own)| {
        let former = || last.iter().find(|(inside, _)| *inside == port).and_then(|&(_, outside)| bind_if_free(outside));
        let listener = own.or_else(former).map_or_else(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)), Ok)?;
        listener.set_nonblocking(true)?;
        Ok((port, listener))
    });
    listeners.collect()
}

fn bind_if_free(port: u16) -> Option<TcpListener> {
    let is_taken = |bound: io::Result<TcpListener>| bound.is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
    // A browser tries ::1 first. And macOS would let us shadow a server that listens everywhere.
    let is_in_use = is_taken(TcpListener::bind((Ipv6Addr::LOCALHOST, port)))
        || cfg!(target_os = "macos") && is_taken(TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)));
    (!is_in_use).then(|| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok())?
}

/// The listeners close before the FIFO does, so the next forwarder finds their ports free.
fn serve(mut relay: Relay, listeners: Vec<(u16, TcpListener)>, fifo: &File) -> io::Result<()> {
    let watched: Vec<BorrowedFd<'_>> =
        listeners.iter().map(|(_, listener)| listener.as_fd()).chain([fifo.as_fd()]).collect();
    while !relay.link.is_closed() {
        let ready = relay.wait(&watched, None)?;
        if ready[listeners.len()] {
            break;
        }
        while relay.message()?.is_some() {}
        for ((port, listener), _) in listeners.iter().zip(ready).filter(|(_, is_ready)| *is_ready) {
            while let Ok((connection, _)) = listener.accept() {
                let _ = connection.set_nodelay(true);
                relay.open(connection, *port);
            }
        }
    }
    Ok(())
}
