//! Has a command wait for the file sync as it starts and as it ends, and tells its caller how that went.

use std::io::{self, IsTerminal, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use super::broker::{self, Request};
use super::{Result, RunError};
use crate::common::model::record::Record;
use crate::common::model::report::{self, Failure};
use crate::common::proto::frames;
use crate::common::sys::signals::Override;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::sync::report::{Notice, Paths, Report, Transfer, Update};
use crate::host::target::bundle::build_id;

/// The broker speaks several times a second while it works.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// A wait is shown from here on.
const QUIET_WAIT: Duration = Duration::from_secs(1);
const QUIET_WAIT_WITHOUT_TERMINAL: Duration = Duration::from_secs(10);

/// While this lives, the broker counts a command as running.
pub struct Synced {
    socket: UnixStream,
    dir: WorkspaceDir,
    request: Request,
    /// What could not come back before the command is not its failure.
    not_fetched: Option<Paths>,
}

/// Runs the work between two syncs, if the container has a copy of the files.
pub fn around<T>(dir: &WorkspaceDir, record: &Record, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(mut synced) = Synced::ask(dir, record)? else { return work() };
    synced.start(false)?;
    let done = work()?;
    synced.end().map(|()| done)
}

impl Synced {
    /// The broker goes to work while the caller does. `None` if the container sees the host's files.
    pub fn ask(dir: &WorkspaceDir, record: &Record) -> Result<Option<Self>> {
        Self::open(dir, record, false)
    }

    /// For a call to the host. It has started when this returns.
    pub fn for_call(dir: &WorkspaceDir, record: &Record) -> Result<Option<Self>> {
        let mut synced = Self::open(dir, record, true)?;
        synced.iter_mut().try_for_each(|synced| synced.start(false)).map(|()| synced)
    }

    fn open(dir: &WorkspaceDir, record: &Record, is_call: bool) -> Result<Option<Self>> {
        if record.spec.synced.is_none() {
            return Ok(None);
        }
        let request = Request::Sync { container: record.id.clone(), is_call };
        let socket = broker::send(&dir.broker_socket(&build_id()), &request);
        let socket = socket.map_err(|error| RunError::Unreachable(error.to_string()))?;
        Ok(Some(Self { socket, dir: dir.clone(), request, not_fetched: None }))
    }

    /// Returns once the container has all of the host's changes.
    pub fn start(&mut self, is_first: bool) -> Result<()> {
        let report = self.wait(is_first).map_err(RunError::SyncEnded)?;
        self.not_fetched = report.not_fetched;
        self.not_fetched.iter().for_each(|paths| report::warn(RunError::NotFetched(paths.clone())));
        report.not_sent.map_or(Ok(()), |paths| Err(RunError::NotSent(paths)))
    }

    /// Returns once the host has all of the command's.
    pub fn end(mut self) -> Result<()> {
        let _broker_may_be_gone = Override::ignore(libc::SIGPIPE);
        let report = self.finish().or_else(|cause| self.through_successor().ok_or(cause));
        let report = report.map_err(RunError::SyncCut)?;
        report.not_sent.into_iter().for_each(|paths| report::warn(RunError::NotSent(paths)));
        let is_new = |paths: &Paths| self.not_fetched.as_ref() != Some(paths);
        report.not_fetched.filter(is_new).map_or(Ok(()), |paths| Err(RunError::NotFetched(paths)))
    }

    fn finish(&mut self) -> std::result::Result<Report, String> {
        let _ = self.socket.write_all(&[0]);
        self.wait(false)
    }

    /// After an upgrade, another build's broker has the sync.
    fn through_successor(&mut self) -> Option<Report> {
        let own = self.dir.broker_socket(&build_id());
        let mut others = self.dir.broker_sockets().filter(|socket| *socket != own);
        self.socket = others.find_map(|socket| broker::send(&socket, &self.request).ok())?;
        drop(others);
        self.wait(false).and_then(|_| self.finish()).ok()
    }

    fn wait(&mut self, is_first: bool) -> std::result::Result<Report, String> {
        let is_terminal = io::stderr().is_terminal();
        let quiet = if is_terminal { QUIET_WAIT } else { QUIET_WAIT_WITHOUT_TERMINAL };
        let (mut next, mut bar) = (Instant::now() + if is_first { Duration::ZERO } else { quiet }, None);
        let _ = self.socket.set_read_timeout(Some(SILENCE_TIMEOUT));
        let ended = loop {
            match frames::read_one(&mut self.socket) {
                Ok(Update::Progress(transfer)) if Instant::now() < next || transfer.files == 0 => {}
                Ok(Update::Progress(Transfer { files, total, done })) if is_terminal => {
                    let bar = bar.get_or_insert_with(new_bar);
                    bar.set_message(files.to_string());
                    bar.set_length(total);
                    bar.set_position(done);
                }
                Ok(Update::Progress(Transfer { files, total, done })) => {
                    report::note(format!("syncing {files} files: {} of {}", HumanBytes(done), HumanBytes(total)));
                    next = Instant::now() + quiet;
                }
                Ok(Update::Done(report)) => break Ok(report),
                Ok(Update::Ended(cause)) => break Err(cause),
                Err(_) => break Err("the broker went away".into()),
            }
        };
        bar.iter().for_each(ProgressBar::finish_and_clear);
        ended.inspect(|report| report.notices.iter().for_each(|(notice, paths)| report::warn(tell(*notice, paths))))
    }
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("dual: syncing {msg} files {wide_bar} {bytes}/{total_bytes}");
    ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

fn tell(notice: Notice, paths: &Paths) -> Failure {
    let detail = &paths.detail;
    let (message, hint) = match notice {
        Notice::Conflict => (
            format!("conflict: both sides changed {paths}; the host's stays, and the other is beside it as {detail}"),
            "compare the two, and delete the copy",
        ),
        Notice::StaysRemote => (
            format!("the container's change to {paths} does not come back to the host"),
            "dual's files, git's config and hooks, and what lies or links outside the workspace never do; change them on the host",
        ),
        Notice::PutBack => (
            format!("the container lost {paths}, though not to a command, and has the host's again"),
            "to delete them for good, do so on the host",
        ),
        Notice::Unreadable => {
            (format!("cannot sync {paths}: {detail}"), "make it readable, or list it in `anonymous_volumes`")
        }
    };
    Failure::new(message).hint(hint)
}
