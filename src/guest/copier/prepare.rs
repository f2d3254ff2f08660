//! Does before the pause the waiting for the disk that the copy would otherwise do during the pause.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use procfs_core::{FromRead, Meminfo};
use rustix::fs::{self, AtFlags, FileType};

use super::contents;
use super::volume::{Volume, allocated};
use super::walk::{Directory, Visitor, walk};
use crate::common::proto::copier::Fault;

pub fn all(volumes: &[Volume]) -> Result<(), Fault> {
    let available = Meminfo::from_file("/proc/meminfo").ok().and_then(|memory| memory.mem_available);
    if let (Some(available), Ok(null)) = (available, File::options().write(true).open("/dev/null")) {
        // The copy will take as much of the cache again.
        let cache = Cache { null, room: AtomicU64::new(available / 3) };
        walk(volumes.iter().filter(|volume| !volume.has_reflinks), &cache)?;
    }
    // Cloning a file waits until its latest writes are on the disk.
    let mut cloned = volumes.iter().filter(|volume| volume.has_reflinks);
    cloned.try_for_each(|volume| fs::syncfs(&volume.source).map_err(|cause| volume.fault(&cause.into())))
}

/// Reads the sources into the kernel's cache.
struct Cache {
    null: File,
    /// How many more bytes may be read.
    room: AtomicU64,
}

impl Visitor for Cache {
    const COPIES: bool = false;

    fn file(&self, directory: &Directory, name: &CStr, kind: FileType) -> io::Result<()> {
        let read = || {
            let stat = fs::statat(directory.source(), name, AtFlags::SYMLINK_NOFOLLOW)?;
            let bytes = allocated(&stat);
            if bytes == 0 || self.room.try_update(Relaxed, Relaxed, |room| room.checked_sub(bytes)).is_err() {
                return Ok(());
            }
            contents::cache(&contents::open(directory.source(), name)?, &stat, self.null.as_fd(), directory.volume)
        };
        if kind == FileType::RegularFile {
            // This only saves time. The copy reports a file that cannot be read.
            let _ = read();
        }
        Ok(())
    }

    fn directory(&self, _: &Directory) -> io::Result<()> {
        Ok(())
    }
}
