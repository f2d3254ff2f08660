//! The container's side of the file sync. It reports what changes here, does what the host asks, and decides nothing.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::git_trace::GitTrace;
use crate::common::model::logs::OrLog;
use crate::common::sync::wire::{BATCH, ScanSummary, SyncReply, SyncRequest, Wire};
use crate::common::sync::{Name, Postpone, Rules, Side, StepOutcome, Tree, writers};
use crate::common::sys::poll::{self, Interest};
use crate::common::sys::processes;

/// How often to send `Busy` during long work, because the host takes a long silence for a dead link.
const BUSY_INTERVAL: Duration = Duration::from_secs(2);
/// How long processes that were killed may take to end.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

struct Agent {
    wire: Wire,
    tree: Tree,
    outcomes: Vec<StepOutcome>,
    has_told_news: bool,
    git_trace: Option<GitTrace>,
}

/// Returns when the host hangs up.
pub fn serve(socket: UnixStream) -> io::Result<()> {
    let mut wire = Wire::new(socket)?;
    let SyncRequest::Begin(layout) = wire.receive()? else { return Err(io::ErrorKind::InvalidData.into()) };
    let mut tree = Tree::new(Rules::new(&layout).map_err(io::Error::other)?, Side::Remote);
    tree.make_git_roots_read_only().or_log("make the git directory read-only");
    let git_trace = GitTrace::listen().or_log("listen for git's trace");
    let mut agent = Agent { wire, tree, outcomes: Vec::new(), has_told_news: false, git_trace };
    loop {
        if let Err(error) = agent.next_request().and_then(|request| agent.answer(request)) {
            let _ = agent.wire.send(&SyncReply::Failed(error.to_string()));
            return Err(error);
        }
    }
}

impl Agent {
    fn next_request(&mut self) -> io::Result<SyncRequest> {
        while !self.wire.has_unread() {
            self.wire.flush()?;
            let events = if self.has_told_news { None } else { self.tree.events() };
            let watched: Vec<(BorrowedFd<'_>, Interest)> =
                [self.wire.as_fd()].into_iter().chain(events).map(|it| (it, Interest::Read)).collect();
            if poll::wait(&watched, None)?[0] {
                break;
            }
            if self.tree.has_news() {
                self.has_told_news = true;
                self.wire.send(&SyncReply::News)?;
            }
        }
        self.wire.receive()
    }

    fn answer(&mut self, request: SyncRequest) -> io::Result<()> {
        match request {
            SyncRequest::Begin(_) => return Err(io::ErrorKind::InvalidData.into()),
            SyncRequest::Scan(postpone) => self.scan(postpone)?,
            SyncRequest::Apply { step, kept } => {
                let mut staged = step.content().map(|file| (self.tree.stage(&step.name, kept), file.size));
                if let Some((staged, size)) = &mut staged {
                    self.wire.receive_content(*size, |bytes| staged.write(bytes))?;
                }
                self.outcomes.push(self.tree.apply(&step, staged.map(|(staged, _)| staged)));
            }
            SyncRequest::Rename(name, to) => self.outcomes.push(self.tree.rename(&name, &to)),
            SyncRequest::Recheck(name) => self.tree.recheck(&name),
            SyncRequest::Finish => self.wire.send(&SyncReply::Outcomes(std::mem::take(&mut self.outcomes)))?,
            SyncRequest::Fetch(files) => {
                for (name, size, had) in files {
                    let content = self.tree.content(&name, size, had.as_ref(), &mut heartbeat(&mut self.wire));
                    self.wire.send(&SyncReply::Content { kept: content.kept })?;
                    self.wire.send_content(content.rest, |_| {})?;
                }
            }
            SyncRequest::PrepareRemoval { ends_commands } => {
                if ends_commands {
                    end_commands(&self.tree.rules.roots);
                }
                self.tree.retry_problems();
            }
        }
        Ok(())
    }

    fn scan(&mut self, postpone: Postpone) -> io::Result<()> {
        let changes = self.tree.scan(postpone, &mut heartbeat(&mut self.wire))?;
        changes.chunks(BATCH).try_for_each(|batch| self.wire.send(&SyncReply::Changes(batch.into())))?;
        self.has_told_news = false;
        self.wire.send(&SyncReply::Scanned(ScanSummary {
            is_watched: self.tree.is_watched(),
            unreadable: self.tree.new_problems().into_iter().take(BATCH).collect(),
            still_open: self.tree.still_open().iter().take(BATCH).cloned().collect(),
            git: self.git_trace.as_ref().map(GitTrace::take).unwrap_or_default(),
        }))
    }
}

/// Returns a function to call often during long work. It ignores a failed link, which the next reply will notice.
fn heartbeat(wire: &mut Wire) -> impl FnMut() {
    let mut last = Instant::now();
    move || {
        if last.elapsed() > BUSY_INTERVAL {
            last = Instant::now();
            let _ = wire.send(&SyncReply::Busy).and_then(|()| wire.flush());
        }
    }
}

/// Kills this container's processes that work in the synced directories, which the container's removal would do anyway.
/// Then nothing is written after the last scan, and a database's files are all from one moment.
fn end_commands(roots: &[Name]) {
    let may_write = |&pid: &i32| {
        let is_inside = processes::working_directory(pid).is_some_and(|path| writers::within(&path, roots).is_some());
        (is_inside || !writers::of_process(pid, roots).is_empty())
            && processes::is_of_this_container(pid.unsigned_abs())
            && !processes::runs_this_program(pid)
    };
    let deadline = Instant::now() + KILL_TIMEOUT;
    loop {
        let pids: Vec<i32> = processes::all().map(|process| process.pid).filter(may_write).collect();
        if pids.is_empty() || Instant::now() > deadline {
            return;
        }
        for pid in pids.into_iter().filter_map(Pid::from_raw) {
            // It may have ended by itself.
            let _ = kill_process(pid, Signal::KILL);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
