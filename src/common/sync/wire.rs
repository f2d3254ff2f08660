//! What passes on the link's channel for file sync. The host asks, and the other side answers in turn.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{CHUNK, Change, File, Name, Postpone, Step, StepOutcome};
use crate::common::model::remote::Layout;
use crate::common::model::report::Failure;
use crate::common::proto::frames;

/// How many paths a message may have.
pub const BATCH: usize = 1000;

#[derive(Debug, Serialize, Deserialize)]
pub enum SyncRequest {
    /// The first request. It has no answer.
    Begin(Layout),
    /// Scan for changes. The answer is any number of `Changes`, and then `Scanned`.
    Scan(Postpone),
    /// Apply the step. Its content follows, if it has any, without the first `kept` bytes. The outcome comes with
    /// `Finish`.
    Apply { step: Step, kept: u64 },
    /// Rename the first path to the second. The outcome comes with `Finish`.
    Rename(Name, Name),
    /// The answer has the `Outcomes` of every `Apply` and `Rename` since the last `Finish`.
    Finish,
    /// Read this path again, because the fetched bytes differ from what was reported. It has no answer.
    Recheck(Name),
    /// Send these files. Each has its name, the most bytes to send, and the host's present version. The answer is a
    /// `Content` for each.
    Fetch(Vec<(Name, u64, Option<File>)>),
    /// The container is about to be removed, so the next scan is to name all that cannot be read. It has no answer.
    PrepareRemoval {
        /// End the processes that could still write.
        ends_commands: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SyncReply {
    /// A synced path was touched. This comes unasked, and at most once between two scans.
    News,
    /// A long piece of work goes on. This comes unasked.
    Busy,
    Changes(Vec<Change>),
    Scanned(ScanSummary),
    Outcomes(Vec<StepOutcome>),
    /// The bytes follow, without the first `kept`.
    Content {
        kept: u64,
    },
    /// The sync has failed, and nothing follows.
    Failed(String),
}

/// What a scan has found besides changes.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ScanSummary {
    /// `News` will announce every change. Otherwise the host must ask for a scan from time to time.
    pub is_watched: bool,
    pub unreadable: Vec<(Name, String)>,
    /// The paths at which a step was refused because of a writer, and would be refused again.
    pub still_open: Vec<Name>,
    pub git: GitActivity,
}

/// What git has done in the host's repositories since the last scan.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GitActivity {
    /// A subcommand that can write has started.
    pub may_have_written: bool,
    /// The working tree and the subcommand of a git that failed because it could not write.
    pub refused: Option<(Name, String)>,
}

impl GitActivity {
    /// What the user is told of a subcommand that was refused.
    pub fn explain(subcommand: &str) -> Failure {
        Failure::new(format!(
            "`git {subcommand}` cannot write in the container, which has a read-only copy of the repository"
        ))
        .hint("run it on the host; if a script needs it, give that script a `host` rule in .dual.toml")
    }
}

pub struct Wire {
    reader: BufReader<UnixStream>,
    writer: BufWriter<UnixStream>,
    buffer: Box<[u8]>,
}

impl Wire {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        let reader = BufReader::with_capacity(CHUNK, socket.try_clone()?);
        Ok(Self { reader, writer: BufWriter::with_capacity(CHUNK, socket), buffer: vec![0; CHUNK].into() })
    }

    /// The message waits in a buffer until `flush`.
    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.writer.write_all(&frames::encode(message))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        frames::read_one(&mut self.reader)
    }

    /// Whether `receive` has something that waiting on the socket would not show.
    pub fn has_unread(&self) -> bool {
        !self.reader.buffer().is_empty()
    }

    /// Sends a file in chunks, each after its length, and then an empty chunk. A file that cannot be read ends early,
    /// which the other side sees from its hash. `sent` is told the length of each chunk.
    pub fn send_content(&mut self, file: io::Result<impl Read>, mut sent: impl FnMut(usize)) -> io::Result<()> {
        let mut file = file.ok();
        while let Some(Ok(count @ 1..)) = file.as_mut().map(|file| file.read(&mut self.buffer)) {
            self.writer.write_all(&(count as u32).to_le_bytes())?;
            self.writer.write_all(&self.buffer[..count])?;
            sent(count);
        }
        self.writer.write_all(&[0; 4])
    }

    pub fn receive_content(&mut self, mut most: u64, mut take: impl FnMut(&[u8])) -> io::Result<()> {
        loop {
            let mut length = [0; 4];
            self.reader.read_exact(&mut length)?;
            let mut left = u32::from_le_bytes(length) as usize;
            if left == 0 {
                return Ok(());
            }
            most = most
                .checked_sub(left as u64)
                .ok_or_else(|| io::Error::other("a file is longer than its reported size"))?;
            while left > 0 {
                let bytes = self.reader.fill_buf()?;
                let count = std::num::NonZero::new(bytes.len().min(left)).ok_or(io::ErrorKind::UnexpectedEof)?.get();
                take(&bytes[..count]);
                self.reader.consume(count);
                left -= count;
            }
        }
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.get_ref().as_fd()
    }
}
