//! One side's files as they were last reported, and what has changed since.

mod unfinished;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use rustix::fs::{AtFlags, Dir, Stat, unlinkat};

pub use self::unfinished::Postpone;
use self::unfinished::Suspect;
pub use self::write::Staged;
use crate::common::model::invocation::inode;
use crate::common::sync::directories::is_absent;
use crate::common::sync::rules::TEMPORARY;
use crate::common::sync::scan::{Known, Scanner};
use crate::common::sync::watcher::{Event, Watcher};
use crate::common::sync::writers::Writers;
use crate::common::sync::{Change, Name, Rules, Version};
use crate::common::sys::processes;

/// How many files, links and directories a side may have.
pub const MAX_ENTRIES: usize = 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Host,
    Remote,
}

pub struct Tree {
    pub rules: Rules,
    side: Side,
    known: BTreeMap<Name, Known>,
    scanner: Scanner,
    /// The paths that the next scan must read. `true` means that all below the path must be read too.
    dirty: BTreeMap<Name, bool>,
    /// The paths that are reported even while they are being written, because the other side waits for them.
    wanted: BTreeSet<Name>,
    watcher: Option<Watcher>,
    root_inodes: Vec<Option<(u64, u64)>>,
    /// The paths that could not be read, each with the cause and whether that has been reported.
    problems: BTreeMap<Name, (String, bool)>,
    writers: Writers,
    /// The paths at which a step was refused because of a writer.
    refused: BTreeSet<Name>,
    /// When large open files may next be read.
    next_large_read: Instant,
    /// A large open file has grown, and waits for `next_large_read`.
    has_unread_growth: bool,
}

/// The state of one scan of the dirty paths.
struct Scan<'a> {
    changes: Vec<Change>,
    postpone: Postpone,
    suspects: Vec<(Name, Suspect)>,
    tick: &'a mut dyn FnMut(),
}

impl Tree {
    pub fn new(rules: Rules, side: Side) -> Self {
        Self {
            scanner: Scanner::new(rules.roots.clone()),
            watcher: Watcher::new().ok(),
            writers: Writers::new(rules.roots.clone()),
            next_large_read: Instant::now(),
            has_unread_growth: false,
            rules,
            side,
            known: BTreeMap::new(),
            dirty: BTreeMap::new(),
            wanted: BTreeSet::new(),
            root_inodes: Vec::new(),
            problems: BTreeMap::new(),
            refused: BTreeSet::new(),
        }
    }

    /// Whether the watcher has an event for every change that the next scan would report.
    pub fn is_watched(&self) -> bool {
        self.watcher.is_some() && !self.has_unread_growth
    }

    /// The paths at which a step was refused because of a writer, and would be refused again.
    pub fn still_open(&mut self) -> &BTreeSet<Name> {
        self.refused.retain(|name| self.writers.is_in_use(name));
        &self.refused
    }

    pub fn version(&self, name: &Name) -> Option<&Version> {
        self.known.get(name).map(|known| &known.version)
    }

