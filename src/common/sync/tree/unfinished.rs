//! Decides whether a file that has changed is reported now, or left for a later scan because it is still being written.
//! A partial new version of a file must not replace its last complete one.

use std::time::{Duration, Instant};

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

use super::Tree;
use crate::common::sync::scan::{self, Known};
use crate::common::sync::{Change, Name, Version, database};

/// An open file that is larger than this is not read again for each write.
const LARGE_SIZE: u64 = 8 << 20;
/// How many bytes of large open files are read in a second, on average.
const LARGE_RATE: f64 = (32 << 20) as f64;

/// Which open files a scan leaves for later.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Postpone {
    Nothing,
    /// Databases that have companions. Even a reader changes those files, so the other side must not get them.
    Databases,
    /// Databases, and every file that has changed other than by growing.
    Rewrites,
}

/// A file that may be in the middle of a change.
pub(super) enum Suspect {
    /// What was read of it, or `None` if it is gone.
    Read(Option<Known>),
    Large,
}

pub(super) fn is_large(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode).is_file() && stat.st_size.unsigned_abs() > LARGE_SIZE
}

/// Whether the change from one version to the other may be unfinished.
pub(super) fn is_suspect(name: &Name, was: Option<&Version>, is: Option<&Version>) -> bool {
    match (was, is) {
        (Some(Version::File(was)), Some(Version::File(is))) => was != is,
        (Some(Version::File(_)), None) | (None, Some(Version::File(_))) => database::of_companion(name).is_some(),
        _ => false,
    }
}

impl Tree {
    /// Records each suspect that is finished, and marks the others as dirty again. Writers are searched for after the
    /// files were read, so that no writer can have come and gone unseen.
    pub(super) fn judge_suspects(
        &mut self,
        suspects: Vec<(Name, Suspect)>,
        postpone: Postpone,
        changes: &mut Vec<Change>,
        tick: &mut dyn FnMut(),
    ) {
        let may_read_large = self.next_large_read <= Instant::now();
        self.has_unread_growth = false;
        self.writers.forget();
        for (name, suspect) in suspects {
            let finished = match suspect {
                _ if self.is_part_of_open_database(&name) => None,
                Suspect::Large => self.read_large(&name, postpone, may_read_large, tick).map(Some),
                Suspect::Read(Some(read)) => self.is_whole(&name, &read, postpone, tick).then_some(Some(read)),
                Suspect::Read(None) => Some(None),
            };
            match finished {
                Some(now) => self.record(&name, now, changes),
                None => drop(self.dirty.insert(name, false)),
            }
        }
    }

    /// A new database is reported once, so that a reader on the other side does not make an empty one there.
    fn is_part_of_open_database(&mut self, name: &Name) -> bool {
        if let Some(database) = database::of_companion(name) {
            return self.writers.has_open(&database);
        }
        self.known.contains_key(name)
            && self.writers.has_open(name)
            && database::companions(name).any(|companion| matches!(self.scanner.stat(&companion), Ok(Some(_))))
    }

    fn read_large(&mut self, name: &Name, postpone: Postpone, is_due: bool, tick: &mut dyn FnMut()) -> Option<Known> {
        let Ok(Some(stat)) = self.scanner.stat(name) else { return None };
        let size = stat.st_size.unsigned_abs();
        if postpone == Postpone::Rewrites && self.writers.has_open(name) {
            if self.version(name).and_then(Version::file).is_some_and(|last| last.size >= size) {
                return None;
            }
            if !is_due {
                self.has_unread_growth = true;
                return None;
            }
            let pause = Duration::from_secs_f64(size as f64 / LARGE_RATE);
            self.next_large_read = self.next_large_read.max(Instant::now()) + pause;
        }
        let read = self.read(name, &stat, tick)?;
        self.is_whole(name, &read, postpone, tick).then_some(read)
    }

    fn is_whole(&mut self, name: &Name, read: &Known, postpone: Postpone, tick: &mut dyn FnMut()) -> bool {
        let (Some(&was), Some(is)) = (self.version(name).and_then(Version::file), read.version.file()) else {
            return true;
        };
        if postpone != Postpone::Rewrites {
            return true;
        }
        let Ok(Some(stat)) = self.scanner.stat(name) else { return false };
        let is_done = !self.writers.has_open(name) && scan::file(&stat, is.hash) == *is;
        is_done || is.size >= was.size && self.scanner.hash(name, was.size, tick).is_ok_and(|hash| hash == was.hash)
    }
}
