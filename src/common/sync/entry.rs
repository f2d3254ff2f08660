//! What is at a path, and changes to it.

use serde::{Deserialize, Serialize};

use super::Name;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    Directory {
        mode: u16,
    },
    File(File),
    Link(Box<[u8]>),
    /// A socket, a FIFO, a device, or a file that cannot be read. It is never carried.
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    pub mode: u16,
    /// In nanoseconds since 1970. Build tools go by it, so it is carried.
    pub modified: i64,
    pub size: u64,
    /// XXH3's, of 128 bits.
    pub hash: [u8; 16],
}

/// What a side now has there.
pub type Change = (Name, Option<Entry>);

/// A change that one side is to make, if it still has `from`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub name: Name,
    pub from: Option<Entry>,
    pub to: Option<Entry>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    /// The side that was to change no longer has `from`.
    Outdated,
    /// The bytes that came are not those of `to`.
    SourceChanged,
    /// The directory has something in it that is not synced.
    NotEmpty,
    Failed(String),
    /// A process on the side that was to change has the file open for writing.
    Open {
        /// The file is a part of a database that has companions.
        is_database: bool,
    },
}

impl Entry {
    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory { .. })
    }

    pub fn file(&self) -> Option<&File> {
        if let Self::File(file) = self { Some(file) } else { None }
    }
}

impl Step {
    /// The file that it replaces, with which the new one may begin.
    pub fn replaced_file(&self) -> Option<&File> {
        self.from.as_ref()?.file()
    }

    /// Whether what is at the path goes away, which a change of its mode or time does not make it do.
    pub fn is_destructive(&self) -> bool {
        match (&self.from, &self.to) {
            (None, _) | (Some(Entry::Directory { .. }), Some(Entry::Directory { .. })) => false,
            (Some(Entry::File(from)), Some(Entry::File(to))) => from.hash != to.hash,
            _ => true,
        }
    }

    /// The file whose bytes must come with it.
    pub fn content(&self) -> Option<&File> {
        let had = self.replaced_file();
        self.to.as_ref()?.file().filter(|file| had.is_none_or(|had| had.hash != file.hash))
    }
}
