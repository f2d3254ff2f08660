//! Walks the sources with several threads, which take turns to draw the next file from one listing.
//!
//! A tree may have any depth and a directory any size. So the walk uses no paths and no recursion, keeps open only the
//! directories that threads are working in, and moves its list of directories to a file if the list grows long.

use std::collections::VecDeque;
use std::ffi::{CStr, CString, OsStr};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use tempfile::SpooledTempFile;

use super::volume::{self, Volume};
use crate::common::proto::copier::Fault;

/// More threads would only wait for the file system's locks.
const MAX_THREADS: usize = 8;
const MAX_PENDING_IN_MEMORY: usize = 1 << 20;

pub trait Visitor: Sync {
    /// If this is true, the walk makes each directory in the copy too. Otherwise the source is in use, and the walk
    /// passes over whatever is gone by the time it gets there.
    const COPIES: bool;

    /// Visits anything but a directory.
    fn file(&self, directory: &Directory, name: &CStr, kind: FileType) -> io::Result<()>;

    /// Visits a directory after its files have been visited and its subdirectories made.
    fn directory(&self, directory: &Directory) -> io::Result<()>;
}

pub struct Directory<'a> {
    pub volume: &'a Volume,
    place: Arc<Place>,
}

/// A directory of the source, and the same directory in the copy. Without `copy`, the walk does not copy.
struct Place {
    source: OwnedFd,
    copy: Option<OwnedFd>,
    depth: u64,
}

/// Stops at the first fault.
pub fn walk<'a, V: Visitor>(volumes: impl IntoIterator<Item = &'a Volume>, visitor: &V) -> Result<(), Fault> {
    let volumes = volumes.into_iter().collect();
    let listing = Listing { copies: V::COPIES, volumes, last: None, open: None, pending: Pending::new() };
    let shared = Mutex::new(Ok(listing));
    let lock = || shared.lock().unwrap_or_else(PoisonError::into_inner);
    let next = || lock().as_mut().map_or(Ok(None), Listing::next);
    let work = || {
        while let Some(task) = next()? {
            task.run(visitor)?;
        }
        Ok(())
    };
    let work = || {
        if let Err(fault) = work() {
            let mut shared = lock();
            if shared.is_ok() {
                *shared = Err(fault);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS) {
            scope.spawn(work);
        }
        work();
    });
    shared.into_inner().unwrap_or_else(PoisonError::into_inner).map(drop)
}

struct Task<'a> {
    directory: Arc<Directory<'a>>,
    /// `None` at the end of the directory's listing.
    file: Option<(CString, FileType)>,
}

impl Task<'_> {
    fn run<V: Visitor>(self, visitor: &V) -> Result<(), Fault> {
        if let Some((name, kind)) = &self.file {
            self.directory.check(V::COPIES, name, visitor.file(&self.directory, name, *kind))?;
        }
        // Whichever thread is the last to work in a directory visits that directory.
        if let Some(directory) = Arc::into_inner(self.directory) {
            directory.check(V::COPIES, c"", visitor.directory(&directory))?;
        }
        Ok(())
    }
}

/// Lists one directory after another, depth first.
struct Listing<'a> {
    copies: bool,
    volumes: VecDeque<&'a Volume>,
    /// The directory that was opened last. The parent of each pending directory is this one, or is above it.
    last: Option<Directory<'a>>,
    open: Option<(Arc<Directory<'a>>, Dir)>,
    pending: Pending,
}

impl<'a> Listing<'a> {
    fn next(&mut self) -> Result<Option<Task<'a>>, Fault> {
        while self.open.is_none() {
            if !self.open_next()? {
                return Ok(None);
            }
        }
        let Some((directory, entries)) = &mut self.open else { return Ok(None) };
        while let Some(entry) = entries.read() {
            let Some(entry) = directory.check(self.copies, c"", entry.map_err(Into::into))? else { break };
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            match directory.check(self.copies, name, directory.type_of(name, entry.file_type()))? {
                None => {}
                Some(FileType::Directory) => {
                    let made = directory.place.make_in_copy(name);
                    let noted = made.and_then(|()| self.pending.push(directory.place.depth, name));
                    directory.check(self.copies, name, noted)?;
                }
                Some(kind) => return Ok(Some(Task { directory: directory.clone(), file: Some((name.into(), kind)) })),
            }
        }
        Ok(self.open.take().map(|(directory, _)| Task { directory, file: None }))
    }

    /// Returns false when no directory is left. A directory that has gone is not opened.
    fn open_next(&mut self) -> Result<bool, Fault> {
        let (volume, place) = if let Some(last) = &mut self.last
            && let Some((depth, name)) = self.pending.pop().map_err(|cause| last.volume.fault(&cause))?
        {
            let opened = last.climb_to(depth).and_then(|()| last.place.open(&name, depth + 1));
            let Some(place) = last.check(self.copies, &name, opened)? else { return Ok(true) };
            (last.volume, place)
        } else if let Some(volume) = self.volumes.pop_front() {
            (volume, Place::top(volume, self.copies).map_err(|cause| volume.fault(&cause))?)
        } else {
            return Ok(false);
        };
        let directory = Directory { volume, place: Arc::new(place) };
        self.last = Some(Directory { volume, place: directory.place.clone() });
        let entries = directory.place.source.try_clone().and_then(|source| Ok(Dir::new(source)?));
        self.open = directory.check(self.copies, c"", entries)?.map(|entries| (Arc::new(directory), entries));
        Ok(true)
    }
}

