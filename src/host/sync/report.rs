//! What a command is told of the sync.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::common::sync::Name;

/// What the broker sends to a command that waits. It may go to a command of another build.
#[derive(Debug, Serialize, Deserialize)]
pub enum Update {
    Progress(Transfer),
    Done(Report),
    /// Why the sync is over.
    Ended(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The notices since the last report.
    pub notices: BTreeMap<Notice, Paths>,
    pub not_sent: Option<Paths>,
    pub not_fetched: Option<Paths>,
}

/// A kind of event that the user is told about. `run::sync` has the wording of each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Notice {
    /// The detail is the name that the remote version got.
    Conflict,
    StaysRemote,
    PutBack,
    Unreadable,
    /// The other side's change waits until the writer closes the file.
    OpenRemotely,
    OpenOnHost,
    /// A command has made a repository of its own, which stays in the container.
    OwnRepository,
    /// The path is the working tree, and the detail is git's subcommand.
    GitRefused,
    /// The host's git data was changed there although it is read-only, as root can do.
    GitUndone,
    Emptied,
    /// The detail is the name that the host's version got.
    DatabaseConflict,
}

impl Notice {
    /// Whether dual has undone what a command did, so that the command must not end as if it had worked.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::GitUndone | Self::Emptied)
    }
}

/// The paths to which the same thing happened. Only the first is named.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Paths {
    pub first: Name,
    pub detail: String,
    pub count: usize,
}

impl Paths {
    /// `all` has each path with its detail. Returns `None` if there are no paths.
    pub fn of<'a>(all: impl Iterator<Item = (&'a Name, &'a str)>) -> Option<Self> {
        let all: Vec<(&Name, &str)> = all.collect();
        let &(first, detail) = all.first()?;
        let count = all.iter().map(|(name, _)| name).collect::<BTreeSet<_>>().len();
        Some(Self { first: first.clone(), detail: detail.into(), count })
    }
}

impl std::fmt::Display for Paths {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}", self.first.path().display())?;
        if self.count > 1 { write!(out, " (and {} more)", self.count - 1) } else { Ok(()) }
    }
}

impl Report {
    pub fn add(&mut self, notice: Notice, name: &Name, detail: &str) {
        let paths = || Paths { first: name.clone(), detail: detail.into(), count: 0 };
        self.notices.entry(notice).or_insert_with(paths).count += 1;
    }
}

/// The bytes of the transfer that is under way. Another thread reads it.
#[derive(Debug, Default)]
pub struct Progress {
    files: AtomicU64,
    total: AtomicU64,
    done: AtomicU64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub files: u64,
    pub total: u64,
    pub done: u64,
}

impl Progress {
    pub fn begin(&self, sizes: impl Iterator<Item = u64>) {
        let (files, total) =
            sizes.fold((0, 0), |(files, total): (u64, u64), size| (files + 1, total.saturating_add(size)));
        for (counter, value) in [(&self.files, files), (&self.total, total), (&self.done, 0)] {
            counter.store(value, Ordering::Relaxed);
        }
    }

    pub fn advance(&self, bytes: usize) {
        self.done.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub fn now(&self) -> Transfer {
        let [files, total, done] = [&self.files, &self.total, &self.done].map(|it| it.load(Ordering::Relaxed));
        Transfer { files, total, done }
    }
}
