//! What is at a path, and changes to it.

use serde::{Deserialize, Serialize};

use super::Name;

/// One version of what is at a path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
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
    /// The mtime, in nanoseconds since 1970. It is carried because build tools depend on it.
    pub modified: i64,
    pub size: u64,
    /// The 128-bit XXH3 hash of the content.
    pub hash: [u8; 16],
}

/// A path, and what one side now has there. `None` means that the path was deleted.
pub type Change = (Name, Option<Version>);

/// A change that one side is to make, provided that it still has `from` at the path.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub name: Name,
    pub from: Option<Version>,
    pub to: Option<Version>,
}

/// What came of a `Step`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepOutcome {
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

impl Version {
    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory { .. })
    }

    pub fn file(&self) -> Option<&File> {
        if let Self::File(file) = self { Some(file) } else { None }
    }
}

impl Step {
    /// The file that the step replaces. If the new file only adds to it, the common start is not sent.
    pub fn replaced_file(&self) -> Option<&File> {
        self.from.as_ref()?.file()
    }

    /// Whether the step removes or replaces what is at the path. A change of mode or time does neither.
    pub fn is_destructive(&self) -> bool {
        match (&self.from, &self.to) {
            (None, _) | (Some(Version::Directory { .. }), Some(Version::Directory { .. })) => false,
            (Some(Version::File(from)), Some(Version::File(to))) => from.hash != to.hash,
            _ => true,
        }
    }

    /// The file whose bytes must be sent with the step.
    pub fn content(&self) -> Option<&File> {
        let had = self.replaced_file();
        self.to.as_ref()?.file().filter(|file| had.is_none_or(|had| had.hash != file.hash))
    }
}
