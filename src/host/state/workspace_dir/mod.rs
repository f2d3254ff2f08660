//! One workspace's directory under `$DUAL_HOME/run`: its record, locks, socket and ports.

mod last_use;
mod marks;

use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::marks::Once;
use super::lock::{BRIEF_WAIT, Lock, Mode};
use super::store::Store;
use super::{Home, Result, StateError, Stored, files, sha256};
use crate::common::model::record::{self, Record};
use crate::common::model::report;

/// Another command may be building an image, or running a long `setup`.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(3600);
/// When a caller with no terminal is told what it waits for.
const QUIET_WAIT: Duration = Duration::from_secs(30);

const INHERITED_VOLUMES: Stored =
    Stored { says: "which volumes a removed container had", without_it: "the next container then gets empty volumes" };
const UNNAMED_VOLUMES: Stored = Stored {
    says: "which unnamed volumes a removed container of the stack had",
    without_it: "`dual prune --data` then leaves those volumes",
};

#[derive(Debug, Clone)]
pub struct WorkspaceDir {
    /// Also the name of the workspace's container, when dual makes it.
    pub id: String,
    pub directory: PathBuf,
    pub home: Home,
    /// The workspace's first directory and its directory now, if they differ.
    moved: Option<(PathBuf, PathBuf)>,
}

impl WorkspaceDir {
    pub fn named(home: &Home, id: &str) -> Self {
        Self { id: id.into(), directory: home.run().join(id), home: home.clone(), moved: None }
    }

    pub(super) fn moved(self, first_root: &Path, root: &Path) -> Self {
        Self { moved: (first_root != root).then(|| (first_root.into(), root.into())), ..self }
    }

    /// The directories that are there. To list workspaces, use `Identity::all`.
    pub fn all(home: &Home) -> Vec<Self> {
        let directories = files::entries(&home.run());
        let ids = directories.iter().filter_map(|directory| directory.file_name()?.to_str());
        ids.filter(|id| id.starts_with("dual-")).map(|id| Self::named(home, id)).collect()
    }

    /// The part that the container can write: its sockets are here.
    pub fn shared(&self) -> PathBuf {
        self.directory.join("shared")
    }

    /// The log of one of the workspace's daemons on the host. The supervisor's is in `shared`.
    pub fn log(&self, daemon: &str) -> PathBuf {
        self.directory.join(format!("{daemon}.log"))
    }

