//! Keeps the host's files in step with a container that cannot see them.
//!
//! In a round, both sides scan for changes, `decide` makes a plan, and `transfer` carries the plan out. Each step names
//! the version that it replaces. If the file has been edited since, the step is refused, and planned again in the next
//! round.

mod base;
mod databases;
mod decide;
mod deletions;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod git;
mod open_files;
mod peer;
pub mod report;
pub mod service;
#[cfg(all(test, linux))]
mod tests;
mod transfer;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::base::{Base, Unconfirmed};
use self::decide::{Action, Versions};
use self::deletions::{Deletions, Verdict};
use self::open_files::OpenFiles;
use self::peer::Peer;
use self::report::{Notice, Paths, Progress, Report};
use crate::common::model::remote::Layout;
use crate::common::sync::wire::{SyncReply, SyncRequest};
use crate::common::sync::{MAX_ENTRIES, Name, Postpone, Rules, Side, Tree, Version};

/// A file that has changed again in this many rounds is still being written, and is synced later.
const MAX_ROUNDS: usize = 8;
/// The pause between rounds that wait for a program on the host, which may have a file open for only a moment.
const OPEN_FILE_PAUSE: Duration = Duration::from_millis(50);

/// The point in a command's life at which the two sides are synced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Start,
    Meanwhile,
    End,
    /// The container is about to be removed. Files only come back, and nothing is sent.
    Last {
        /// End whatever could still write, and fetch the files that were open too.
        ends_commands: bool,
    },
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
    /// `Some` until the remote side has been scanned for the first time.
    unconfirmed: Option<Unconfirmed>,
    /// The remote version of each path at which either side may differ from the base.
    pending: BTreeMap<Name, Option<Version>>,
    /// The paths that the remote side has created.
    made_remotely: BTreeSet<Name>,
    /// When the first and the last of the waiting deletions were seen.
    held: Option<(Instant, Instant)>,
    /// The waiting deletions have emptied a synced directory. This stays set if a new file then appears there.
    was_emptied: bool,
    /// The steps that have failed, with their causes. One is tried again only when its path changes, or a command
    /// starts or ends.
    failed: BTreeMap<Name, (Action, String)>,
    open: OpenFiles,
    git: git::Unreported,
    /// Nothing is pushed. A last round sets this, and the start of a command clears it.
    only_fetches: bool,
    is_watched_remotely: bool,
    /// How many commands run now.
    commands: usize,
    report: Report,
    progress: Arc<Progress>,
}

impl Syncer {
    fn new(socket: UnixStream, replica: Replica, progress: Arc<Progress>) -> io::Result<Self> {
        let (base, unconfirmed) = Base::load(replica.journal, &replica.started_at);
        Ok(Self {
            tree: Tree::new(Rules::new(&replica.layout).map_err(io::Error::other)?, Side::Host),
            peer: Peer::new(socket, &replica.layout)?,
            pending: base.entries.keys().map(|name| (name.clone(), None)).collect(),
            base,
            unconfirmed: Some(unconfirmed),
            made_remotely: BTreeSet::new(),
            held: None,
            was_emptied: false,
            failed: BTreeMap::new(),
            open: OpenFiles::default(),
            git: git::Unreported::default(),
            only_fetches: false,
            is_watched_remotely: false,
            commands: 0,
            report: Report::default(),
            progress,
        })
    }

