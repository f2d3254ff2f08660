//! Measures the sources while they are still in use, and the room for their copies.

use std::ffi::CStr;
use std::io;

use rustix::fs::{self, AtFlags, FileType};

use super::volume::{Volume, allocated};
use super::walk::{Directory, Visitor, walk};
use crate::common::proto::copier::{Fault, Measurement};

pub fn all(volumes: &[Volume]) -> Result<Vec<Measurement>, Fault> {
    walk(volumes, &Measure)?;
    volumes.iter().map(|volume| conclude(volume).map_err(|cause| volume.fault(&cause))).collect()
}

fn conclude(volume: &Volume) -> io::Result<Measurement> {
    let disk = fs::fstatvfs(&volume.copy)?;
    Ok(Measurement {
        size: volume.progress.size(),
        has_reflinks: volume.has_reflinks,
        disk: fs::fstat(&volume.copy)?.st_dev,
        free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize),
        free_files: (disk.f_files > 0).then_some(disk.f_ffree),
    })
}

struct Measure;

impl Visitor for Measure {
    const COPIES: bool = false;

    fn file(&self, directory: &Directory, name: &CStr, _: FileType) -> io::Result<()> {
        let stat = fs::statat(directory.source(), name, AtFlags::SYMLINK_NOFOLLOW)?;
        directory.volume.progress.add_file();
        // Each link counts for its share of the file.
        directory.volume.progress.add_bytes(allocated(&stat).div_ceil(stat.st_nlink.max(1) as _));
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
