//! Tells one file from another that later has its path.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

/// A device, an inode and a time of birth. The time is needed because file systems hand a freed inode number out again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileId(u64, u64, u64);

impl FileId {
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        Some(Self(metadata.dev(), metadata.ino(), born.as_nanos() as u64))
    }

    /// As `is_same`, but false on a file system that keeps no time of birth, where a new file may have the old inode.
    pub fn is_surely_at(self, path: &Path) -> bool {
        self.2 != 0 && Self::is_same(Some(self), path)
    }

    /// Whether that file is at the path. The device is not compared, because its number may change at a reboot.
    pub fn is_same(this: Option<Self>, path: &Path) -> bool {
        this.map(|Self(_, inode, born)| (inode, born)) == Self::of(path).map(|Self(_, inode, born)| (inode, born))
    }
}
