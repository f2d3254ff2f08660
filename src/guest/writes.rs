//! Finds what a command wrote in directories that exist on the host too, but are not shared with it.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{Access, AtFlags, Dir, Mode, OFlags, access, open, statat};

use crate::common::proto::calls;

/// This many paths are enough to point the user to the directory.
const MAX_REPORTED: usize = 16;
/// Only this many entries are read, so that a huge directory does not delay a command.
const MAX_ENTRIES: usize = 2000;

/// The directories stay open from one command to the next, because in a layered file system walking their paths takes
/// longer than a quick command. A directory that cannot be written is `None`.
#[derive(Default)]
pub struct Writes(BTreeMap<Vec<u8>, Option<Dir>>);

/// Reads the clock that stamps files, which lags behind the exact clock.
pub fn now() -> SystemTime {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    SystemTime::UNIX_EPOCH + Duration::try_from(now).unwrap_or_default()
}

impl Writes {
    /// The files that were written and the directories that were made since that time. Subdirectories are not searched.
    pub fn find(&mut self, directories: &[Vec<u8>], since: SystemTime) -> Vec<Vec<u8>> {
        let is_removed = |dir: &Dir| dir.stat().map_or(true, |stat| stat.st_nlink == 0);
        self.0.retain(|path, dir| directories.contains(path) && !dir.as_ref().is_some_and(is_removed));
        let mut found: Vec<PathBuf> = Vec::new();
        for bytes in directories {
            let path = Path::new(OsStr::from_bytes(bytes));
            if let Some(dir) = self.0.entry(bytes.clone()).or_insert_with(|| open_if_writable(path)) {
                found.extend(changed(dir, since).into_iter().map(|name| path.join(name)));
            }
        }
        // A directory's ctime also changes with its entries, so its time of birth decides.
        let is_old_directory = |path: &PathBuf| {
            path.symlink_metadata().is_ok_and(|file| file.is_dir() && file.created().is_ok_and(|born| born < since))
        };
        let new = found.into_iter().filter(|path| !is_old_directory(path));
        new.take(MAX_REPORTED).map(|path| path.into_os_string().into_vec()).collect()
    }
}

fn open_if_writable(path: &Path) -> Option<Dir> {
    access(path, Access::WRITE_OK).ok()?;
    Dir::new(open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()?).ok()
}

/// The entries whose ctime is that recent. A copy may keep the original's mtime, but never its ctime.
fn changed(dir: &mut Dir, since: SystemTime) -> Vec<PathBuf> {
    dir.rewind();
    let entries: Vec<rustix::fs::DirEntry> = dir.by_ref().take(MAX_ENTRIES).map_while(Result::ok).collect();
    let is_ours = |name: &CStr| name == c"." || name == c".." || name.to_bytes().starts_with(calls::PREFIX.as_bytes());
    let is_new = |name: &CStr| {
        dir.fd().and_then(|dir| statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)).is_ok_and(|file| {
            SystemTime::UNIX_EPOCH + Duration::new(file.st_ctime.unsigned_abs(), file.st_ctime_nsec as u32) >= since
        })
    };
    let names = entries.iter().map(|entry| entry.file_name()).filter(|name| !is_ours(name) && is_new(name));
    names.map(|name| OsStr::from_bytes(name.to_bytes()).into()).collect()
}
