//! Measures the sources while they are still in use. It also does the waiting for the disk that the copy would
//! otherwise do during the pause.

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
use crate::common::proto::copier::{Fault, Measurement};

pub fn all(volumes: &[Volume]) -> Result<Vec<Measurement>, Fault> {
    let available = Meminfo::from_file("/proc/meminfo").ok().and_then(|memory| memory.mem_available);
    // The copy will take as much of the cache again.
    let cache_left = AtomicU64::new(available.unwrap_or(0) / 3);
    walk(volumes, &Measure { null: File::options().write(true).open("/dev/null").ok(), cache_left })?;
    volumes.iter().map(|volume| conclude(volume).map_err(|cause| volume.fault(&cause))).collect()
}

fn conclude(volume: &Volume) -> io::Result<Measurement> {
    // Cloning a file waits until its latest writes are on the disk.
    if volume.has_reflinks {
        fs::syncfs(&volume.source)?;
    }
    let disk = fs::fstatvfs(&volume.copy)?;
    Ok(Measurement {
        size: volume.progress.size(),
        has_reflinks: volume.has_reflinks,
        disk: fs::fstat(&volume.copy)?.st_dev,
        free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize),
        free_files: (disk.f_files > 0).then_some(disk.f_ffree),
    })
}

struct Measure {
    null: Option<File>,
    /// How many more bytes may be read into the kernel's cache.
    cache_left: AtomicU64,
}

impl Visitor for Measure {
    const COPIES: bool = false;

    fn file(&self, directory: &Directory, name: &CStr, _: FileType) -> io::Result<()> {
        let (volume, stat) = (directory.volume, fs::statat(directory.source(), name, AtFlags::SYMLINK_NOFOLLOW)?);
        // Each link counts for its share of the file.
        let bytes = allocated(&stat).div_ceil(stat.st_nlink.max(1) as _);
        volume.progress.add_file();
        volume.progress.add_bytes(bytes);
        if let Some(null) = &self.null
            && !volume.has_reflinks
            && bytes > 0
            && FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile
            && self.cache_left.try_update(Relaxed, Relaxed, |left| left.checked_sub(allocated(&stat))).is_ok()
        {
            // This only saves time. The copy reports a file that cannot be read.
            let _ =
                contents::open(directory.source(), name).and_then(|file| contents::cache(&file, &stat, null.as_fd()));
        }
        Ok(())
    }

    fn directory(&self, directory: &Directory) -> io::Result<()> {
        if !directory.is_top() {
            directory.volume.progress.add_file();
            directory.volume.progress.add_bytes(allocated(&fs::fstat(directory.source())?));
        }
        Ok(())
    }
}
