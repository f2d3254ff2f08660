//! A session of the supervisor. It serves one caller at a time, from the greeting until the caller hangs up.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::{getpid, set_child_subreaper, setsid, test_kill_process_group};
use serde::de::DeserializeOwned;

use super::acceptor::Acceptor;
use super::adjust::{self, Cache};
use super::events::Events;
use super::init::Init;
use super::limits::Watch;
use super::monitor::Monitor;
use super::notices::Inbox;
use super::writes::{self, Writes};
use super::{mux, redirector};
use crate::common::command::runner::{self, Job};
use crate::common::model::logs::{self, OrLog};
use crate::common::proto::{
    Command, Finding, Greeting, Handover, LimitReached, Refusal, Relay, SOCKETS_AT_ONCE, SessionRequest, ToCaller,
    ToRunner,
};
use crate::common::sys::process::Forker;
use crate::common::sys::seccomp::Notifier;
use crate::common::sys::signals::SignalPipe;
use crate::common::sys::spawn::NetworkCalls;
use crate::common::sys::{netfilter, sockets};

struct Session {
    events: Events,
    signal_pipe: SignalPipe,
    forker: Forker,
    writes: Writes,
    cache: Cache,
    watch: Watch,
}

/// Serves callers for as long as this session holds the listening socket.
pub fn serve(acceptor: Acceptor) -> io::Result<()> {
    setsid()?;
    let (signal_pipe, init) = (SignalPipe::new([libc::SIGCHLD])?, Init::open(acceptor.init));
    let events = Events { acceptor, monitor: None, inbox: Inbox::open().ok() };
    let (writes, cache) = (Writes::default(), Cache::default());
    let mut session = Session { events, signal_pipe, forker: Forker::new()?, writes, cache, watch: Watch::new() };
    let _ignored = runner::ignore_terminal_signals();
    // A dying container greets nobody, because the caller could not tell afterwards whether its command had started.
    while let Some(caller) = session.events.acceptor.next_caller()
        && !init.is_dying()
    {
        let mut relay = Relay::new(caller?);
        relay.send(&Greeting::CURRENT);
        // The watch reads its counts while the caller prepares the request, so that no command waits for that.
        relay.framed.flush();
        session.watch.reset();
        match session.next_message(&mut relay)? {
            None => {}
            Some(SessionRequest::Run(command)) => {
                let served = session.run(*command, relay);
                session.events.outlast_monitored(&session.signal_pipe).and(served)?;
            }
            Some(SessionRequest::Sockets { is_ipv6 }) => {
                _ = hand_out_sockets(relay, is_ipv6).or_log("hand out sockets")
            }
            Some(SessionRequest::Listen(path)) => {
                _ = session.hand_out_listener(relay, &path).or_log("hand out a listener")
            }
            Some(SessionRequest::Link) => {
                session.events.acceptor.release();
                return mux::on_socket(relay.framed, session.events.acceptor.address);
            }
        }
    }
    Ok(())
}

/// A socket stays in the network namespace that it was made in. So the host can use these to connect to a server in the
/// container directly.
fn hand_out_sockets(mut relay: Relay, is_ipv6: bool) -> io::Result<()> {
    let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = |_| socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None);
    let sockets: Vec<OwnedFd> = (0..SOCKETS_AT_ONCE).map(socket).collect::<Result<_, _>>()?;
    // If the server has gone, such a connection must not lead back to the host.
    sockets.iter().try_for_each(|socket| netfilter::exempt(socket, is_ipv6))?;
    relay.framed.send_with(&Handover, &sockets.iter().map(AsFd::as_fd).collect::<Vec<BorrowedFd<'_>>>())
}

fn report_limits(relay: &mut Relay, reached: Vec<LimitReached>) {
    reached.into_iter().for_each(|limit| relay.send(&ToCaller::Finding(Finding::Limit(limit))));
}

impl Session {
    fn hand_out_listener(&mut self, mut relay: Relay, path: &Path) -> io::Result<()> {
        let staged = path.with_file_name("handed-out.sock");
        relay.framed.send_with(&Handover, &[sockets::listen(&staged)?.as_fd()])?;
        match self.next_message(&mut relay)? {
            Some(Handover) => std::fs::rename(staged, path),
            None => std::fs::remove_file(staged),
        }
    }

