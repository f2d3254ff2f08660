//! One side's files as they were last reported, and what has changed since.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use rustix::fs::{AtFlags, Dir, FileType, Stat, unlinkat};

use super::directories::is_absent;
use super::rules::TEMPORARY;
use super::scan::{self, Known, Scanner};
use super::watcher::{Event, Watcher};
use super::{Change, Entry, Name, Rules};
use crate::common::model::invocation::inode;
use crate::common::sys::processes;

/// How many files, links and directories a side may have.
pub const MAX_ENTRIES: usize = 1_000_000;
/// A larger file is not read and sent again and again while it grows.
const MAX_GROWING: u64 = 8 << 20;

/// Finds the files that are open for writing.
pub type Writers = fn() -> BTreeSet<PathBuf>;

pub struct Tree {
    pub rules: Rules,
    pub(super) known: BTreeMap<Name, Known>,
    pub(super) scanner: Scanner,
    /// `true` where all below the path must be looked at too.
    dirty: BTreeMap<Name, bool>,
    /// These are reported even if they are being written, as the other side waits for them.
    wanted: BTreeSet<Name>,
    watcher: Option<Watcher>,
    root_inodes: Vec<Option<(u64, u64)>>,
    /// What could not be read, and why.
    problems: BTreeMap<Name, (String, bool)>,
}

/// One look at the dirty paths.
struct Look<'a> {
    changes: Vec<Change>,
    writers: Option<Writers>,
    /// Files that may be half written, with what was read of them.
    doubtful: Vec<(Name, Option<Known>)>,
    tick: &'a mut dyn FnMut(),
}

impl Tree {
    pub fn new(rules: Rules) -> Self {
        let (known, dirty, wanted, root_inodes, problems) = Default::default();
        let (scanner, watcher) = (Scanner::new(rules.roots.clone()), Watcher::new().ok());
        Self { rules, known, scanner, dirty, wanted, watcher, root_inodes, problems }
    }

    pub fn entry(&self, name: &Name) -> Option<&Entry> {
        self.known.get(name).map(|known| &known.entry)
    }