impl Directory<'_> {
    pub fn source(&self) -> BorrowedFd<'_> {
        self.place.source.as_fd()
    }

    pub fn copy(&self) -> io::Result<BorrowedFd<'_>> {
        self.place.copy.as_ref().map(AsFd::as_fd).ok_or_else(|| io::Error::other("this walk does not copy"))
    }

    pub fn is_top(&self) -> bool {
        self.place.depth == 0
    }

    /// Some file systems do not give the type in a listing.
    fn type_of(&self, name: &CStr, listed: FileType) -> io::Result<FileType> {
        if listed != FileType::Unknown {
            return Ok(listed);
        }
        Ok(FileType::from_raw_mode(fs::statat(self.source(), name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode))
    }

    fn climb_to(&mut self, depth: u64) -> io::Result<()> {
        // The kernel takes time in proportion to the depth for each `..` in a mount.
        if depth == 0 && self.place.depth > 0 {
            self.place = Arc::new(Place::top(self.volume, self.place.copy.is_some())?);
        }
        while self.place.depth > depth {
            self.place = Arc::new(self.place.open(c"..", self.place.depth - 1)?);
        }
        Ok(())
    }

    /// Gives an error the file's path. `None` means that the file has gone or been replaced, where that is allowed.
    fn check<T>(&self, is_paused: bool, name: &CStr, outcome: io::Result<T>) -> Result<Option<T>, Fault> {
        let has_gone = |cause: &io::Error| {
            matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
                || cause.raw_os_error() == Some(libc::ELOOP)
        };
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(cause) if !is_paused && has_gone(&cause) => Ok(None),
            Err(cause) => {
                let full = std::fs::read_link(format!("/proc/self/fd/{}", self.source().as_raw_fd()));
                let within = full.as_deref().ok().and_then(|path| path.strip_prefix(&self.volume.source_path).ok());
                let path = within.unwrap_or(Path::new("...")).join(OsStr::from_bytes(name.to_bytes()));
                Err(volume::fault(self.volume.index, &path, &cause))
            }
        }
    }
}

impl Place {
    fn top(volume: &Volume, copies: bool) -> io::Result<Self> {
        let copy = if copies { Some(open_directory(&volume.copy, c".")?) } else { None };
        Ok(Self { source: open_directory(&volume.source, c".")?, copy, depth: 0 })
    }

    fn open(&self, name: &CStr, depth: u64) -> io::Result<Self> {
        let copy = self.copy.as_ref().map(|copy| open_directory(copy, name)).transpose()?;
        Ok(Self { source: open_directory(&self.source, name)?, copy, depth })
    }

    fn make_in_copy(&self, name: &CStr) -> io::Result<()> {
        self.copy.as_ref().map_or(Ok(()), |copy| Ok(fs::mkdirat(copy, name, Mode::RWXU)?))
    }
}

fn open_directory(parent: &OwnedFd, name: &CStr) -> io::Result<OwnedFd> {
    Ok(fs::openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
}

/// A stack of the directories that are yet to be listed. Each is its name, the name's length, and its parent's depth.
struct Pending {
    bytes: SpooledTempFile,
    end: u64,
}

impl Pending {
    fn new() -> Self {
        Self { bytes: SpooledTempFile::new(MAX_PENDING_IN_MEMORY), end: 0 }
    }

    fn push(&mut self, depth: u64, name: &CStr) -> io::Result<()> {
        let record = [name.to_bytes(), &(name.count_bytes() as u64).to_ne_bytes(), &depth.to_ne_bytes()].concat();
        self.bytes.seek(SeekFrom::Start(self.end))?;
        self.end += record.len() as u64;
        self.bytes.write_all(&record)
    }

    fn pop(&mut self) -> io::Result<Option<(u64, CString)>> {
        if self.end == 0 {
            return Ok(None);
        }
        let mut numbers = [[0; 8]; 2];
        self.take(numbers.as_flattened_mut())?;
        let [length, depth] = numbers.map(u64::from_ne_bytes);
        let mut name = vec![0; length as usize];
        self.take(&mut name)?;
        Ok(Some((depth, CString::new(name)?)))
    }

    fn take(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.end -= buffer.len() as u64;
        self.bytes.seek(SeekFrom::Start(self.end))?;
        self.bytes.read_exact(buffer)
    }
}
