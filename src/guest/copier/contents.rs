//! Reads and copies the bytes of a regular file. They never pass through this process, and holes stay holes.

use std::ffi::CStr;
use std::io;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{self, FallocateFlags, Mode, OFlags, SeekFrom, Stat};
use rustix::io::Errno;

use super::volume::{BLOCK, Volume, allocated};

/// The most that one call copies, so that a large file shows progress.
const STEP: u64 = 32 << 20;
/// For less, reserving the room takes longer than it saves.
const MIN_RESERVED: u64 = 1 << 20;

/// Never follows a link, and never waits, even if the file has just been replaced by a FIFO.
pub fn open(directory: BorrowedFd, name: &CStr) -> io::Result<OwnedFd> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(fs::openat(directory, name, flags, Mode::empty())?)
}

/// Fills the empty file `copy`, and counts the room that the source takes as the volume's progress.
pub fn copy(source: &OwnedFd, stat: &Stat, copy: &OwnedFd, volume: &Volume) -> io::Result<()> {
    let (length, mut uncounted) = (stat.st_size as u64, allocated(stat));
    // If cloning fails for a reason that matters, so does copying.
    let is_cloned = length > 0 && volume.has_reflinks && fs::ioctl_ficlone(copy, source).is_ok();
    if !is_cloned {
        let mut end = 0;
        each_step(source, stat, |range| {
            if volume.is_ext4 && range.end - range.start >= MIN_RESERVED {
                // ext4 writes a quarter faster into reserved room. If the disk is full, the write says so too.
                let _ = fs::fallocate(copy, FallocateFlags::empty(), range.start, range.end - range.start);
            }
            let count = copy_range(source, copy, &range)?;
            let counted = count.min(uncounted);
            volume.progress.add_bytes(counted);
            (end, uncounted) = (range.start + count, uncounted - counted);
            if count == 0 { Err(io::Error::other("the file changed during the copy")) } else { Ok(count) }
        })?;
        if end < length {
            fs::ftruncate(copy, length)?;
        }
    }
    volume.progress.add_bytes(uncounted);
    Ok(())
}

/// Brings the file into the kernel's cache, and counts its bytes as the volume's progress. `null` is /dev/null.
pub fn cache(source: &OwnedFd, stat: &Stat, null: BorrowedFd, volume: &Volume) -> io::Result<()> {
    each_step(source, stat, |Range { mut start, end }| {
        let wanted = (end - start) as usize;
        let count = fs::sendfile(null, source, Some(&mut start), wanted)? as u64;
        volume.progress.add_bytes(count);
        Ok(count)
    })
}

/// Goes through the file's data, and leaves out its holes. `step` returns how much of a range it has dealt with, or 0 to stop.
fn each_step(file: &OwnedFd, stat: &Stat, mut step: impl FnMut(Range<u64>) -> io::Result<u64>) -> io::Result<()> {
    let (length, mut offset) = (stat.st_size as u64, 0);
    let seek = |to: SeekFrom| match fs::seek(file, to) {
        Err(Errno::NXIO) => Ok(length),
        found => found.map(|offset| offset.min(length)),
    };
    let is_one_block = length <= BLOCK && allocated(stat) > 0;
    while offset < length {
        let end = if is_one_block { length } else { seek(SeekFrom::Hole(offset))? };
        while offset < end {
            match step(offset..end.min(offset + STEP))? {
                0 => return Ok(()),
                count => offset += count,
            }
        }
        if offset < length {
            offset = seek(SeekFrom::Data(offset))?;
        }
    }
    Ok(())
}

/// Returns how many bytes were copied.
fn copy_range(source: &OwnedFd, copy: &OwnedFd, range: &Range<u64>) -> io::Result<u64> {
    let (mut from, mut to, count) = (range.start, range.start, (range.end - range.start) as usize);
    let copied = match fs::copy_file_range(source, Some(&mut from), copy, Some(&mut to), count) {
        // The volumes are on different file systems, or the kernel or a seccomp filter lacks the call.
        Err(Errno::XDEV | Errno::NOSYS | Errno::OPNOTSUPP | Errno::INVAL | Errno::PERM) => {
            fs::seek(copy, SeekFrom::Start(to))?;
            fs::sendfile(copy, source, Some(&mut from), count)
        }
        copied => copied,
    };
    Ok(copied? as u64)
}