    /// A descriptor that is readable when `has_news` should be asked. Without a watcher there is none, and only a scan
    /// finds changes.
    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.watcher.as_ref().map(AsFd::as_fd)
    }

    /// Whether a synced path was touched since this was last asked.
    pub fn has_news(&mut self) -> bool {
        let (dirty, rules, mut has_news) = (&mut self.dirty, &self.rules, false);
        let (writers, side) = (&mut self.writers, self.side);
        let note = |event: Event| {
            // Events show writers whose descriptors cannot be listed. They are not used on the host, which always has
            // other users' processes, and so would have many false alarms.
            if side == Side::Remote {
                writers.note(&event);
            }
            let touched: Vec<(Name, bool)> = match event {
                Event::Overflow => rules.roots.iter().map(|root| (root.clone(), true)).collect(),
                Event::Written(name) | Event::Closed(name) | Event::Changed(name) if rules.is_synced(&name) => {
                    vec![(name, false)]
                }
                Event::Replaced(name) if rules.is_synced(&name) => vec![(name, true)],
                _ => return,
            };
            for (name, is_deep) in touched {
                *dirty.entry(name).or_default() |= is_deep;
            }
            has_news = true;
        };
        if let Some(watcher) = &mut self.watcher {
            watcher.drain(note);
        }
        has_news
    }

    /// Scans the dirty paths, and returns all that differs from what was last reported or applied.
    pub fn scan(&mut self, postpone: Postpone, tick: &mut dyn FnMut()) -> io::Result<Vec<Change>> {
        self.has_news();
        self.scanner.directories.forget();
        let inodes: Vec<Option<(u64, u64)>> = self.rules.roots.iter().map(|root| inode(root.path())).collect();
        if self.watcher.is_none() || inodes != self.root_inodes {
            self.dirty.extend(self.rules.roots.iter().map(|root| (root.clone(), true)));
        }
        let mut scan = Scan { changes: Vec::new(), postpone, suspects: Vec::new(), tick };
        while let Some((name, is_deep)) = self.dirty.pop_first() {
            (scan.tick)();
            let is_root = self.rules.roots.contains(&name);
            if is_root || self.visit(&name, is_deep, &mut scan) {
                self.list(&name, &mut scan);
            }
            if self.known.len() > MAX_ENTRIES {
                return Err(io::Error::other(format!("there are more than the limit of {MAX_ENTRIES} files to sync")));
            }
        }
        self.root_inodes = inodes;
        self.judge_suspects(scan.suspects, postpone, &mut scan.changes, scan.tick);
        self.wanted.clear();
        self.scanner.directories.forget();
        Ok(scan.changes)
    }

    /// The paths that could not be read, with the causes. Each is returned only once.
    pub fn new_problems(&mut self) -> Vec<(Name, String)> {
        let mut new = Vec::new();
        for (name, (cause, was_reported)) in &mut self.problems {
            if !std::mem::replace(was_reported, true) {
                new.push((name.clone(), cause.clone()));
            }
        }
        new
    }

    /// Makes the next scan try again what could not be read, and report it again if it still cannot.
    pub fn retry_problems(&mut self) {
        std::mem::take(&mut self.problems).keys().for_each(|name| self.recheck(name));
    }

    /// Makes the next scan read the path again, even if no event has come for it.
    pub fn recheck(&mut self, name: &Name) {
        self.dirty.insert(name.clone(), true);
        if let Some(known) = self.known.get_mut(name) {
            known.stamp = None;
        }
    }

    /// Like `recheck`, but the path is reported even if it is being written.
    fn demand(&mut self, name: &Name) {
        self.recheck(name);
        self.wanted.insert(name.clone());
    }

    /// Reads one path. Returns whether it is a directory that must be listed.
    fn visit(&mut self, name: &Name, is_deep: bool, scan: &mut Scan<'_>) -> bool {
        let parent = name.parent();
        if !self.version(&parent).is_some_and(Version::is_directory) && !self.rules.roots.contains(&parent) {
            return false;
        }
        let is_careful = scan.postpone != Postpone::Nothing && !self.wanted.contains(name);
        let now = match self.scanner.stat(name) {
            Ok(None) => None,
            Ok(Some(stat)) if is_careful && unfinished::is_large(&stat) => {
                scan.suspects.push((name.clone(), Suspect::Large));
                return false;
            }
            Ok(Some(stat)) => {
                let Some(now) = self.read(name, &stat, scan.tick) else { return false };
                Some(now)
            }
            // A path that cannot be read must not be reported as deleted.
            Err(error) => {
                self.note_problem(name, &error);
                return false;
            }
        };
        let (was, is) = (self.version(name), now.as_ref().map(|now| &now.version));
        // A directory that could not be listed before is tried again, because its owner may have changed.
        let must_list =
            is.is_some_and(Version::is_directory) && (is_deep || was != is || self.problems.contains_key(name));
        if is_careful && unfinished::is_suspect(name, was, is) {
            scan.suspects.push((name.clone(), Suspect::Read(now)));
        } else {
            self.record(name, now, &mut scan.changes);
        }
        must_list
    }

    /// `None` if the path has just been deleted. An event for that is then on its way.
    fn read(&mut self, name: &Name, stat: &Stat, tick: &mut dyn FnMut()) -> Option<Known> {
        let mut stat = *stat;
        // The remote side copies the modes that are reported here. Clearing the write bits lets its git read the host's
        // data but not change it.
        if self.side == Side::Host && self.rules.is_git_data(name) {
            stat.st_mode &= !0o222;
        }
        match self.scanner.read(name, &stat, self.known.get(name), tick) {
            Ok(now) => Some(now),
            Err(error) if is_absent(&error) => None,
            Err(error) => {
                self.note_problem(name, &error);
                Some(Known { version: Version::Other, stamp: None })
            }
        }
    }

    /// Marks as dirty all that is in the directory, and all that was in it before.
    fn list(&mut self, name: &Name, scan: &mut Scan<'_>) {
        match self.watcher.as_mut().map(|watcher| watcher.watch(name)) {
            Some(Err(error)) if !is_absent(&error) && error.kind() != io::ErrorKind::PermissionDenied => {
                // This happens when the user's limit of watches is reached. Every scan then reads the whole tree.
                self.watcher = None;
            }
            _ => {}
        }
        let listed = self.scanner.directories.open(name).and_then(|directory| {
            let entries = Dir::read_from(&*directory)?.map(|entry| Ok(entry?.file_name().to_bytes().to_vec()));
            Ok((entries.collect::<io::Result<Vec<Vec<u8>>>>()?, directory))
        });
        let (entries, directory) = match listed {
            Ok(listed) => listed,
            Err(error) if is_absent(&error) => return,
            Err(error) => return self.note_problem(name, &error),
        };
        let mut children: BTreeSet<Name> = BTreeSet::new();
        for entry in entries.iter().filter(|entry| !matches!(&entry[..], b"." | b"..")) {
            // The first scan removes the temporary files of a sync that was killed.
            if entry.starts_with(TEMPORARY.as_bytes()) && self.root_inodes.is_empty() && is_abandoned(entry) {
                let _ = unlinkat(&directory, &entry[..], AtFlags::empty());
            }
            match name.join(entry) {
                Ok(child) => children.extend(Some(child).filter(|child| self.rules.is_synced(child))),
                Err(error) => self.note_problem(name, &io::Error::other(error)),
            }
        }
        let is_child = |known: &&Name| known.relative_to(name).is_some_and(|rest| !rest.contains(&b'/'));
        let known = self.known.range(name.below()).map(|(known, _)| known).filter(is_child);
        for gone in known.filter(|known| !children.contains(known)).cloned().collect::<Vec<Name>>() {
            // A listing may miss a file that is being replaced, so Linux checks the name again. A Mac must not, because
            // it would find a renamed file under its old letter case.
            if cfg!(linux) {
                children.insert(gone);
            } else {
                self.record(&gone, None, &mut scan.changes);
            }
        }
        self.dirty.extend(children.into_iter().map(|child| (child, true)));
    }

    fn record(&mut self, name: &Name, now: Option<Known>, changes: &mut Vec<Change>) {
        let (was, is) = (self.version(name), now.as_ref().map(|now| &now.version));
        if was != is {
            changes.push((name.clone(), is.cloned()));
        }
        if was.is_some_and(Version::is_directory) && !is.is_some_and(Version::is_directory) {
            changes.extend(self.known.extract_if(name.below(), |_, _| true).map(|(gone, _)| (gone, None)));
        }
        match now {
            Some(now) => self.known.insert(name.clone(), now),
            None => self.known.remove(name),
        };
    }

    fn note_problem(&mut self, name: &Name, error: &io::Error) {
        self.problems.entry(name.clone()).or_insert_with(|| (error.to_string(), false));
    }
}

/// Whether the process that made this temporary file is gone. Its pid is in the name. Worktrees share a git directory,
/// so another broker may be writing there.
fn is_abandoned(temporary: &[u8]) -> bool {
    let text = String::from_utf8_lossy(&temporary[TEMPORARY.len()..]);
    let writer = text.split('-').next().and_then(|pid| pid.parse().ok());
    writer.is_some_and(|pid| pid == std::process::id() as i32 || !processes::exists(pid))
}
