//! Has a command wait for the file sync as it starts and as it ends, and tells its caller how that went.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use super::broker;
use super::{Result, RunError};
use crate::common::model::backend::Files;
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::record::Record;
use crate::common::model::report::{self, Failure};
use crate::common::proto::frames;
use crate::common::sync::wire::GitActivity;
use crate::common::sys::signals::Override;
use crate::host::daemon::broker::{AnyBroker, BrokerRequest};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::sync::report::{Notice, Paths, Report, Transfer, Update};
use crate::host::target::bundle::build_id;
use crate::host::target::running;

/// How long the broker may be silent. It sends progress several times a second while it works.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a broker that replaces another may take to listen.
const SUCCESSOR_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const SILENT_BROKER: &str = "the workspace's broker does not answer";
/// Progress is shown once a sync has taken this long.
const QUIET_WAIT: Duration = Duration::from_secs(1);
const QUIET_WAIT_WITHOUT_TERMINAL: Duration = Duration::from_secs(10);

/// While this lives, the broker counts a command as running.
pub struct Synced {
    socket: UnixStream,
    dir: WorkspaceDir,
    request: BrokerRequest,
    /// The files that could not be fetched before the command started. The command does not fail because of them.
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
    /// Asks the broker for a sync without waiting for it. Returns `None` if the container sees the host's files.
    pub fn ask(dir: &WorkspaceDir, record: &Record) -> Result<Option<Self>> {
        Self::open(dir, record, false)
    }

    /// Like `ask` and then `start`, for a call to the host.
    pub fn for_call(dir: &WorkspaceDir, record: &Record) -> Result<Option<Self>> {
        let Some(mut synced) = Self::open(dir, record, true)? else { return Ok(None) };
        synced.start(false)?;
        Ok(Some(synced))
    }

    fn open(dir: &WorkspaceDir, record: &Record, is_call: bool) -> Result<Option<Self>> {
        if !record.spec.files.is_synced() {
            return Ok(None);
        }
        let request = BrokerRequest::Sync { container: record.id.clone(), is_call };
        let socket = send(dir, &request)?;
        Ok(Some(Self { socket, dir: dir.clone(), request, not_fetched: None }))
    }

    /// Returns once the container has all of the host's changes.
    pub fn start(&mut self, is_first: bool) -> Result<()> {
        let report = wait(&mut self.socket, is_first).map_err(RunError::SyncEnded)?;
        warn_of(&report.notices);
        self.not_fetched = report.not_fetched;
        if let Some(paths) = &self.not_fetched {
            report::warn(RunError::NotFetched(paths.clone()));
        }
        report.not_sent.map_or(Ok(()), |paths| Err(RunError::NotSent(paths)))
    }

    /// Like `start`, but if files that root made are in the way, gives them to the user and tries again.
    pub fn start_past_root(&mut self, is_first: bool, record: &Record, invocation: &Invocation) -> Result<()> {
        match self.start(is_first) {
            Err(RunError::NotSent(paths)) if is_denied(&paths) && give_to_user(record, invocation) => {
                self.socket = send(&self.dir, &self.request)?;
                self.start(is_first)
            }
            started => started,
        }
    }

    /// Returns once the host has all of the command's changes.
    pub fn end(mut self) -> Result<()> {
        let _broker_may_be_gone = Override::ignore(libc::SIGPIPE);
        let report = match self.finish() {
            // Asking a silent broker again would only double the wait.
            Err(cause) if cause != SILENT_BROKER => self.through_successor().ok_or(cause),
            finished => finished,
        };
        let mut report = report.map_err(RunError::SyncCut)?;
        let undone = report.notices.extract_if(.., |notice, _| notice.is_failure()).next();
        warn_of(&report.notices);
        if let Some(paths) = report.not_sent {
            report::warn(RunError::NotSent(paths));
        }
        let is_new = |paths: &Paths| self.not_fetched.as_ref() != Some(paths);
        if let Some(paths) = report.not_fetched.filter(is_new) {
            return Err(RunError::NotFetched(paths));
        }
        undone.map_or(Ok(()), |(notice, paths)| Err(RunError::Refused(describe(notice, &paths))))
    }

    fn finish(&mut self) -> std::result::Result<Report, String> {
        let _ = self.socket.write_all(&[0]);
        wait(&mut self.socket, false)
    }

    /// Finishes through the broker that has replaced the command's own, as happens at an upgrade.
    fn through_successor(&mut self) -> Option<Report> {
        let deadline = Instant::now() + SUCCESSOR_TIMEOUT;
        self.socket = loop {
            if let Some(socket) = AnyBroker::all(&self.dir).find_map(|broker| broker.open(&self.request).ok()) {
                break socket;
            }
            // A broker holds its lock for a while before it listens.
            if !broker::runs(&self.dir, &build_id()) || Instant::now() > deadline {
                return None;
            }
            std::thread::sleep(Duration::from_millis(50));
        };
        warn_of(&wait(&mut self.socket, false).ok()?.notices);
        self.finish().ok()
    }
}

