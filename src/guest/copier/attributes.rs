//! A file's owner, mode, times and extended attributes. ACLs and capabilities are extended attributes.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, Stat, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

/// The kernel gives a new file its own. The source's SELinux label may let only the source's container in.
const NOT_COPIED: [&[u8]; 2] = [b"security.selinux", b"security.evm"];
/// The kernel allows no longer value, and no longer list of names.
const MAX_EXTENDED: usize = 64 << 10;

pub enum Node<'a> {
    Open(BorrowedFd<'a>),
    /// A name in a directory. It is for a symlink, a FIFO, a socket or a device, which must not be opened.
    Named(BorrowedFd<'a>, &'a CStr),
}

pub struct Attributes {
    pub stat: Stat,
    extended: Vec<(CString, Vec<u8>)>,
}

impl Attributes {
    /// `stat` is the node's.
    pub fn read(node: &Node, stat: Stat) -> io::Result<Self> {
        let names = match read_all(|buffer| node.list(buffer)) {
            Err(Errno::OPNOTSUPP) => Vec::new(),
            listed => listed?,
        };
        let mut extended = Vec::new();
        for name in names.split(|byte| *byte == 0).filter(|name| !name.is_empty() && !NOT_COPIED.contains(name)) {
            let name = CString::new(name)?;
            let value = read_all(|buffer| node.get(&name, buffer))?;
            extended.push((name, value));
        }
        Ok(Self { stat, extended })
    }

    /// Call this after the last write to the node.
    pub fn give_to(&self, node: &Node) -> io::Result<()> {
        let (stat, no_follow) = (&self.stat, AtFlags::SYMLINK_NOFOLLOW);
        // The owner comes first, because changing it clears the setuid bit and the capabilities.
        let (user, group) = (Some(Uid::from_raw(stat.st_uid)), Some(Gid::from_raw(stat.st_gid)));
        match *node {
            Node::Open(file) => fs::fchown(file, user, group)?,
            Node::Named(directory, name) => fs::chownat(directory, name, user, group, no_follow)?,
        }
        for (name, value) in &self.extended {
            node.set(name, value)?;
        }
        let mode = Mode::from_raw_mode(stat.st_mode);
        if FileType::from_raw_mode(stat.st_mode) != FileType::Symlink {
            match *node {
                Node::Open(file) => fs::fchmod(file, mode)?,
                Node::Named(directory, name) => fs::chmodat(directory, name, mode, AtFlags::empty())?,
            }
        }
        let times = Timestamps {
            last_access: Timespec { tv_sec: stat.st_atime, tv_nsec: stat.st_atime_nsec as _ },
            last_modification: Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ },
        };
        match *node {
            Node::Open(file) => Ok(fs::futimens(file, &times)?),
            Node::Named(directory, name) => Ok(fs::utimensat(directory, name, &times, no_follow)?),
        }
    }
}

/// Tries a small buffer first, because the kernel allocates as much as it is offered.
fn read_all(read: impl Fn(&mut [u8]) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    let read_into = |buffer: &mut [u8]| read(buffer).map(|length| buffer[..length].to_vec());
    match read_into(&mut [0; 256]) {
        Err(Errno::RANGE) => read_into(&mut vec![0; MAX_EXTENDED]),
        read => read,
    }
}

impl Node<'_> {
    fn list(&self, buffer: &mut [u8]) -> Result<usize, Errno> {
        match *self {
            Self::Open(file) => fs::flistxattr(file, buffer),
            Self::Named(directory, name) => fs::llistxattr(short_path(directory, name), buffer),
        }
    }

    fn get(&self, key: &CStr, buffer: &mut [u8]) -> Result<usize, Errno> {
        match *self {
            Self::Open(file) => fs::fgetxattr(file, key, buffer),
            Self::Named(directory, name) => fs::lgetxattr(short_path(directory, name), key, buffer),
        }
    }

    fn set(&self, key: &CStr, value: &[u8]) -> Result<(), Errno> {
        match *self {
            Self::Open(file) => fs::fsetxattr(file, key, value, XattrFlags::empty()),
            Self::Named(directory, name) => fs::lsetxattr(short_path(directory, name), key, value, XattrFlags::empty()),
        }
    }
}

/// The calls for extended attributes take no directory before Linux 6.13, and the file's real path may be too long.
fn short_path(directory: BorrowedFd, name: &CStr) -> Vec<u8> {
    [format!("/proc/self/fd/{}/", directory.as_raw_fd()).as_bytes(), name.to_bytes()].concat()
}
