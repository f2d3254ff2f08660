//! Notices that a worktree has been removed, and starts its clearer: from the worktree's own daemons, and whenever a
//! stack starts something.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;

use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::host::daemon::clearer::{self, Clearer};
use crate::host::docker::owner::Owner;
use crate::host::router::whereabouts::Whereabouts;
use crate::host::state::Home;
use crate::host::state::identity::Presence;

/// A clearer ends the daemon that started it. If the daemon still runs after this long, the clearer has failed or was
/// killed. The pause doubles up to the second value, because the engine may be away for long.
const FIRST_RETRY: Duration = Duration::from_secs(2);
const LAST_RETRY: Duration = Duration::from_secs(300);

/// A daemon's watch over its own workspace.
pub struct RemovalWatch {
    home: Home,
    workspace_id: String,
    whereabouts: RefCell<Whereabouts>,
    /// When a clearer was last started, and the pause before the next.
    last_start: Cell<Option<(Instant, Duration)>>,
}

impl RemovalWatch {
    pub fn new(home: &Home, workspace_id: &str, root: &Path) -> Self {
        let whereabouts = RefCell::new(Whereabouts::new(home, workspace_id, root));
        Self { home: home.clone(), workspace_id: workspace_id.into(), whereabouts, last_start: Cell::new(None) }
    }

    /// Starts the clearer if the workspace has been removed. While the workspace is there, this costs one `stat`.
    pub fn check(&self, invocation: &Invocation) {
        let mut whereabouts = self.whereabouts.borrow_mut();
        whereabouts.check();
        let pause = match self.last_start.get() {
            _ if whereabouts.presence != Presence::Removed => return,
            Some((time, pause)) if time.elapsed() < pause => return,
            Some((_, pause)) => LAST_RETRY.min(pause * 2),
            None => FIRST_RETRY,
        };
        self.last_start.set(Some((Instant::now(), pause)));
        let (clearer, invocation) = (Clearer::of(&self.home, &self.workspace_id), invocation.clone());
        spawn_blocking(move || clearer.start(&invocation));
    }
}

impl Owner {
    /// Makes an attempt to start something, while the removed worktrees are cleared in the background. They may still
    /// hold a subnet, a port or a volume, so an attempt that `has_failed` is made once more after they are cleared.
    pub async fn while_clearing<T>(&self, mut attempt: impl AsyncFnMut() -> T, has_failed: impl Fn(&T) -> bool) -> T {
        let (home, invocation) = (self.home.clone(), self.invocation.clone());
        let started = spawn_blocking(move || clearer::start_all(&home, &invocation)).await;
        let removed = started.or_log("look for removed worktrees").unwrap_or_default();
        let outcome = attempt().await;
        if removed.is_empty() || !has_failed(&outcome) {
            return outcome;
        }
        drop(outcome);
        let (home, invocation) = (self.home.clone(), self.invocation.clone());
        let finishing = spawn_blocking(move || clearer::finish_all(&home, &removed, &invocation));
        finishing.await.or_log("wait until the removed worktrees are cleared");
        attempt().await
    }
}