pub(super) fn send(dir: &WorkspaceDir, request: &BrokerRequest) -> Result<UnixStream> {
    broker::send(dir, request).map_err(|error| RunError::Unreachable(error.to_string()))
}

/// Whether a file could not be read or written for lack of permission. The cause arrives only as text.
pub(super) fn is_denied(paths: &Paths) -> bool {
    [libc::EACCES, libc::EPERM].iter().any(|code| paths.detail.ends_with(&format!("(os error {code})")))
}

/// Gives the user the files that root has made in the synced directories, so that the sync can read and change them.
/// Returns whether that worked.
pub(super) fn give_to_user(record: &Record, invocation: &Invocation) -> bool {
    let (Files::Synced(layout), Some(supervisor)) = (&record.spec.files, record.transport.supervisor()) else {
        return false;
    };
    let argv = [supervisor, &["give-to-user".into(), serde_json::json!(layout).to_string()]].concat();
    running::exec_as_root(record, argv, invocation).or_log("give root's files to the user").unwrap_or(false)
}

/// Shows the progress of a round, and returns its report or why the sync has ended.
pub(super) fn wait(socket: &mut UnixStream, is_first: bool) -> std::result::Result<Report, String> {
    let is_terminal = io::stderr().is_terminal();
    let quiet = if is_terminal { QUIET_WAIT } else { QUIET_WAIT_WITHOUT_TERMINAL };
    let (mut next, mut bar) = (Instant::now() + if is_first { Duration::ZERO } else { quiet }, None);
    let _ = socket.set_read_timeout(Some(SILENCE_TIMEOUT));
    let ended = loop {
        match frames::read_one(socket) {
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
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break Err(SILENT_BROKER.into()),
            Err(_) => break Err("the broker went away".into()),
        }
    };
    if let Some(bar) = bar {
        bar.finish_and_clear();
    }
    ended
}

pub(super) fn warn_of(notices: &BTreeMap<Notice, Paths>) {
    notices.iter().for_each(|(notice, paths)| report::warn(describe(*notice, paths)));
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("dual: syncing {msg} files {wide_bar} {bytes}/{total_bytes}");
    ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// The message and the hint for a notice.
fn describe(notice: Notice, paths: &Paths) -> Failure {
    let detail = &paths.detail;
    let (message, hint) = match notice {
        Notice::Conflict => (
            format!(
                "conflict: both sides changed {paths}; dual kept the host's version, and saved the container's beside it as {detail}"
            ),
            "compare the two files, and then delete the saved one",
        ),
        Notice::StaysRemote => (
            format!("the container's change to {paths} does not come back to the host"),
            "dual never brings back its own settings, or a file or link that leads outside the workspace; change those on the host",
        ),
        Notice::PutBack => (
            format!(
                "{paths} disappeared from the container while no command ran, so dual copied them from the host again"
            ),
            "to remove them permanently, delete them on the host",
        ),
        Notice::Emptied => (
            format!(
                "every file of the workspace disappeared from the container, so dual kept {paths} on the host and copied them to the container again"
            ),
            "to remove them permanently, delete them on the host",
        ),
        Notice::DatabaseConflict => (
            format!(
                "conflict: the host changed the database {paths} while it was open in the container; dual kept the container's version, and saved the host's beside it as {detail}"
            ),
            "delete the saved version if the host only read the database",
        ),
        Notice::OpenRemotely => (
            format!("{paths} is open for writing in the container, so the host's change to it is not there yet"),
            "the change follows when the program closes the file",
        ),
        Notice::OpenOnHost => (
            format!("{paths} is open for writing on the host, so it is not deleted there yet"),
            "it is deleted when the program closes it, unless it has changed by then",
        ),
        Notice::OwnRepository => (
            format!(
                "the new repository {paths} is only in the container, and is lost when the container is removed; only its working files are synced to the host"
            ),
            "to keep a repository, run `git init` or `git clone` on the host",
        ),
        Notice::GitRefused => return GitActivity::explain(detail),
        Notice::GitUndone => (
            format!("git's data goes only from the host to the container, so the change to {paths} was undone"),
            "run the git command on the host",
        ),
        Notice::Unreadable => {
            (format!("cannot sync {paths}: {detail}"), "make it readable, or list it in `anonymous_volumes`")
        }
    };
    Failure::new(message).hint(hint)
}
