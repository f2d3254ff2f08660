//! One of dual's own JSON files. Every file that must last is read, locked and changed through this type. The caches
//! in `run/` are not, because they are made again when they cannot be read.

use std::marker::PhantomData;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lock::{Lock, Mode};
use super::{Result, StateError, Stored, files};
use crate::common::model::file_id::FileId;

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Store<T> {
    path: PathBuf,
    what: Stored,
    contents: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned> Store<T> {
    pub fn new(path: PathBuf, what: Stored) -> Self {
        Self { path, what, contents: PhantomData }
    }

    /// Returns `None` only if the file is not there. A damaged file is an error.
    pub fn read(&self) -> Result<Option<T>> {
        match files::read_json(&self.path) {
            Ok(contents) => Ok(Some(contents)),
            Err(error) if files::is_absence(&error) => Ok(None),
            Err(cause) => Err(StateError::Stored { what: self.what, path: self.path.clone(), cause }),
        }
    }

    /// Replaces the contents, which are on the disk when this returns. To change contents that another process may be
    /// changing too, use `update`.
    pub fn write(&self, contents: &T) -> Result<()> {
        files::write_json(&self.path, contents)
    }

    pub fn remove(&self) -> Result<()> {
        files::remove(&self.path)
    }

    /// Locks the file, reads it, and lets `change` edit the contents. They are written only if they have changed.
    pub fn update<R>(&self, change: impl FnOnce(&mut Option<T>) -> Result<R>) -> Result<R>
    where
        T: Clone + PartialEq,
    {
        let _lock = lock(self.path.parent().unwrap_or(&self.path))?;
        let before = self.read()?;
        let mut after = before.clone();
        let outcome = change(&mut after)?;
        match &after {
            _ if after == before => {}
            Some(contents) => self.write(contents)?,
            None => self.remove()?,
        }
        Ok(outcome)
    }
}

/// Locks all the stored files in a directory. A file is replaced when it is written, so it cannot hold its own lock.
pub(super) fn lock(directory: &Path) -> Result<Lock> {
    Lock::on_directory(directory)?.take(Mode::Exclusive, LOCK_TIMEOUT)
}

/// A stored file's contents, which are read again only after the file has changed.
#[derive(Default)]
pub struct Cached<T>(Mutex<Option<(FileVersion, Arc<T>)>>);

/// A file's identity, length and time of change.
type FileVersion = (Option<FileId>, u64, i64, i64);

impl<T: Serialize + DeserializeOwned + Default> Cached<T> {
    pub fn read(&self, store: &Store<T>) -> Result<Arc<T>> {
        // The version is taken first, so a write during the read causes one more read and never a stale answer.
        let Ok(file) = store.path.metadata() else { return Ok(Arc::new(store.read()?.unwrap_or_default())) };
        let version = (FileId::of(&store.path), file.len(), file.ctime(), file.ctime_nsec());
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((last_version, contents)) = &*last
            && *last_version == version
        {
            return Ok(Arc::clone(contents));
        }
        let contents = Arc::new(store.read()?.unwrap_or_default());
        *last = Some((version, Arc::clone(&contents)));
        Ok(contents)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHAT: Stored = Stored { says: "a count", without_it: "it starts again" };

    #[test]
    fn updates_that_run_at_once_lose_nothing_and_a_cache_sees_each() {
        let directory = tempfile::tempdir().unwrap();
        let (store, cache) = (Store::<u32>::new(directory.path().join("count.json"), WHAT), Cached::default());
        let add = || store.update(|count| Ok(*count.insert(count.unwrap_or(0) + 1))).unwrap();
        assert_eq!(*cache.read(&store).unwrap(), 0);
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(add))));
        assert_eq!(*cache.read(&store).unwrap(), 8);
        add();
        assert_eq!(*cache.read(&store).unwrap(), 9);
    }

    #[test]
    fn a_damaged_file_is_an_error_and_is_not_written_over() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("count.json");
        std::fs::write(&path, "").unwrap();
        assert!(Store::<u32>::new(path.clone(), WHAT).update(|count| Ok(count.replace(1))).is_err());
        assert_eq!(std::fs::read(path).unwrap(), b"");
    }
}
