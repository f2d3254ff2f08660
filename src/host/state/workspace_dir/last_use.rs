//! When a workspace was last used. That is the time of an empty file, which outlasts the container and `run/`.

use std::path::PathBuf;
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};
use rustix::io::Errno;

use super::WorkspaceDir;
use crate::common::model::logs::OrLog;
use crate::host::state::files;

impl WorkspaceDir {
    /// After the first time this is one system call, which waits for no disk. A failure stops no command.
    pub fn note_use(&self) {
        let (file, now) = (self.use_file(), Timespec { tv_sec: 0, tv_nsec: UTIME_NOW });
        let times = Timestamps { last_access: now, last_modification: now };
        if utimensat(CWD, &file, &times, AtFlags::SYMLINK_NOFOLLOW) == Err(Errno::NOENT) {
            files::write(&file, b"", 0o600).or_log("note the workspace's use");
        }
    }

    pub fn last_use(&self) -> Option<SystemTime> {
        self.use_file().symlink_metadata().and_then(|file| file.modified()).ok()
    }

    fn use_file(&self) -> PathBuf {
        self.home.workspace_file(&self.id, "used")
    }
}