    /// It is readable when `has_news` should be asked. With none, only a look can tell.
    pub fn events(&self) -> Option<BorrowedFd<'_>> {
        self.watcher.as_ref().map(AsFd::as_fd)
    }

    /// Whether a synced path was touched since this was last asked.
    pub fn has_news(&mut self) -> bool {
        let (dirty, rules, mut has_news) = (&mut self.dirty, &self.rules, false);
        let note = |event: Event| {
            let touched: Vec<(Name, bool)> = match event {
                Event::Overflow => rules.roots.iter().map(|root| (root.clone(), true)).collect(),
                Event::Changed(name) if rules.is_synced(&name) => vec![(name, false)],
                Event::Replaced(name) if rules.is_synced(&name) => vec![(name, true)],
                _ => return,
            };
            touched.into_iter().for_each(|(name, is_deep)| *dirty.entry(name).or_default() |= is_deep);
            has_news = true;
        };
        if let Some(watcher) = &mut self.watcher {
            watcher.drain(note);
        }
        has_news
    }

    /// All that differs from what was last reported or applied. With `writers`, a file that is being rewritten
    /// is left for a later look, so that its last whole version is not replaced by a part of the next.
    pub fn look(&mut self, writers: Option<Writers>, tick: &mut dyn FnMut()) -> io::Result<Vec<Change>> {
        self.has_news();
        self.scanner.directories.forget();
        let inodes: Vec<Option<(u64, u64)>> = self.rules.roots.iter().map(|root| inode(root.path())).collect();
        if self.watcher.is_none() || inodes != self.root_inodes {
            self.dirty.extend(self.rules.roots.iter().map(|root| (root.clone(), true)));
        }
        let mut look = Look { changes: Vec::new(), writers, doubtful: Vec::new(), tick };
        while let Some((name, is_deep)) = self.dirty.pop_first() {
            (look.tick)();
            let is_root = self.rules.roots.contains(&name);
            if is_root || self.visit(&name, is_deep, &mut look) {
                self.list(&name, &mut look);
            }
            if self.known.len() > MAX_ENTRIES {
                return Err(io::Error::other(format!("there are more than the limit of {MAX_ENTRIES} files to sync")));
            }
        }
        self.root_inodes = inodes;
        self.settle_doubts(&mut look);
        self.wanted.clear();
        self.scanner.directories.forget();
        Ok(look.changes)
    }

    /// Each is given once.
    pub fn new_problems(&mut self) -> Vec<(Name, String)> {
        let new = self.problems.iter_mut().filter_map(|(name, (cause, was_given))| {
            (!std::mem::replace(was_given, true)).then(|| (name.clone(), cause.clone()))
        });
        new.collect()
    }

    /// Makes the next look read the path again, though no event may have come.
    pub fn recheck(&mut self, name: &Name) {
        self.dirty.insert(name.clone(), true);
        self.known.get_mut(name).into_iter().for_each(|known| known.stamp = None);
    }

    /// As `recheck`, even if it is being written.
    pub(super) fn demand(&mut self, name: &Name) {
        self.recheck(name);
        self.wanted.insert(name.clone());
    }

    /// Says whether it is a directory that must be listed.
    fn visit(&mut self, name: &Name, is_deep: bool, look: &mut Look<'_>) -> bool {
        let parent = name.parent();
        if !self.entry(&parent).is_some_and(Entry::is_directory) && !self.rules.roots.contains(&parent) {
            return false;
        }
        let (last, is_careful) = (self.known.get(name), look.writers.is_some() && !self.wanted.contains(name));
        let now = match self.scanner.stat(name) {
            Ok(None) => None,
            Ok(Some(stat)) if is_careful && is_large(&stat) => {
                look.doubtful.push((name.clone(), None));
                return false;
            }
            Ok(Some(stat)) => match self.scanner.read(name, &stat, last, look.tick) {
                Ok(now) => Some(now),
                // Its event is on the way.
                Err(error) if is_absent(&error) => return false,
                Err(error) => {
                    self.note_problem(name, &error);
                    Some(Known { entry: Entry::Other, stamp: None })
                }
            },
            // What cannot be seen is not known to be gone.
            Err(error) => {
                self.note_problem(name, &error);
                return false;
            }
        };
        let (was, is) = (self.entry(name), now.as_ref().map(|now| &now.entry));
        let must_list = is.is_some_and(Entry::is_directory) && (is_deep || was != is);
        if is_careful && was != is && [was, is].iter().all(|entry| entry.is_some_and(|entry| entry.file().is_some())) {
            look.doubtful.push((name.clone(), now));
        } else {
            self.record(name, now, &mut look.changes);
        }
        must_list
    }

    /// Marks as dirty what is in it, and what was.
    fn list(&mut self, name: &Name, look: &mut Look<'_>) {
        match self.watcher.as_mut().map(|watcher| watcher.watch(name)) {
            Some(Err(error)) if !is_absent(&error) && error.kind() != io::ErrorKind::PermissionDenied => {
                // As when the user's limit of watches is reached.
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
            // A sync that was killed left it.
            if entry.starts_with(TEMPORARY.as_bytes()) && self.root_inodes.is_empty() && is_abandoned(entry) {
                let _ = unlinkat(&directory, &entry[..], AtFlags::empty());
            }
            match name.join(entry) {
                Ok(child) => children.extend(Some(child).filter(|child| self.rules.is_synced(child))),
                Err(error) => self.note_problem(name, &io::Error::other(error)),
            }
        }
        let is_child = |known: &&Name| known.from(name).is_some_and(|rest| !rest.contains(&b'/'));
        let known = self.known.range(name.below()).map(|(known, _)| known).filter(is_child);
        for gone in known.filter(|known| !children.contains(known)).cloned().collect::<Vec<Name>>() {
            // A listing may miss a file that is being replaced. But a Mac would find it in other letter case.
            if cfg!(target_os = "linux") {
                children.insert(gone);
            } else {
                self.record(&gone, None, &mut look.changes);
            }
        }
        self.dirty.extend(children.into_iter().map(|child| (child, true)));
    }

    /// The writers are looked for after the reading, so that none can have come and gone unseen.
    fn settle_doubts(&mut self, look: &mut Look<'_>) {
        let Some(writers) = look.writers.filter(|_| !look.doubtful.is_empty()).map(|find| find()) else { return };
        for (name, read) in std::mem::take(&mut look.doubtful) {
            let last = self.known.get(&name);
            let mut whole = || {
                let (stat, is_open) = (self.scanner.stat(&name).ok()??, writers.contains(name.path()));
                let Some(read) = read.clone() else {
                    let read = (!is_open).then(|| self.scanner.read(&name, &stat, last, look.tick));
                    return read.map(|read| read.unwrap_or(Known { entry: Entry::Other, stamp: None }));
                };
                let (was, is) = (last?.entry.file()?, read.entry.file()?);
                let is_done = !is_open && scan::file(&stat, is.hash) == *is;
                let mut has_grown = || self.scanner.hash(&name, was.size, look.tick).is_ok_and(|it| it == was.hash);
                (is_done || is.size >= was.size && has_grown()).then_some(read)
            };
            match whole() {
                Some(known) => self.record(&name, Some(known), &mut look.changes),
                None => drop(self.dirty.insert(name, false)),
            }
        }
    }

    fn record(&mut self, name: &Name, now: Option<Known>, changes: &mut Vec<Change>) {
        let (was, is) = (self.entry(name), now.as_ref().map(|now| &now.entry));
        if was != is {
            changes.push((name.clone(), is.cloned()));
        }
        if was.is_some_and(Entry::is_directory) && !is.is_some_and(Entry::is_directory) {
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

fn is_large(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode).is_file() && stat.st_size.unsigned_abs() > MAX_GROWING
}

/// Worktrees share a git directory, so another broker may be writing there. The name has its pid.
fn is_abandoned(temporary: &[u8]) -> bool {
    let text = String::from_utf8_lossy(&temporary[TEMPORARY.len()..]);
    let writer = text.split('-').next().and_then(|pid| pid.parse().ok());
    writer.is_some_and(|pid| pid == std::process::id() as i32 || !processes::exists(pid))
}
