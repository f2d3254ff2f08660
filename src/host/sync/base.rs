//! The base, which is the version of each path that both sides last had. A journal keeps it from one broker to the
//! next.
//!
//! At whatever point a broker is killed, the journal favours the host's files. A pull is recorded before it is made, so
//! an unfinished pull looks like a change on the host. A push is announced first, so that it cannot come back as a
//! change from the remote side. Without a journal nothing is deleted, and whatever differs is a conflict.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::common::proto::frames;
use crate::common::sync::{Name, Version};

/// How many records the journal may have beyond twice the entries, before it is written anew.
const SLACK: usize = 10_000;

#[derive(Serialize, Deserialize)]
enum JournalRecord {
    /// When the container was started, as its engine reports it.
    Started(String),
    Agreed(Name, Option<Version>),
    Pushing(Name, Option<Version>),
}

pub struct Base {
    pub entries: BTreeMap<Name, Version>,
    path: PathBuf,
    started_at: String,
    /// `None` while the journal cannot be appended to.
    journal: Option<BufWriter<File>>,
    records: usize,
}

/// What the journal cannot settle until the remote side's files have been seen.
#[derive(Default)]
pub struct Unconfirmed {
    /// The pushes that were announced and never confirmed.
    pushing: BTreeMap<Name, Option<Version>>,
    was_restarted: bool,
}

impl Base {
    pub fn load(path: PathBuf, started_at: &str) -> (Self, Unconfirmed) {
        let mut base =
            Self { entries: BTreeMap::new(), path, started_at: started_at.into(), journal: None, records: 0 };
        let (mut file, mut unconfirmed) = (File::open(&base.path).map(BufReader::new), Unconfirmed::default());
        while let Ok(Ok(record)) = file.as_mut().map(frames::read_one) {
            match record {
                JournalRecord::Started(then) => unconfirmed.was_restarted = then != started_at,
                JournalRecord::Pushing(name, version) => drop(unconfirmed.pushing.insert(name, version)),
                JournalRecord::Agreed(name, version) => {
                    unconfirmed.pushing.remove(&name);
                    base.set(&name, version);
                }
            }
        }
        (base, unconfirmed)
    }

    /// `remote` has the remote version of every path that the base or the remote side has.
    pub fn resolve(&mut self, unconfirmed: Unconfirmed, remote: &BTreeMap<Name, Option<Version>>) {
        for (name, sent) in unconfirmed.pushing {
            match remote.get(&name).and_then(Option::as_ref) {
                now if now == sent.as_ref() => self.set(&name, sent),
                now if now == self.entries.get(&name) => {}
                _ => self.set(&name, Some(Version::Other)),
            }
        }
        // A container that was killed may have been in the middle of a write.
        if unconfirmed.was_restarted {
            for (name, version) in &mut self.entries {
                let now = remote.get(name).and_then(|now| now.as_ref()?.file());
                if version.file().zip(now).is_some_and(|(was, now)| was.hash != now.hash) {
                    *version = Version::Other;
                }
            }
        }
        self.compact();
    }

    pub fn set(&mut self, name: &Name, version: Option<Version>) {
        self.append(&JournalRecord::Agreed(name.clone(), version.clone()));
        match version {
            Some(version) => self.entries.insert(name.clone(), version),
            None => self.entries.remove(name),
        };
    }

    /// Records that a push is about to be made. A `set` must follow, whether the push succeeds or not.
    pub fn announce_push(&mut self, name: &Name, version: Option<Version>) {
        self.append(&JournalRecord::Pushing(name.clone(), version));
    }

    pub fn flush(&mut self) {
        if self.journal.as_mut().is_some_and(|journal| journal.flush().is_err()) {
            self.discard_journal();
        }
    }

    /// Rewrites the journal if it has grown too long. This must not be called while a push is under way.
    pub fn compact(&mut self) {
        if self.journal.is_none() || self.records > 2 * self.entries.len() + SLACK {
            match self.rewrite() {
                Ok(journal) => self.journal = Some(journal),
                Err(_) => self.discard_journal(),
            }
            self.records = self.entries.len();
        }
        self.flush();
    }

    fn rewrite(&self) -> io::Result<BufWriter<File>> {
        let staged = self.path.with_extension("new");
        let mut journal = BufWriter::new(File::create(&staged)?);
        let agreed =
            self.entries.iter().map(|(name, version)| JournalRecord::Agreed(name.clone(), Some(version.clone())));
        for record in [JournalRecord::Started(self.started_at.clone())].into_iter().chain(agreed) {
            journal.write_all(&frames::encode(&record))?;
        }
        journal.flush().and_then(|()| fs::rename(staged, &self.path)).map(|()| journal)
    }

    fn append(&mut self, record: &JournalRecord) {
        self.records += 1;
        if self.journal.as_mut().is_some_and(|journal| journal.write_all(&frames::encode(record)).is_err()) {
            self.discard_journal();
        }
    }

    /// Deletes the journal, because one that lacks records is worse than none.
    fn discard_journal(&mut self) {
        self.journal = None;
        let _ = (fs::remove_file(&self.path), fs::remove_file(self.path.with_extension("new")));
    }
}
