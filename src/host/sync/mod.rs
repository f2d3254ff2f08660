//! Keeps the host's files in step with a container that cannot see them.
//!
//! A round asks both sides what has changed, has `decide` plan, and carries the plan out. Each step names the
//! version that it replaces, so one that an edit has overtaken is refused, and planned again in the next round.

mod base;
mod decide;
mod deletions;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod peer;
pub mod report;
pub mod service;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod transfer;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use self::base::{Base, Doubts};
use self::decide::{Action, Versions};
use self::deletions::{Deletions, Extent, Verdict};
use self::peer::Peer;
use self::report::{Notice, Paths, Progress, Report};
use crate::common::model::remote::Layout;
use crate::common::sync::wire::{Reply, Request};
use crate::common::sync::{Entry, MAX_ENTRIES, Name, Rules, Tree};

/// A file that overtakes its sync this often is still being changed, and follows later.
const MAX_ROUNDS: usize = 8;

/// Why the sides are brought in step, by the life of a command.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Start,
    Meanwhile,
    End,
}

/// The container that has the copy.
pub struct Replica {
    pub layout: Layout,
    pub journal: PathBuf,
    pub started_at: String,
}

struct Syncer {
    tree: Tree,
    peer: Peer,
    base: Base,
    /// Until the remote side has first been seen.
    doubts: Option<Doubts>,
    /// What the remote side has, wherever a side may differ from the base.
    pending: BTreeMap<Name, Option<Entry>>,
    /// Those whose present version the remote side made.
    made_remotely: BTreeSet<Name>,
    /// When the first and the last of the deletions that wait were seen.
    held: Option<(Instant, Instant)>,
    /// The last try for each, with the cause. Only a change or a command leads to another.
    failed: BTreeMap<Name, (Action, String)>,
    is_watched_remotely: bool,
    /// How many run now.
    commands: usize,
    report: Report,
    progress: Arc<Progress>,
}

impl Syncer {
    fn new(socket: UnixStream, replica: Replica, progress: Arc<Progress>) -> io::Result<Self> {
        let (base, doubts) = Base::load(replica.journal, &replica.started_at);
        Ok(Self {
            tree: Tree::new(Rules::new(&replica.layout).map_err(io::Error::other)?),
            peer: Peer::new(socket, &replica.layout)?,
            pending: base.entries.keys().map(|name| (name.clone(), None)).collect(),
            base,
            doubts: Some(doubts),
            made_remotely: BTreeSet::new(),
            held: None,
            failed: BTreeMap::new(),
            is_watched_remotely: false,
            commands: 0,
            report: Report::default(),
            progress,
        })
    }

    /// Returns once all that had changed before has been carried, or has failed.
    fn settle(&mut self, moment: Moment) -> io::Result<()> {
        if moment != Moment::Meanwhile {
            self.failed.clear();
        }
        for _ in 0..MAX_ROUNDS {
            // Another command may be in the middle of a write.
            self.look(moment == Moment::End && self.commands == 1)?;
            let holds_deletions = self.judge_deletions(moment);
            let plan = decide::plan(self.pending.keys(), |name| self.versions(name), holds_deletions);
            if self.carry_out(plan)? == transfer::Round::Last {
                break;
            }
        }
        self.progress.begin(std::iter::empty());
        self.base.compact();
        self.commands = self.commands + usize::from(moment == Moment::Start) - usize::from(moment == Moment::End);
        Ok(())
    }

    fn report(&mut self, takes_notices: bool) -> Report {
        let failed = |wanted: bool| {
            let mut all = self.failed.iter().filter(|(_, (action, _))| (*action == Action::Push) == wanted);
            let (first, (_, cause)) = all.next()?;
            Some(Paths { first: first.clone(), detail: cause.clone(), count: all.count() + 1 })
        };
        let notices = if takes_notices { std::mem::take(&mut self.report.notices) } else { BTreeMap::new() };
        Report { not_sent: failed(true), not_fetched: failed(false), notices }
    }

