//! Starts the clearer: a short-lived process that ends what one removed worktree has left running.
//!
//! It starts as the daemons do, and holds a lock, but has no socket. A worktree is marked once it is cleared, so work that
//! was cut short is taken up again by the next clearer.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{Daemon, Presence, Timeouts};
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::host::state::identity::{self, Identity};
use crate::host::state::lock::{Lock, Mode};
use crate::host::state::{Home, Result, files};

/// The first argument that selects the clearer's role. The workspace's id follows.
pub const ROLE: &str = "__clearer";
/// The extensions of the clearer's lock and of its mark. They are beside the workspace's identity, because the clearer
/// removes the workspace's directory in `run/`.
const LOCK: &str = "clearing";
const MARK: &str = "cleared";
/// How long anyone waits for a clearer, which may have a cluster or an engine that does not answer.
const TIMEOUT: Duration = Duration::from_secs(60);
/// How long one process lets pass before it starts the same clearer again, unless it needs that clearer's work.
const RESTART_PAUSE: Duration = Duration::from_secs(10);
/// How long a new worktree waits for the name of a removed one.
const NAME_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(20);

pub struct Clearer {
    pub daemon: Daemon,
    id: String,
}

impl Clearer {
    pub fn of(home: &Home, workspace_id: &str) -> Self {
        let daemon = Daemon {
            home: home.clone(),
            role: ROLE,
            workspace_id: Some(workspace_id.into()),
            socket: Default::default(),
            lock: home.workspace_file(workspace_id, LOCK),
            log: home.clearer_log(),
            timeouts: Timeouts::default(),
        };
        Self { daemon, id: workspace_id.into() }
    }

    /// Starts the clearer unless it runs, and does not wait for its work.
    pub fn start(&self, invocation: &Invocation) {
        if !self.runs() {
            self.daemon.start(invocation).or_log("start clearing a removed worktree away");
        }
    }

    /// Returns once the clearer has ended, or sooner if `is_far_enough`.
    fn wait(&self, is_far_enough: impl Fn() -> bool) {
        let deadline = Instant::now() + TIMEOUT;
        while self.runs() && !is_far_enough() && Instant::now() < deadline {
            std::thread::sleep(PAUSE);
        }
    }

    /// For a command that does the clearer's work itself.
    pub fn lock(&self) -> Result<Lock> {
        Lock::on_file(&self.daemon.lock)?.take(Mode::Exclusive, TIMEOUT)
    }

    /// Notes that nothing is left to do. The caller has the lock.
    pub fn mark_done(&self) -> Result<()> {
        files::write(&self.daemon.home.workspace_file(&self.id, MARK), b"", 0o600)
    }

    /// Removes the files that are kept beside the workspace's identity, except for the clearer's own.
    pub fn remove_other_files(&self) -> Result<()> {
        let stored = files::list(&self.daemon.home.workspaces())?;
        let others = stored.iter().filter(|file| {
            id_and_extension(file).is_some_and(|(id, kind)| id == self.id && !["json", LOCK, MARK].contains(&kind))
        });
        others.into_iter().try_for_each(|file| files::remove(file))
    }

    fn runs(&self) -> bool {
        self.daemon.presence() != Presence::Absent
    }
}

/// Starts a clearer for each removed worktree that has not been cleared, and returns those worktrees. With none, this
/// costs one listing of a directory, and a read and a `stat` for each checkout that is not marked.
pub fn start_all(home: &Home, invocation: &Invocation) -> Vec<Identity> {
    let stored = files::entries(&home.workspaces());
    let ids_with = |extension: &'static str| {
        stored.iter().filter_map(|file| id_and_extension(file)).filter(move |it| it.1 == extension).map(|it| it.0)
    };
    let cleared: HashSet<&str> = ids_with(MARK).collect();
    let unmarked = ids_with("json").filter(|id| !cleared.contains(id));
    let removed: Vec<Identity> = unmarked
        .filter_map(|id| Identity::with_id(home, id).ok().flatten())
        .filter(|identity| identity.presence(home) == identity::Presence::Removed)
        .collect();
    // One compose command comes here for each of its requests, and a clearer that cannot finish would fail each time.
    static STARTED: Mutex<Vec<(String, Instant)>> = Mutex::new(Vec::new());
    let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
    started.retain(|(_, time)| time.elapsed() < RESTART_PAUSE);
    for Identity { id, .. } in &removed {
        if started.iter().all(|(known, _)| known != id) {
            Clearer::of(home, id).start(invocation);
            started.push((id.clone(), Instant::now()));
        }
    }
    removed
}

/// Returns once a clearer has run to its end for each of these worktrees.
pub fn finish_all(home: &Home, removed: &[Identity], invocation: &Invocation) {
    let clearers: Vec<Clearer> = removed.iter().map(|identity| Clearer::of(home, &identity.id)).collect();
    clearers.iter().for_each(|clearer| clearer.start(invocation));
    clearers.iter().for_each(|clearer| clearer.wait(|| false));
}

/// As `start_all`, before the container of the workspace in `root` starts. A worktree that is added in place of a removed
/// one is to get the same URL, and that name is free only when the old container is gone.
pub fn make_way_for(home: &Home, root: &Path, invocation: &Invocation) {
    for removed in start_all(home, invocation).iter().filter(|it| it.root.file_name() == root.file_name()) {
        let deadline = Instant::now() + NAME_TIMEOUT;
        Clearer::of(home, &removed.id).wait(|| removed.dir(home).record().is_none() || Instant::now() > deadline);
    }
}

fn id_and_extension(file: &Path) -> Option<(&str, &str)> {
    file.file_name()?.to_str()?.split_once('.')
}
