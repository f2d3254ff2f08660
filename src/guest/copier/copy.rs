//! The one pass over the sources, during which their containers are paused.

use std::ffi::{CStr, CString};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::attributes::{Attributes, Node};
use super::contents;
use super::volume::{Volume, allocated};
use super::walk::{Directory, Visitor, walk};
use crate::common::proto::copier::{Fault, Size};

/// Returns each volume's size. The copies are whole only after `Volume::finish`.
pub fn all(volumes: &[Volume]) -> Result<Vec<Size>, Fault> {
    walk(volumes, &Copy)?;
    Ok(volumes.iter().map(|volume| volume.progress.size()).collect())
}

struct Copy;

impl Visitor for Copy {
    const COPIES: bool = true;

    fn file(&self, directory: &Directory, name: &CStr, kind: FileType) -> io::Result<()> {
        let source = Source::open(directory, name, kind)?;
        let copied = if source.stat.st_nlink > 1 {
            source.link_in(directory.copy()?)
        } else {
            source.make(directory.copy()?, name)
        };
        directory.volume.progress.add_file();
        let is_device = matches!(kind, FileType::CharacterDevice | FileType::BlockDevice);
        match copied {
            // Under a rootless engine nothing can make a device, and a device's file holds no data.
            Err(error) if is_device && error.raw_os_error() == Some(libc::EPERM) => Ok(()),
            copied => copied,
        }
    }

    fn directory(&self, directory: &Directory) -> io::Result<()> {
        let attributes = Attributes::read(&Node::Open(directory.source()), fs::fstat(directory.source())?)?;
        let volume = directory.volume;
        if directory.is_top() {
            volume.top.get_or_init(|| attributes);
            return Ok(());
        }
        volume.progress.add_file();
        volume.progress.add_bytes(allocated(&attributes.stat));
        attributes.give_to(&Node::Open(directory.copy()?))
    }
}

/// Anything but a directory.
struct Source<'a> {
    directory: &'a Directory<'a>,
    name: &'a CStr,
    stat: Stat,
    /// Only a regular file is opened.
    file: Option<OwnedFd>,
}

impl<'a> Source<'a> {
    fn open(directory: &'a Directory, name: &'a CStr, kind: FileType) -> io::Result<Self> {
        let (stat, file) = if kind == FileType::RegularFile {
            let file = contents::open(directory.source(), name)?;
            (fs::fstat(&file)?, Some(file))
        } else {
            (fs::statat(directory.source(), name, AtFlags::SYMLINK_NOFOLLOW)?, None)
        };
        if FileType::from_raw_mode(stat.st_mode) != kind {
            return Err(io::Error::other("the file changed during the copy"));
        }
        Ok(Self { directory, name, stat, file })
    }

    /// Makes the copy under that name.
    fn make(&self, parent: BorrowedFd, name: &CStr) -> io::Result<()> {
        let (stat, volume) = (self.stat, self.directory.volume);
        let mode = Mode::RUSR | Mode::WUSR;
        if let Some(source) = &self.file {
            let copy =
                fs::openat(parent, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, mode)?;
            contents::copy(source, &stat, &copy, volume)?;
            return Attributes::read(&Node::Open(source.as_fd()), stat)?.give_to(&Node::Open(copy.as_fd()));
        }
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::Symlink => {
                fs::symlinkat(fs::readlinkat(self.directory.source(), self.name, Vec::new())?, parent, name)?;
            }
            kind => fs::mknodat(parent, name, kind, mode, stat.st_rdev)?,
        }
        volume.progress.add_bytes(allocated(&stat));
        Attributes::read(&Node::Named(self.directory.source(), self.name), stat)?.give_to(&Node::Named(parent, name))
    }

    /// For a file with several links. The first thread to meet the file copies it, and the others need not wait for that.
    fn link_in(&self, parent: BorrowedFd) -> io::Result<()> {
        let links = self.directory.volume.links.as_fd();
        let key = CString::new(format!("{:x}-{:x}", self.stat.st_dev, self.stat.st_ino))?;
        match self.make(links, &key) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => made?,
        }
        match fs::linkat(links, &key, parent, self.name, AtFlags::empty()) {
            // The source has as many links as a file can have, and this is the last of them.
            Err(Errno::MLINK) => Ok(fs::renameat(links, &key, parent, self.name)?),
            linked => Ok(linked?),
        }
    }
}
