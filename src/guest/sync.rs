//! The container's side of the file sync. It reports what changes here, does what the host asks, and decides nothing.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::common::sync::wire::{BATCH, Reply, Request, Wire};
use crate::common::sync::{Outcome, Rules, Tree, Writers};
use crate::common::sys::poll::{self, Interest};

/// The host takes a long silence for a dead link.
const BUSY_INTERVAL: Duration = Duration::from_secs(2);

struct Agent {
    wire: Wire,
    tree: Tree,
    outcomes: Vec<Outcome>,
    has_told_news: bool,
}

/// Returns when the host hangs up.
pub fn serve(socket: UnixStream) -> io::Result<()> {
    let mut wire = Wire::new(socket)?;
    let Request::Begin(layout) = wire.receive()? else { return Err(io::ErrorKind::InvalidData.into()) };
    let tree = Tree::new(Rules::new(&layout).map_err(io::Error::other)?);
    let mut agent = Agent { wire, tree, outcomes: Vec::new(), has_told_news: false };
    loop {
        if let Err(error) = agent.next_request().and_then(|request| agent.answer(request)) {
            let _ = agent.wire.send(&Reply::Failed(error.to_string()));
            return Err(error);
        }
    }
}

impl Agent {
    fn next_request(&mut self) -> io::Result<Request> {
        while !self.wire.has_unread() {
            self.wire.flush()?;
            let events = self.tree.events().filter(|_| !self.has_told_news);
            let watched: Vec<(BorrowedFd<'_>, Interest)> =
                [self.wire.as_fd()].into_iter().chain(events).map(|it| (it, Interest::Read)).collect();
            if poll::wait(&watched, None)?[0] {
                break;
            }
            if self.tree.has_news() {
                self.has_told_news = true;
                self.wire.send(&Reply::News)?;
            }
        }
        self.wire.receive()
    }

    fn answer(&mut self, request: Request) -> io::Result<()> {
        match request {
            Request::Begin(_) => return Err(io::ErrorKind::InvalidData.into()),
            Request::Look { is_final } => self.look((!is_final).then_some(open_for_writing))?,
            Request::Apply(step) => {
                let mut staged = step.content().map(|file| (self.tree.stage(&step.name), file.size));
                if let Some((staged, size)) = &mut staged {
                    self.wire.receive_content(*size, |bytes| staged.write(bytes))?;
                }
                self.outcomes.push(self.tree.apply(&step, staged.map(|(staged, _)| staged)));
            }
            Request::Rename(name, to) => self.outcomes.push(self.tree.rename(&name, &to)),
            Request::Recheck(name) => self.tree.recheck(&name),
            Request::Finish => self.wire.send(&Reply::Outcomes(std::mem::take(&mut self.outcomes)))?,
            Request::Fetch(files) => {
                for (name, size) in files {
                    self.wire.send(&Reply::Content)?;
                    self.wire.send_content(self.tree.open(&name).map(|file| file.take(size)), |_| {})?;
                }
            }
        }
        Ok(())
    }

    fn look(&mut self, writers: Option<Writers>) -> io::Result<()> {
        let (wire, mut last) = (&mut self.wire, Instant::now());
        let mut tick = || {
            if last.elapsed() > BUSY_INTERVAL {
                last = Instant::now();
                let _ = wire.send(&Reply::Busy).and_then(|()| wire.flush());
            }
        };
        let changes = self.tree.look(writers, &mut tick)?;
        changes.chunks(BATCH).try_for_each(|batch| self.wire.send(&Reply::Changes(batch.into())))?;
        let mut unreadable = self.tree.new_problems();
        unreadable.truncate(BATCH);
        self.has_told_news = false;
        self.wire.send(&Reply::Looked { is_watched: self.tree.events().is_some(), unreadable })
    }
}

/// The link for a descriptor has the owner's write bit if the file is open for writing.
fn open_for_writing() -> BTreeSet<PathBuf> {
    let entries = |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten();
    let processes = entries("/proc".into()).filter(|it| it.file_name().as_encoded_bytes()[0].is_ascii_digit());
    let descriptors = processes.flat_map(|process| entries(process.path().join("fd")));
    let writable = descriptors.filter(|link| link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0));
    writable.filter_map(|link| link.path().read_link().ok()).collect()
}