    /// For a command that needs no directory, and must not find or leave files in another by mistake.
    pub fn empty_directory(&self) -> Result<PathBuf> {
        let path = self.directory.join("empty");
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o500).create(&path);
        made.map_err(StateError::writing("make", &path)).map(|()| path.clone())
    }

    pub fn record(&self) -> Option<Record> {
        self.read::<Record>("record.json").filter(|record| record.version == record::VERSION)
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        // A write waits for the disk twice, and a `dual up` that has nothing to do saves the same record again.
        if serde_json::to_value(record).is_ok_and(|new| self.read("record.json") == Some(new)) {
            return Ok(());
        }
        files::write_json(&self.directory.join("record.json"), record)
    }

    pub fn forget(&self) -> Result<()> {
        files::remove(&self.directory.join("record.json"))
    }

    /// The file that says what the host and that container last had in common. Only the latest few such files are kept.
    pub fn sync_journal(&self, container: &str) -> PathBuf {
        let own = self.directory.join(format!("{:.16}.journal", sha256(container)));
        let mut others = files::entries(&self.directory);
        others.retain(|file| file.extension() == own.extension() && *file != own);
        others.sort_by_cached_key(|file| file.metadata().and_then(|file| file.modified()).ok());
        others.iter().rev().skip(2).for_each(|old| drop(files::remove(old)));
        own
    }

    /// The name of the volume that is mounted at `target`. It stays the same when the workspace is moved.
    pub fn volume_name(&self, target: &Path) -> String {
        let target = match &self.moved {
            Some((first_root, root)) => before_move(target, first_root, root),
            None => target.into(),
        };
        format!("{}-{:.8}", self.id, sha256(target.as_os_str().as_bytes()))
    }

    /// The volumes that the engine named itself, by where they are mounted. Only their container knew them as this
    /// workspace's, so they are noted when that container is removed.
    pub fn inherited_volumes(&self) -> Result<BTreeMap<PathBuf, String>> {
        Ok(self.stored("volumes", INHERITED_VOLUMES).read()?.unwrap_or_default())
    }

    pub fn keep_inherited_volumes(&self, volumes: &BTreeMap<PathBuf, String>) -> Result<()> {
        if volumes.is_empty() { Ok(()) } else { self.stored("volumes", INHERITED_VOLUMES).write(volumes) }
    }

    /// The volumes that the engine named for containers of the stack, which were removed after the workspace had gone.
    pub fn unnamed_volumes(&self) -> Result<BTreeSet<String>> {
        Ok(self.stored("unnamed", UNNAMED_VOLUMES).read()?.unwrap_or_default())
    }

    pub fn keep_unnamed_volumes(&self, names: Vec<String>) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        self.stored::<BTreeSet<String>>("unnamed", UNNAMED_VOLUMES).update(|all| {
            all.get_or_insert_default().extend(names);
            Ok(())
        })
    }

    /// What the other services of a dev container were made from.
    pub fn services_file(&self) -> PathBuf {
        self.home.workspace_file(&self.id, "services")
    }

    /// A file of this workspace's that must outlast its directory, which is only a cache.
    fn stored<T: Serialize + DeserializeOwned>(&self, extension: &str, what: Stored) -> Store<T> {
        Store::new(self.home.workspace_file(&self.id, extension), what)
    }

    /// Held while the container is made, started, set up or removed. Also says whether it had to wait.
    pub fn lock(&self, timeout: Duration) -> Result<(Lock, bool)> {
        files::private_directory(&self.shared())?;
        // A command that leaves a sandbox can take a lease, but cannot make the lease's file.
        Lock::on_file(&self.directory.join("busy"))?;
        let lock = Lock::on_file(&self.directory.join("lock"))?;
        let mut tell_at =
            Some(Instant::now() + if std::io::stderr().is_terminal() { Duration::ZERO } else { QUIET_WAIT });
        let mut has_waited = false;
        let on_wait = || {
            has_waited = true;
            if tell_at.take_if(|time| Instant::now() >= *time).is_some() {
                report::note("waiting for another command to get the container ready");
            }
        };
        if lock.try_take_within(Mode::Exclusive, timeout, on_wait)? {
            Ok((lock, has_waited))
        } else {
            Err(StateError::LockTimeout)
        }
    }

    /// Held by every command while it runs, so that its container is not replaced under it.
    pub fn lease(&self) -> Result<Lock> {
        Lock::on_file(&self.directory.join("busy"))?.take(Mode::Shared, BRIEF_WAIT)
    }

    /// Whether a command runs. It waits briefly, because a command on its way to the lock holds a lease for a moment too.
    pub fn is_leased(&self) -> Result<bool> {
        if !self.directory.exists() {
            return Ok(false);
        }
        let lease = Lock::on_file(&self.directory.join("busy"))?;
        Ok(!lease.try_take_within(Mode::Exclusive, Duration::from_millis(50), || {})?)
    }

    /// As `is_leased`, at this very moment. It does not wait.
    pub fn is_in_use(&self) -> bool {
        matches!(
            Lock::on_file(&self.directory.join("busy")).and_then(|lease| lease.try_take(Mode::Exclusive)),
            Ok(false)
        )
    }

    /// It is outside the workspace's directory, because a socket's path must be short.
    pub fn broker_socket(&self, build: &str) -> PathBuf {
        self.home.sockets().join(format!("{}-{build}.sock", self.hash()))
    }

    /// The sockets of the workspace's brokers, of every build.
    pub fn broker_sockets(&self) -> impl Iterator<Item = PathBuf> {
        let is_ours = |name: &str| name.starts_with(self.hash()) && name.ends_with(".sock");
        files::entries(&self.home.sockets())
            .into_iter()
            .filter(move |path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_ours))
    }

    /// Held by the broker for as long as it takes callers.
    pub fn broker_lock(&self, build: &str) -> PathBuf {
        self.directory.join(format!("broker-{build}.lock"))
    }

    pub fn publisher_socket(&self) -> PathBuf {
        self.home.sockets().join(format!("publisher-{}.sock", self.hash()))
    }

    /// Held by the publisher for as long as it takes callers.
    pub fn publisher_lock(&self) -> PathBuf {
        self.directory.join("publisher.lock")
    }

    /// This file exists from when the publisher has ports until it ends for lack of them.
    pub fn publisher_marker(&self) -> PathBuf {
        self.directory.join("publishes")
    }

    /// This file exists while a container of the workspace's stack has a fixed port, even if the container is stopped.
    pub fn stack_ports(&self) -> PathBuf {
        self.directory.join("stack-ports.json")
    }

    /// Held by the broker that syncs the workspace's files.
    pub fn sync_lock(&self) -> PathBuf {
        self.directory.join("sync.lock")
    }

    pub fn hash(&self) -> &str {
        self.id.rsplit('-').next().unwrap_or_default()
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        files::read_json(&self.directory.join(name)).ok()
    }
}

/// The path that a mount's target had while the workspace was in its first directory. A dev container has the workspace
/// a second time, in `/workspaces` under the name of the workspace's or the checkout's directory.
fn before_move(target: &Path, first_root: &Path, root: &Path) -> PathBuf {
    let in_dev_container = |directory: &Path| Some(Path::new("/workspaces").join(directory.file_name()?));
    let second_views = root.ancestors().zip(first_root.ancestors());
    let second_views = second_views.filter_map(|(now, first)| in_dev_container(now).zip(in_dev_container(first)));
    for (now, first) in [(root.into(), first_root.into())].into_iter().chain(second_views) {
        if let Ok(within) = target.strip_prefix(now) {
            return first.components().chain(within.components()).collect();
        }
    }
    target.into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_target_in_either_view_of_the_workspace_is_traced_back() {
        for (target, expected) in [
            ("/new/store/api/data", "/old/shop/api/data"),
            ("/workspaces/store/api/data", "/workspaces/shop/api/data"),
            ("/workspaces/api/data", "/workspaces/api/data"),
            ("/store/data", "/store/data"),
        ] {
            let found = super::before_move(target.as_ref(), "/old/shop/api".as_ref(), "/new/store/api".as_ref());
            assert_eq!(found.to_str(), Some(expected));
        }
    }
}
