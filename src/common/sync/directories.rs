//! Opens directories one part at a time, so that no path leads through a symlink.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use rustix::fs::{CWD, Mode, OFlags, openat};

use super::Name;
use super::name::parts;

const FLAGS: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

pub struct Directories {
    roots: Vec<Name>,
    /// The directory that was opened last. Paths come in sorted order, so most lie in it or below it.
    last: Option<(Name, Rc<OwnedFd>)>,
}

impl Directories {
    pub fn new(roots: Vec<Name>) -> Self {
        Self { roots, last: None }
    }

    pub fn open(&mut self, name: &Name) -> io::Result<Rc<OwnedFd>> {
        let near =
            self.last.as_ref().and_then(|(last, directory)| Some((Rc::clone(directory), name.relative_to(last)?)));
        let (mut directory, rest) = match near {
            Some((directory, [])) => return Ok(directory),
            Some(near) => near,
            None => {
                let found = self.roots.iter().find_map(|root| Some((root, name.relative_to(root)?)));
                let (root, rest) = found.ok_or(io::ErrorKind::InvalidInput)?;
                (Rc::new(openat(CWD, root.path(), FLAGS, Mode::empty())?), rest)
            }
        };
        for part in parts(rest) {
            directory = Rc::new(openat(&directory, part, FLAGS | OFlags::NOFOLLOW, Mode::empty())?);
        }
        self.last = Some((name.clone(), Rc::clone(&directory)));
        Ok(directory)
    }

    /// Opens a file for reading. This does not block if a FIFO has taken the file's place.
    pub fn file(&mut self, name: &Name) -> io::Result<File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(openat(self.open(&name.parent())?, name.file_name(), flags, Mode::empty())?.into())
    }

    /// Closes the directory that is kept open, because it may have been moved.
    pub fn forget(&mut self) {
        self.last = None;
    }
}

/// Whether the error says that the path, or a directory on the way to it, is not there.
pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP))
}
