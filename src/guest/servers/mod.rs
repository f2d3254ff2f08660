//! Carries out a request for the workspace's `[servers]`. Each server runs below a keeper, which outlives the request.

mod age;
mod keeper;
mod ports;
mod state;

use std::fs::{DirBuilder, File};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::{Duration, Instant};

use self::age::Age;
use self::state::State;
use crate::common::model::report::{self, Context, Result};
use crate::common::servers::{Action, Change, Report, Request, VARIABLE, Wanted, log_reader, log_writer};
use crate::common::sys::{processes, signals};

const POLL_INTERVAL: Duration = Duration::from_millis(40);
/// A keeper ends well within this time, unless a debugger or a hung disk holds it.
const END_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the wait goes on after one server has exited. Others often fail for the same cause, and are then named too.
const WAIT_AFTER_EXIT: Duration = Duration::from_secs(1);

pub fn main() -> Result<()> {
    let request = std::env::var(VARIABLE).context("read the request")?;
    let Request { states, logs, action } = serde_json::from_str(&request).context("read the request")?;
    let servers = Servers { states: &states, logs: &logs };
    let reports = match action {
        Action::Logs(selection) => return log_reader::show(&logs, &selection),
        Action::List => servers.list().context("list the servers"),
        Action::EndAll => servers.end_all().context("end the servers"),
        Action::Start { servers: wanted, removes_others } => {
            servers.start(&wanted, removes_others).context("start the servers")
        }
    }?;
    report::answer(serde_json::to_string(&reports).context("write the answer")?)
}

/// Whether any of the servers whose states are in the directory runs.
pub fn any_runs(states: &Path) -> bool {
    state::all(states).is_ok_and(|all| all.iter().any(|state| state.exit.is_none()))
}

/// What a request does to a server that is wanted. `running` is the version that runs now.
fn change_for(wanted: &Wanted, running: Option<&str>) -> Option<Change> {
    match running {
        None => Some(Change::Started),
        Some(_) if wanted.restarts => Some(Change::Restarted),
        Some(version) if version != wanted.version => Some(Change::Updated),
        Some(_) => None,
    }
}

struct Servers<'a> {
    states: &'a Path,
    logs: &'a Path,
}