    fn run(&mut self, mut command: Command, mut relay: Relay) -> io::Result<()> {
        let (unshared, since) = (std::mem::take(&mut command.unshared), writes::now());
        let level =
            command.environment.iter().find_map(|it| it.strip_prefix(logs::VARIABLE.as_bytes())?.strip_prefix(b"="));
        logs::set_daemon_level(level.map(OsStr::from_bytes));
        relay.widen_when_busy();
        command.limits.oom_score = self.watch.oom_score();
        match self.start(command, &mut relay) {
            Ok(job) => {
                relay.send(&ToCaller::Started);
                relay.framed.flush();
                let group = job.pid;
                let (outcome, survivors) = job.watch(&mut relay, &self.signal_pipe, |relay, others, timeout| {
                    // The watch waits while the relay is held, because any message would wake the stopped shim.
                    if relay.is_held() {
                        return self.events.wait(relay, others, timeout);
                    }
                    report_limits(relay, self.watch.check());
                    self.events.wait(relay, others, timeout.into_iter().chain([self.watch.timeout()]).min())
                })?;
                log::debug!("the command {} ended with {outcome:?}", group.as_raw_pid());
                if let Some(monitor) = &self.events.monitor {
                    monitor.report_end();
                }
                runner::end_streams(&mut relay);
                // On a busy machine, a command can get a notice and end while this session does not run at all.
                self.events.pass_on_notices(&mut relay);
                report_limits(&mut relay, self.watch.finish(outcome));
                relay.send(&ToCaller::Finding(Finding::UnsharedWrites(self.writes.find(&unshared, since))));
                relay.send(&ToCaller::Ended(outcome));
                // Processes that the command left running must not share a session with later commands.
                if test_kill_process_group(group).is_ok() {
                    self.events.acceptor.release();
                }
                if let Some(survivors) = survivors {
                    survivors.watch(&mut relay, |relay, others, timeout| self.events.wait(relay, others, timeout))?;
                }
            }
            Err(refusal) => relay.send(&ToCaller::NotStarted(self.watch.explain(refusal))),
        }
        // Processes that the command left running may still use its streams, so the session waits for the shim to hang
        // up.
        while self.next_message::<ToRunner>(&mut relay)?.is_some() {}
        Ok(())
    }

    fn start(&mut self, mut command: Command, relay: &mut Relay) -> Result<Job, Refusal> {
        let program = adjust::command(&mut command, relay, &mut self.cache)?;
        if command.monitor.is_none() && command.visible_pids.is_empty() {
            return Job::start(command, relay, program.as_deref(), None, &self.forker);
        }
        let workspace = command.monitor.clone().unwrap_or_default();
        // The command's daemons must stay this session's descendants, so that the monitor may read their memory.
        set_child_subreaper(Some(getpid())).map_err(io::Error::from)?;
        let (ours, theirs) = UnixDatagram::pair()?;
        let network = match command.monitor {
            None => NetworkCalls::None,
            Some(_) if redirector::runs(&workspace) => NetworkCalls::Listen,
            Some(_) => NetworkCalls::ListenAndConnect,
        };
        let job = Job::start(command, relay, program.as_deref(), Some((theirs.as_fd(), network)), &self.forker)?;
        match Notifier::accept(ours.as_fd()) {
            Ok(notifier) => self.events.monitor = Some(Monitor::new(notifier, workspace, job.visible_pids.clone())),
            Err(cause) => relay.send(&ToCaller::Finding(Finding::Unmonitored(cause.to_string()))),
        }
        Ok(job)
    }

    /// Waits for the next message. Returns `None` once the other side has hung up.
    fn next_message<T: DeserializeOwned>(&mut self, relay: &mut Relay) -> io::Result<Option<T>> {
        loop {
            match relay.message()? {
                None if !relay.framed.is_closed() => self.events.wait(relay, Vec::new(), None)?,
                message => return Ok(message),
            }
        }
    }
}
