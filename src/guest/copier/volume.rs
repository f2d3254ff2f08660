//! One volume and its copy, and what is done to the copy before and after the source is read.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{self, FsWord, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};

use super::attributes::{Attributes, Node};
use crate::common::proto::copier::{BESIDE, Fault, Size};

/// The usual size of a file system's blocks.
pub const BLOCK: u64 = 4096;
const EXT4_MAGIC: FsWord = 0xef53;

pub struct Volume {
    pub index: usize,
    pub source_path: PathBuf,
    pub source: OwnedFd,
    pub copy: OwnedFd,
    /// A directory in the copy. Until the end it holds each file that has several links, under a name made from the
    /// source's inode number. A table of those files in memory would grow with the volume.
    pub links: OwnedFd,
    links_path: PathBuf,
    pub has_reflinks: bool,
    /// Whether the copy is on an ext4 file system.
    pub is_ext4: bool,
    pub progress: Progress,
    /// The attributes of the source's top directory. They can be given to the copy only once `links` is gone.
    pub top: OnceLock<Attributes>,
}

/// How much of the volume the current step has been through.
#[derive(Default)]
pub struct Progress {
    bytes: AtomicU64,
    files: AtomicU64,
}

impl Volume {
    /// The directory `copy` must be empty.
    pub fn open(index: usize, source: &Path, copy: &Path) -> Result<Self, Fault> {
        Self::set_up(index, source, copy).map_err(|cause| fault(index, Path::new(""), &cause))
    }

    fn set_up(index: usize, source_path: &Path, copy_path: &Path) -> io::Result<Self> {
        let open = |path: &Path| fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        if copy_path.ends_with(BESIDE) {
            std::fs::create_dir(copy_path)?;
        }
        let (source, copy) = (open(source_path)?, open(copy_path)?);
        if copy_path.read_dir()?.next().is_some() {
            return Err(io::Error::other("the new volume is not empty"));
        }
        // New files must inherit nothing from the top directory: no group, and no ACL.
        fs::fchown(&copy, Some(geteuid()), Some(getegid()))?;
        for acl in [c"system.posix_acl_default", c"system.posix_acl_access"] {
            match fs::fremovexattr(&copy, acl) {
                Err(Errno::NODATA | Errno::OPNOTSUPP) => {}
                removed => removed?,
            }
        }
        fs::fchmod(&copy, Mode::RWXU)?;
        let links_path = tempfile::Builder::new().prefix(".dual-links-").rand_bytes(16).tempdir_in(copy_path)?.keep();
        let is_one_disk = fs::fstat(&source)?.st_dev == fs::fstat(&copy)?.st_dev;
        let scratch = || tempfile::tempfile_in(&links_path);
        Ok(Self {
            index,
            source_path: source_path.canonicalize()?,
            is_ext4: fs::fstatfs(&copy)?.f_type == EXT4_MAGIC,
            source,
            copy,
            has_reflinks: is_one_disk && fs::ioctl_ficlone(scratch()?, scratch()?).is_ok(),
            links: open(&links_path)?,
            links_path,
            progress: Progress::default(),
            top: OnceLock::new(),
        })
    }

    /// Completes the copy without reading the source, and waits until the copy is on the disk.
    pub fn finish(&self) -> Result<(), Fault> {
        let finish = || {
            std::fs::remove_dir_all(&self.links_path)?;
            let top = self.top.get().ok_or_else(|| io::Error::other("nothing was copied"))?;
            top.give_to(&Node::Open(self.copy.as_fd()))?;
            // An `fsync` of each file would wait for the disk once for each file.
            Ok(fs::syncfs(&self.copy)?)
        };
        finish().map_err(|cause| self.fault(&cause))
    }

    /// A fault that is not about one file.
    pub fn fault(&self, cause: &io::Error) -> Fault {
        fault(self.index, Path::new(""), cause)
    }
}

pub fn fault(volume: usize, path: &Path, cause: &io::Error) -> Fault {
    let is_disk_full = matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
    Fault { volume, path: path.to_string_lossy().into(), cause: cause.to_string(), is_disk_full }
}

/// The room that a file takes on the disk. What is reserved beyond its end does not count, because that is not copied,
/// and XFS may reserve as much again for a file that grows.
pub fn allocated(stat: &Stat) -> u64 {
    (stat.st_blocks as u64 * 512).min((stat.st_size as u64).next_multiple_of(BLOCK))
}

impl Progress {
    pub fn add_bytes(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn add_file(&self) {
        self.files.fetch_add(1, Relaxed);
    }

    pub fn size(&self) -> Size {
        Size { bytes: self.bytes.load(Relaxed), files: self.files.load(Relaxed) }
    }

    pub fn reset(&self) {
        self.bytes.store(0, Relaxed);
        self.files.store(0, Relaxed);
    }
}
