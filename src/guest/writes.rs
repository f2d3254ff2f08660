//! Finds what a command left in directories that only look like the host's.

use std::ffi::OsStr;
use std::fs::DirEntry;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use rustix::fs::{Access, access};

use super::agent;

/// Enough to point the caller to the directory.
const MAX_REPORTED: usize = 16;
/// A command must not wait for the reading of a huge directory.
const MAX_ENTRIES: usize = 2000;

pub struct Writes {
    directories: Vec<Vec<u8>>,
    since: SystemTime,
}

impl Writes {
    pub fn watch(directories: Vec<Vec<u8>>) -> Self {
        // The clock that stamps files, which is behind the exact one.
        #[cfg(target_os = "linux")]
        let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
        #[cfg(not(target_os = "linux"))]
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
        Self { directories, since: SystemTime::UNIX_EPOCH + Duration::try_from(now).unwrap_or_default() }
    }

    /// The files that were written and the directories that were made since, directly in one of them.
    pub fn found(&self) -> Vec<Vec<u8>> {
        let directories = self.directories.iter().map(|directory| OsStr::from_bytes(directory));
        let writable = directories.filter(|&directory| access(directory, Access::WRITE_OK).is_ok());
        let entries = writable
            .flat_map(|directory| std::fs::read_dir(directory).into_iter().flatten().flatten().take(MAX_ENTRIES));
        entries
            .filter(|entry| self.is_new(entry))
            .take(MAX_REPORTED)
            .map(|entry| entry.path().into_os_string().into_vec())
            .collect()
    }

    fn is_new(&self, entry: &DirEntry) -> bool {
        let Ok(metadata) = entry.metadata() else { return false };
        // A copy may keep the original's time of modification, but not of change.
        let changed =
            SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().unsigned_abs(), metadata.ctime_nsec() as u32);
        let time = if metadata.is_dir() { metadata.created().unwrap_or(changed) } else { changed };
        time >= self.since && !entry.file_name().as_bytes().starts_with(agent::PREFIX.as_bytes())
    }
}
