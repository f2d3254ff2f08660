//! One workspace's directory under `$DUAL_HOME/run`: its record, locks, socket and ports.

#[allow(dead_code)]
mod forwarder;
mod marks;

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

pub use self::marks::Once;
use super::lock::{BRIEF_WAIT, Lock, Mode};
use super::{Home, Result, StateError, Stored, digest, files, sha256};
use crate::common::model::record::{self, Record};
use crate::common::model::report;

/// Another command may be building an image, or running a long `setup`.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(3600);
/// When a caller with no terminal is told what it waits for.
const QUIET_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub struct WorkspaceDir {
    /// Also the name of the workspace's container, when dual makes it.
    pub id: String,
    pub directory: PathBuf,
    /// Outside the directory, which is only a cache: `setup` must not run twice.
    setup_file: PathBuf,
    /// Apart too, as a socket's path must be short.
    sockets: PathBuf,
}

impl WorkspaceDir {
    pub fn of(home: &Home, workspace: &Path) -> Self {
        let user = rustix::process::geteuid().as_raw().to_le_bytes();
        let hash = digest(&[&user, home.root.as_os_str().as_bytes(), workspace.as_os_str().as_bytes()]);
        // It goes into container, image and volume names, which allow little.
        let name = workspace.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).take(4);
        let words: String = words.map(|word| format!("{word:.16}-")).collect();
        Self::named(home, &format!("dual-{words}{hash:.12}"))
    }

    pub fn named(home: &Home, id: &str) -> Self {
        Self {
            id: id.into(),
            directory: home.root.join("run").join(id),
            setup_file: home.last_trusted().join(format!("{id}.setup")),
            sockets: home.sockets(),
        }
    }

    pub fn all(home: &Home) -> Vec<Self> {
        let directories = files::entries(&home.root.join("run"));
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
        files::write_json(&self.directory.join("record.json"), record)
    }

    pub fn forget(&self) -> Result<()> {
        files::remove(&self.directory.join("record.json"))
    }

    /// What the host and that container last had in common. Only the latest few are kept.
    pub fn sync_journal(&self, container: &str) -> PathBuf {
        let own = self.directory.join(format!("{:.16}.journal", sha256(container)));
        let mut others = files::entries(&self.directory);
        others.retain(|file| file.extension() == own.extension() && *file != own);
        others.sort_by_cached_key(|file| file.metadata().and_then(|file| file.modified()).ok());
        others.iter().rev().skip(2).for_each(|old| drop(files::remove(old)));
        own
    }

    pub fn volume_name(&self, target: &Path) -> String {
        format!("{}-{:.8}", self.id, sha256(target.as_os_str().as_bytes()))
    }

    /// The volumes that the engine named itself, by where they are mounted. Only their container knew them as this
    /// workspace's, so they are noted when it is removed.
    pub fn inherited_volumes(&self) -> Result<BTreeMap<PathBuf, String>> {
        let what = Stored {
            says: "which volumes a removed container had",
            without_it: "the next one then gets empty volumes",
        };
        Ok(files::read_stored(&self.setup_file.with_extension("volumes"), what)?.unwrap_or_default())
    }

    /// What the other services of a dev container were made from.
    pub fn services_file(&self) -> PathBuf {
        self.setup_file.with_extension("services")
    }

    pub fn keep_inherited_volumes(&self, volumes: &BTreeMap<PathBuf, String>) -> Result<()> {
        if volumes.is_empty() { Ok(()) } else { files::write_json(&self.setup_file.with_extension("volumes"), volumes) }
    }

    /// Held while the container is made, started, set up or removed. Also says whether it had to wait.
    pub fn lock(&self, timeout: Duration) -> Result<(Lock, bool)> {
        files::private_directory(&self.shared())?;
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

    /// A command that only looks, and then queues at the lock, holds its lease for a moment too.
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

    pub fn broker_socket(&self, build: &str) -> PathBuf {
        self.sockets.join(format!("{}-{build}.sock", self.hash()))
    }

    /// Those of every build.
    pub fn broker_sockets(&self) -> impl Iterator<Item = PathBuf> {
        let is_ours = |name: &str| name.starts_with(self.hash()) && name.ends_with(".sock");
        files::entries(&self.sockets)
            .into_iter()
            .filter(move |path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_ours))
    }

    /// Held by the broker for as long as it takes callers.
    pub fn broker_lock(&self, build: &str) -> PathBuf {
        self.directory.join(format!("broker-{build}.lock"))
    }

    /// It wakes nobody, so a warm command can afford it.
    pub fn has_broker(&self, build: &str) -> bool {
        files::open_regular(&self.broker_lock(build), File::options().read(true))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn hash(&self) -> &str {
        self.id.rsplit('-').next().unwrap_or_default()
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        files::read_json(&self.directory.join(name)).ok()
    }
}