impl Servers<'_> {
    fn list(&self) -> io::Result<Vec<Report>> {
        Ok(state::all(self.states)?.iter().map(|state| report_of(state, None)).collect())
    }

    fn end_all(&self) -> io::Result<Vec<Report>> {
        let (_lock, all) = (self.lock()?, state::all(self.states)?);
        self.end(&all)?;
        Ok(ended(&all))
    }

    fn start(&self, wanted: &[Wanted], removes_others: bool) -> io::Result<Vec<Report>> {
        let lock = self.lock()?;
        let (mut others, mut replaced, mut changes) = (state::all(self.states)?, Vec::new(), Vec::new());
        for server in wanted {
            let own = others.extract_if(.., |state| state.start.name.eq_ignore_ascii_case(&server.name)).next();
            let running = own.as_ref().filter(|state| state.exit.is_none());
            let change = change_for(server, running.map(|state| state.start.version.as_str()));
            if change.is_some() {
                replaced.extend(own);
            }
            changes.push(change);
        }
        if !removes_others {
            others.clear();
        }
        let removed = ended(&others);
        replaced.extend(others);
        let addresses = self.end(&replaced)?;
        if removes_others {
            log_writer::remove_all_but(
                self.logs,
                &wanted.iter().map(|server| server.name.as_str()).collect::<Vec<_>>(),
            );
        }
        if changes.iter().any(Option::is_some) {
            ports::wait_until_free(&addresses);
        }
        for (server, _) in wanted.iter().zip(&changes).filter(|(_, change)| change.is_some()) {
            keeper::start(server, self.states, self.logs, &lock)?;
        }
        drop(lock);
        Ok([removed, self.wait(wanted, &changes)?].concat())
    }

    /// Ends the servers at the same time, and forgets them. Returns the addresses at which they listened.
    fn end(&self, servers: &[State]) -> io::Result<Vec<SocketAddr>> {
        let mut addresses = Vec::new();
        for State { start, exit, .. } in servers {
            if exit.is_none() {
                addresses.extend(ports::addresses_below(start.keeper));
                [libc::SIGTERM, libc::SIGCONT].into_iter().for_each(|signal| signals::send(start.keeper, signal));
            }
        }
        let deadline = Instant::now() + END_TIMEOUT;
        for State { start, .. } in servers {
            while state::read(self.states, &start.name)?
                .is_some_and(|now| now.exit.is_none() || now.was_killed && kill_orphans(start.keeper))
            {
                if Instant::now() > deadline {
                    return Err(io::Error::other(format!("{} does not end", start.name)));
                }
                std::thread::sleep(POLL_INTERVAL);
            }
            state::remove(self.states, &start.name)?;
        }
        Ok(addresses)
    }

    /// Returns once each server listens, has lived long enough, or has exited.
    fn wait(&self, wanted: &[Wanted], changes: &[Option<Change>]) -> io::Result<Vec<Report>> {
        let mut first_exit: Option<Instant> = None;
        let mut ages: Vec<Age> = wanted.iter().map(|_| Age::default()).collect();
        loop {
            // With the lock, a server that another request restarts is not taken for one that has exited.
            let lock = self.lock()?;
            let (mut reports, mut is_settled) = (Vec::new(), true);
            for ((server, change), age) in wanted.iter().zip(changes).zip(&mut ages) {
                let lost = || io::Error::other(format!("{} was ended meanwhile, or /dev/shm is full", server.name));
                let state = state::read(self.states, &server.name)?.ok_or_else(lost)?;
                // The pid of a keeper that has ended may be another process's by now.
                let addresses =
                    if state.exit.is_none() { ports::addresses_below(state.start.keeper) } else { Vec::new() };
                let mut ports: Vec<u16> = addresses.iter().map(SocketAddr::port).collect();
                ports.dedup();
                if state.exit.is_some() {
                    first_exit.get_or_insert_with(Instant::now);
                } else if ports.is_empty() && age.is_young(server, &state.start) {
                    is_settled = false;
                }
                reports.push(Report { name: server.name.clone(), ports, ..report_of(&state, *change) });
            }
            if is_settled || first_exit.is_some_and(|time| time.elapsed() > WAIT_AFTER_EXIT) {
                return Ok(reports);
            }
            drop(lock);
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Makes requests take turns, so that two at once start one server.
    fn lock(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.states)?;
        let directory = File::open(self.states)?;
        directory.lock().map(|()| directory)
    }
}

fn report_of(state: &State, change: Option<Change>) -> Report {
    Report { name: state.start.name.clone(), exit: state.exit.clone(), ports: Vec::new(), change }
}

/// The reports for those of the servers that ran until this request.
fn ended(servers: &[State]) -> Vec<Report> {
    servers.iter().filter(|state| state.exit.is_none()).map(|state| report_of(state, Some(Change::Ended))).collect()
}

/// Kills what is left in the session of a keeper that was killed. Returns whether there was anything.
fn kill_orphans(keeper: i32) -> bool {
    let session: Vec<_> =
        processes::all().filter(|process| process.session == keeper && process.state != 'Z').collect();
    // A session with a leader is another one, whose leader has been given the same pid.
    if session.iter().any(|process| process.pid == keeper) {
        return false;
    }
    let own = session.iter().filter(|process| processes::is_of_this_container(process.pid.unsigned_abs()));
    own.filter(|process| signals::try_send(process.pid, libc::SIGKILL).is_ok()).count() > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_left_alone_only_if_it_runs_as_wanted() {
        for (running, restarts, expected) in [
            (None, false, Some(Change::Started)),
            (None, true, Some(Change::Started)),
            (Some("now"), false, None),
            (Some("now"), true, Some(Change::Restarted)),
            (Some("earlier"), false, Some(Change::Updated)),
        ] {
            let wanted = Wanted { name: "web".into(), command: "serve".into(), version: "now".into(), restarts };
            assert_eq!(change_for(&wanted, running), expected);
        }
    }
}
