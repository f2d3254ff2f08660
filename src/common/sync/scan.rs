//! Reads what is at one path. A file is hashed again only if its stamp, which is its inode and ctime, has changed.

use std::io::{self, Read};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, FileType, Stat, readlinkat, statat};
use twox_hash::XxHash3_128;

use super::directories::{Directories, is_absent};
use super::{CHUNK, File, Name, Version};

/// A file system's clock moves in steps, so a second write this soon after the first may leave the same stamp.
const CLOCK_STEP: Duration = Duration::from_millis(50);
const COARSE_CLOCK_STEP: Duration = Duration::from_secs(2);

/// What was last seen at a path.
#[derive(Debug, Clone)]
pub struct Known {
    pub version: Version,
    /// `None` if the file must be hashed again at the next scan, whatever its stamp is then.
    pub stamp: Option<Stamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    inode: u64,
    changed: i64,
}

pub struct Scanner {
    pub directories: Directories,
    buffer: Box<[u8]>,
}

impl Known {
    /// `stat` is from before the bytes were read, or from just after they were written.
    pub fn file(stat: &Stat, hash: [u8; 16]) -> Self {
        let step = if stat.st_mtime_nsec == 0 { COARSE_CLOCK_STEP } else { CLOCK_STEP };
        let (file, now) = (file(stat, hash), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let is_recent = (now.as_nanos() as i64).abs_diff(file.modified) < step.as_nanos() as u64;
        Self { version: Version::File(file), stamp: (!is_recent).then(|| stamp(stat)) }
    }

    fn vouches_for(&self, stat: &Stat) -> bool {
        self.stamp == Some(stamp(stat)) && self.version.file().is_some_and(|known| *known == file(stat, known.hash))
    }
}

impl Scanner {
    pub fn new(roots: Vec<Name>) -> Self {
        Self { directories: Directories::new(roots), buffer: vec![0; CHUNK].into() }
    }

    pub fn stat(&mut self, name: &Name) -> io::Result<Option<Stat>> {
        let directory = self.directories.open(&name.parent());
        match directory.and_then(|directory| Ok(statat(directory, name.file_name(), AtFlags::SYMLINK_NOFOLLOW)?)) {
            Err(error) if is_absent(&error) => Ok(None),
            stat => stat.map(Some),
        }
    }

    /// `tick` is called for each piece of a file that is read.
    pub fn read(
        &mut self,
        name: &Name,
        stat: &Stat,
        last: Option<&Known>,
        tick: &mut dyn FnMut(),
    ) -> io::Result<Known> {
        let version = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => Version::Directory { mode: mode(stat) },
            FileType::Symlink => {
                let target = readlinkat(self.directories.open(&name.parent())?, name.file_name(), Vec::new())?;
                Version::Link(target.into_bytes().into())
            }
            FileType::RegularFile => {
                if let Some(last) = last.filter(|last| last.vouches_for(stat)) {
                    return Ok(last.clone());
                }
                // Whether the stamp is too recent to trust is judged before the file is read.
                let Known { stamp, .. } = Known::file(stat, [0; 16]);
                let hash = self.hash(name, stat.st_size.unsigned_abs(), tick)?;
                return Ok(Known { version: Version::File(file(stat, hash)), stamp });
            }
            _ => Version::Other,
        };
        Ok(Known { version, stamp: None })
    }

    /// Hashes the first `size` bytes, so that even a growing file has a fixed version that can be sent.
    pub fn hash(&mut self, name: &Name, size: u64, tick: &mut dyn FnMut()) -> io::Result<[u8; 16]> {
        let (mut file, mut hasher) = (self.directories.file(name)?.take(size), XxHash3_128::new());
        while let count @ 1.. = file.read(&mut self.buffer)? {
            hasher.write(&self.buffer[..count]);
            tick();
        }
        Ok(hasher.finish_128().to_le_bytes())
    }
}

pub fn file(stat: &Stat, hash: [u8; 16]) -> File {
    let modified = nanoseconds(stat.st_mtime, stat.st_mtime_nsec as u32);
    File { mode: mode(stat), modified, size: stat.st_size.unsigned_abs(), hash }
}

/// The permission bits, without setuid, setgid and the sticky bit.
pub fn mode(stat: &Stat) -> u16 {
    (stat.st_mode & 0o777) as _
}

fn stamp(stat: &Stat) -> Stamp {
    Stamp { inode: stat.st_ino, changed: nanoseconds(stat.st_ctime, stat.st_ctime_nsec as u32) }
}

fn nanoseconds(seconds: i64, rest: u32) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(rest.into())
}