    /// Runs rounds until every change from before this call has been carried, or has failed.
    fn settle(&mut self, moment: Moment) -> io::Result<()> {
        if moment != Moment::Meanwhile {
            self.failed.clear();
        }
        match moment {
            Moment::Start => self.only_fetches = false,
            Moment::Last { ends_commands } => {
                self.only_fetches = true;
                self.peer.wire.send(&SyncRequest::PrepareRemoval { ends_commands })?;
            }
            Moment::Meanwhile | Moment::End => {}
        }
        let postpone = match moment {
            Moment::Last { ends_commands: true } => Postpone::Nothing,
            // While another command runs, it may be in the middle of a write.
            Moment::End if self.commands == 1 => Postpone::Databases,
            _ => Postpone::Rewrites,
        };
        let must_fetch = matches!(moment, Moment::End | Moment::Last { .. });
        for _ in 0..MAX_ROUNDS {
            self.scan(postpone, moment)?;
            let holds_deletions = self.judge_deletions(moment);
            if self.carry_out(self.plan(holds_deletions))? == transfer::Round::NeedsAnother {
                continue;
            }
            if !must_fetch || self.kept_out_by_host().next().is_none() {
                break;
            }
            std::thread::sleep(OPEN_FILE_PAUSE);
        }
        match moment {
            Moment::Last { ends_commands: true } => self.fail_what_is_left(),
            // If the container is not removed after all, its commands go on.
            Moment::Last { ends_commands: false } => self.only_fetches = self.commands == 0,
            _ => {}
        }
        self.report_open_files(moment);
        self.report_git(moment);
        self.progress.begin(std::iter::empty());
        self.base.compact();
        self.commands = self.commands + usize::from(moment == Moment::Start) - usize::from(moment == Moment::End);
        Ok(())
    }

    fn plan(&self, holds_deletions: bool) -> Vec<(Name, Action)> {
        let mut plan = decide::plan(self.pending.keys(), |name| self.versions(name), holds_deletions);
        self.keep_own_repositories(&mut plan);
        databases::keep_together(&mut plan, |name| self.versions(name));
        plan.retain(|(_, action)| !self.only_fetches || *action != Action::Push);
        plan
    }

    /// Marks every file that is still to be fetched as failed, because no later round will fetch it.
    fn fail_what_is_left(&mut self) {
        for (name, action) in self.plan(false) {
            if matches!(action, Action::Pull | Action::KeepBoth) && self.versions(&name).remote.is_some() {
                let has_roots = self.tree.rules.roots.iter().all(|root| root.path().exists());
                let cause = if has_roots { "it keeps changing" } else { "its directory is gone from the host" };
                self.failed.entry(name).or_insert((action, cause.into())).0 = Action::Pull;
            }
        }
    }

    fn report(&mut self, takes_notices: bool) -> Report {
        let notices = if takes_notices { std::mem::take(&mut self.report.notices) } else { BTreeMap::new() };
        let failed = |is_push: bool| {
            let all = self.failed.iter().filter(move |(_, (action, _))| (*action == Action::Push) == is_push);
            all.map(|(name, (_, cause))| (name, cause.as_str()))
        };
        let open = self.kept_out_by_host().map(|name| (name, "a program on the host has it open for writing"));
        Report { not_sent: Paths::of(failed(true)), not_fetched: Paths::of(open.chain(failed(false))), notices }
    }

