//! Runs the sync on a thread of its own: for commands as they start and end, and between those as files change.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};

use super::report::{Progress, Report};
use super::{Moment, Replica, Syncer, deletions};
use crate::common::sys::poll::{self, Interest};
use crate::host::state::lock::{Lock, Mode};

/// How long to wait for more changes, because a save or a build touches several files that should travel together.
const GATHER: Duration = Duration::from_millis(40);
/// How often to scan while a command runs and one side has no watcher.
const SCAN_INTERVAL: Duration = Duration::from_millis(500);
/// How long to wait for the lock. The broker of an earlier build may be finishing a round.
const LOCK_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Answer {
    pub takes_notices: bool,
    /// Receives the report, or the reason that the sync has ended.
    pub give: Box<dyn FnOnce(Result<Report, String>) + Send>,
}

/// The sync ends when this is dropped.
pub struct Service {
    requests: mpsc::Sender<(Moment, Option<Answer>)>,
    wake: UnixStream,
    pub progress: Arc<Progress>,
}

impl Service {
    /// `socket` leads to the remote side. `lock` keeps two brokers from syncing one workspace at once.
    pub fn start(socket: UnixStream, replica: Replica, lock: Lock) -> io::Result<Self> {
        let ((requests, asked), (wake, woken)) = (mpsc::channel(), UnixStream::pair()?);
        wake.set_nonblocking(true)?;
        let service = Self { requests, wake, progress: Arc::default() };
        let progress = Arc::clone(&service.progress);
        std::thread::Builder::new().name("sync".into()).spawn(move || {
            let locked = lock.take(Mode::Exclusive, LOCK_TIMEOUT).map_err(io::Error::other);
            let served = locked.and_then(|_lock| serve(Syncer::new(socket, replica, progress)?, &asked, &woken));
            if let Err(error) = served {
                log::error!("the file sync has ended: {}", describe(&error));
                asked.iter().filter_map(|(_, answer)| answer).for_each(|answer| (answer.give)(Err(describe(&error))));
            }
        })?;
        Ok(service)
    }

    /// Each `Start` must be followed by an `End`.
    pub fn ask(&self, moment: Moment, answer: Option<Answer>) {
        let _ = self.requests.send((moment, answer));
        let _ = (&self.wake).write(&[0]);
    }
}

fn serve(
    mut syncer: Syncer,
    asked: &mpsc::Receiver<(Moment, Option<Answer>)>,
    mut woken: &UnixStream,
) -> io::Result<()> {
    // The first round waits for a command, which shows its progress.
    let mut due: Option<Instant> = None;
    loop {
        let (moment, answer) = match asked.try_recv() {
            Ok(request) => request,
            Err(TryRecvError::Disconnected) => return Ok(()),
            Err(TryRecvError::Empty) if due.is_some_and(|due| due <= Instant::now()) => (Moment::Meanwhile, None),
            Err(TryRecvError::Empty) => {
                syncer.peer.listen()?;
                let soon = (syncer.tree.has_news() || syncer.peer.has_news).then(|| Instant::now() + GATHER);
                due = due.into_iter().chain(soon).min();
                let sides = [woken.as_fd(), syncer.peer.wire.as_fd()].into_iter().chain(syncer.tree.events());
                let watched: Vec<(BorrowedFd<'_>, Interest)> = sides.map(|it| (it, Interest::Read)).collect();
                let timeout = due.map(|due| due.saturating_duration_since(Instant::now()));
                if poll::wait(&watched, timeout)?[0] && woken.read(&mut [0; 64])? == 0 {
                    return Ok(());
                }
                continue;
            }
        };
        let settled = syncer.settle(moment);
        if let Some(answer) = answer {
            (answer.give)(settled.as_ref().map(|()| syncer.report(answer.takes_notices)).map_err(describe));
        }
        settled?;
        let is_watched = syncer.is_watched_remotely && syncer.tree.events().is_some();
        let scan = (!is_watched && syncer.commands > 0).then_some(SCAN_INTERVAL);
        // The deletions that have emptied a directory wait for a command to start or end.
        let hold = if syncer.held.is_some() && !syncer.was_emptied { Some(deletions::HOLD / 4) } else { None };
        let wait = scan.into_iter().chain(hold).min();
        due = wait.map(|wait| Instant::now() + wait);
    }
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => "the link has gone silent".into(),
        io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
            "the link was cut".into()
        }
        _ => error.to_string(),
    }
}