    fn versions(&self, name: &Name) -> Versions<'_> {
        let (base, host) = (self.base.entries.get(name), self.tree.entry(name));
        let remote = self.pending.get(name).map_or(base, Option::as_ref);
        Versions { base, host, remote, comes_back: self.tree.rules.comes_back(name, remote) }
    }

    /// Both sides look at the same time.
    fn look(&mut self, is_final: bool) -> io::Result<()> {
        self.peer.ask(&Request::Look { is_final })?;
        for (name, _) in self.tree.look(None, &mut || {})? {
            self.failed.remove(&name);
            self.pending.entry(name).or_insert_with_key(|name| self.base.entries.get(name).cloned());
        }
        let unreadable = loop {
            match self.peer.reply()? {
                Reply::Changes(changes) => changes.into_iter().try_for_each(|(name, entry)| self.take(name, entry))?,
                Reply::Looked { is_watched, unreadable } => {
                    (self.is_watched_remotely, self.peer.has_news) = (is_watched, false);
                    break unreadable;
                }
                _ => return Err(peer::unexpected()),
            }
        };
        for (name, cause) in self.tree.new_problems().into_iter().chain(unreadable) {
            self.report.add(Notice::Unreadable, &name, &cause);
        }
        if let Some(doubts) = self.doubts.take() {
            // Nobody knows who deleted these, so they count as the host's news.
            self.base.entries.retain(|name, _| self.pending.get(name).is_some_and(Option::is_some));
            self.base.resolve(doubts, &self.pending);
        }
        Ok(())
    }

    fn take(&mut self, name: Name, entry: Option<Entry>) -> io::Result<()> {
        if !self.tree.rules.is_synced(&name) {
            return Err(io::Error::other(format!("the other side reported {name:?}, which is not synced")));
        }
        if self.pending.len() > 2 * MAX_ENTRIES {
            return Err(io::Error::other(format!("there are more than the limit of {MAX_ENTRIES} files to sync")));
        }
        self.failed.remove(&name);
        self.pending.insert(name.clone(), entry);
        let it = self.versions(&name);
        if it.remote.is_none() && it.host.is_some() {
            self.held = Some((self.held.map_or_else(Instant::now, |(first, _)| first), Instant::now()));
        } else if self.doubts.is_none()
            && matches!(it.remote, Some(Entry::File(_) | Entry::Link(_)))
            && it.host != Some(&Entry::Other)
            && decide::decide(it) == Action::Leave
        {
            self.report.add(Notice::StaysRemote, &name, "");
        }
        Ok(())
    }

    /// Says whether they must wait. One that is to be undone loses its base, and so is new on the host.
    fn judge_deletions(&mut self, moment: Moment) -> bool {
        let Some((first, last)) = self.held.take() else { return false };
        let is_deleted = |name: &&Name| {
            let it = self.versions(name);
            it.remote.is_none() && decide::decide(it) == Action::Pull
        };
        let deleted: Vec<Name> = self.pending.keys().filter(is_deleted).cloned().collect();
        if deleted.is_empty() {
            return false;
        }
        let (since_first, since_last) = (first.elapsed(), last.elapsed());
        let seen = Deletions { count: deleted.len(), since_first, since_last, extent: self.extent() };
        let verdict = deletions::judge(seen, moment, self.commands);
        for name in deleted {
            if verdict == Verdict::PutBack || verdict == Verdict::CarryOwn && !self.made_remotely.contains(&name) {
                self.base.set(&name, None);
                self.report.add(Notice::PutBack, &name, "");
            }
        }
        self.held = (verdict == Verdict::Hold).then_some((first, last));
        self.held.is_some()
    }

    /// The worst of the synced directories'. Directories do not count, as one with a volume in it cannot go.
    fn extent(&self) -> Extent {
        let of = |area: &Name| {
            let files = || self.base.entries.range(area.below()).filter(|(_, entry)| !entry.is_directory());
            let visible = || files().filter(|(name, _)| name.from(area).is_some_and(|rest| !rest.starts_with(b".")));
            let is_gone = |(name, _): (&Name, &Entry)| self.pending.get(name) == Some(&None);
            match () {
                () if files().next().is_some() && files().all(is_gone) => Extent::All,
                () if visible().nth(2).is_some() && visible().all(is_gone) => Extent::AllButHidden,
                () => Extent::Some,
            }
        };
        self.tree.rules.two_way_areas().map(of).max().unwrap_or(Extent::Some)
    }
}