    fn versions(&self, name: &Name) -> Versions<'_> {
        let (base, host) = (self.base.entries.get(name), self.tree.version(name));
        let remote = self.pending.get(name).map_or(base, Option::as_ref);
        Versions {
            base,
            host,
            remote,
            comes_back: self.tree.rules.comes_back(name, remote),
            is_mirrored: self.is_mirrored(name),
        }
    }

    /// Both sides scan at the same time.
    fn scan(&mut self, postpone: Postpone, moment: Moment) -> io::Result<()> {
        self.peer.ask(&SyncRequest::Scan(postpone))?;
        for (name, _) in self.tree.scan(Postpone::Nothing, &mut || {})? {
            self.failed.remove(&name);
            self.pending.entry(name).or_insert_with_key(|name| self.base.entries.get(name).cloned());
        }
        self.open.on_host = self.tree.still_open().clone();
        let summary = loop {
            match self.peer.reply()? {
                SyncReply::Changes(changes) => {
                    changes.into_iter().try_for_each(|(name, version)| self.take(name, version))?
                }
                SyncReply::Scanned(summary) => break summary,
                _ => return Err(peer::unexpected()),
            }
        };
        (self.is_watched_remotely, self.peer.has_news) = (summary.is_watched, false);
        self.open.remotely = summary.still_open.into_iter().collect();
        self.note_git_activity(summary.git);
        for (name, cause) in self.tree.new_problems() {
            self.report.add(Notice::Unreadable, &name, &cause);
        }
        for (name, cause) in summary.unreadable {
            if matches!(moment, Moment::Last { .. }) && self.tree.rules.comes_back(&name, None) {
                self.failed.insert(name, (Action::Pull, cause));
            } else {
                self.report.add(Notice::Unreadable, &name, &cause);
            }
        }
        if let Some(unconfirmed) = self.unconfirmed.take() {
            // It is not known what deleted these on the remote side, so they count as new on the host.
            self.base.entries.retain(|name, _| self.pending.get(name).is_some_and(Option::is_some));
            self.base.resolve(unconfirmed, &self.pending);
        }
        Ok(())
    }

    fn take(&mut self, name: Name, version: Option<Version>) -> io::Result<()> {
        if !self.tree.rules.is_synced(&name) {
            return Err(io::Error::other(format!("the other side reported {name:?}, which is not synced")));
        }
        if self.pending.len() > 2 * MAX_ENTRIES {
            return Err(io::Error::other(format!("there are more than the limit of {MAX_ENTRIES} files to sync")));
        }
        self.failed.remove(&name);
        self.pending.insert(name.clone(), version);
        let git_directory = self.tree.rules.git_directory_of(&name);
        if let Some(directory) = &git_directory
            && self.unconfirmed.is_none()
        {
            self.note_git_change(&name, directory);
        }
        let versions = self.versions(&name);
        if versions.remote.is_none() && versions.host.is_some() {
            self.held = Some((self.held.map_or_else(Instant::now, |(first, _)| first), Instant::now()));
        } else if self.unconfirmed.is_none()
            && git_directory.is_none()
            && matches!(versions.remote, Some(Version::File(_) | Version::Link(_)))
            && versions.host != Some(&Version::Other)
            && decide::decide(versions) == Action::Leave
        {
            self.report.add(Notice::StaysRemote, &name, "");
        }
        Ok(())
    }

    /// Judges the remote side's deletions, and returns whether they must wait. A path whose deletion is to be undone
    /// loses its base, and so counts as new on the host.
    fn judge_deletions(&mut self, moment: Moment) -> bool {
        let Some((first, last)) = self.held.take() else { return false };
        let was_emptied = std::mem::take(&mut self.was_emptied);
        let is_deleted = |name: &&Name| {
            let versions = self.versions(name);
            versions.remote.is_none() && decide::decide(versions) == Action::Pull
        };
        let deleted: Vec<Name> = self.pending.keys().filter(is_deleted).cloned().collect();
        if deleted.is_empty() {
            return false;
        }
        let (since_first, since_last) = (first.elapsed(), last.elapsed());
        let seen =
            Deletions { count: deleted.len(), since_first, since_last, is_emptied: was_emptied || self.is_emptied() };
        let verdict = deletions::judge(seen, moment, self.commands);
        for name in deleted {
            if verdict == Verdict::PutBack || verdict == Verdict::CarryOwn && !self.made_remotely.contains(&name) {
                self.base.set(&name, None);
                let is_by_command = seen.is_emptied && self.commands > 0;
                self.report.add(if is_by_command { Notice::Emptied } else { Notice::PutBack }, &name, "");
            }
        }
        self.held = (verdict == Verdict::Hold).then_some((first, last));
        self.was_emptied = seen.is_emptied && self.held.is_some();
        self.held.is_some()
    }

    /// Whether a synced directory has lost every file that can be deleted, and among them one that only the host may
    /// change, such as `.dual.toml`. Directories do not count, because one with a volume in it cannot go.
    fn is_emptied(&self) -> bool {
        let rules = &self.tree.rules;
        rules.two_way_areas().any(|area| {
            let files = || self.base.entries.range(area.below()).filter(|(_, version)| !version.is_directory());
            let is_gone = |name: &Name| self.pending.get(name) == Some(&None);
            files().all(|(name, _)| is_gone(name) || rules.is_git_data(name))
                && files().any(|(name, _)| is_gone(name) && !rules.comes_back(name, None))
        })
    }
}
