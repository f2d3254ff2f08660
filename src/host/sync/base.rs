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
use crate::common::sync::{Entry, Name};

/// How many records the journal may have beyond twice the entries, before it is written anew.
const SLACK: usize = 10_000;

#[derive(Serialize, Deserialize)]
enum Record {
    /// When the container was started, as its engine reports it.
    Started(String),
    Agreed(Name, Option<Entry>),
    Pushing(Name, Option<Entry>),
}

pub struct Base {
    pub entries: BTreeMap<Name, Entry>,
    path: PathBuf,
    started_at: String,
    /// `None` while the journal cannot be appended to.
    journal: Option<BufWriter<File>>,
    records: usize,
}

/// What the journal cannot settle until the remote side's files have been seen.
#[derive(Default)]
pub struct Doubts {
    /// The pushes that were announced and never confirmed.
    pushing: BTreeMap<Name, Option<Entry>>,
    was_restarted: bool,
}

impl Base {
    pub fn load(path: PathBuf, started_at: &str) -> (Self, Doubts) {
        let mut base =
            Self { entries: BTreeMap::new(), path, started_at: started_at.into(), journal: None, records: 0 };
        let (mut file, mut doubts) = (File::open(&base.path).map(BufReader::new), Doubts::default());
        while let Ok(Ok(record)) = file.as_mut().map(frames::read_one) {
            match record {
                Record::Started(then) => doubts.was_restarted = then != started_at,
                Record::Pushing(name, entry) => drop(doubts.pushing.insert(name, entry)),
                Record::Agreed(name, entry) => {
                    doubts.pushing.remove(&name);
                    base.set(&name, entry);
                }
            }
        }
        (base, doubts)
    }

    /// `remote` has the remote version of every path that the base or the remote side has.
    pub fn resolve(&mut self, doubts: Doubts, remote: &BTreeMap<Name, Option<Entry>>) {
        for (name, sent) in doubts.pushing {
            match remote.get(&name).and_then(Option::as_ref) {
                now if now == sent.as_ref() => self.set(&name, sent),
                now if now == self.entries.get(&name) => {}
                _ => self.set(&name, Some(Entry::Other)),
            }
        }
        // A container that was killed may have been in the middle of a write.
        if doubts.was_restarted {
            for (name, entry) in &mut self.entries {
                let now = remote.get(name).and_then(|now| now.as_ref()?.file());
                if entry.file().zip(now).is_some_and(|(was, now)| was.hash != now.hash) {
                    *entry = Entry::Other;
                }
            }
        }
        self.compact();
    }

    pub fn set(&mut self, name: &Name, entry: Option<Entry>) {
        self.append(&Record::Agreed(name.clone(), entry.clone()));
        match entry {
            Some(entry) => self.entries.insert(name.clone(), entry),
            None => self.entries.remove(name),
        };
    }

    /// Records that a push is about to be made. A `set` must follow, whether the push succeeds or not.
    pub fn announce_push(&mut self, name: &Name, entry: Option<Entry>) {
        self.append(&Record::Pushing(name.clone(), entry));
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
        let agreed = self.entries.iter().map(|(name, entry)| Record::Agreed(name.clone(), Some(entry.clone())));
        for record in [Record::Started(self.started_at.clone())].into_iter().chain(agreed) {
            journal.write_all(&frames::encode(&record))?;
        }
        journal.flush().and_then(|()| fs::rename(staged, &self.path)).map(|()| journal)
    }

    fn append(&mut self, record: &Record) {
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
