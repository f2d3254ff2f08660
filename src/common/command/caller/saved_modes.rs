//! A terminal's modes from before any shim made it raw. Shims that overlap on one terminal share these modes through a
//! locked file. Otherwise the second shim would take the first one's raw modes for the user's.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{BufReader, Seek, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::termios::Termios;

use crate::common::sys::terminal::{Modes, session};

/// Held for as long as this shim has the terminal raw.
pub struct SavedModes {
    pub modes: Termios,
    /// The locked file and its path. `None` if no file can be written, and then this shim acts alone.
    shared: Option<(File, PathBuf)>,
}

/// A session of 0 does not tell one terminal from another, so it has no file.
fn path(directory: &Path, terminal: BorrowedFd<'_>) -> Option<PathBuf> {
    Some(directory.join(session(terminal).filter(|&id| id != 0)?.to_string()))
}

/// Opens only a regular file. A FIFO in its place would block until someone opened the other end.
fn open(path: &Path, options: &mut OpenOptions) -> Option<File> {
    let file = options.custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}

/// The user's modes, if another shim has the terminal raw now.
pub fn of_others(directory: &Path, terminal: BorrowedFd<'_>) -> Option<Modes> {
    let file = open(&path(directory, terminal)?, File::options().read(true))?;
    let Err(TryLockError::WouldBlock) = file.try_lock() else { return None };
    serde_json::from_reader(BufReader::new(file)).ok()
}

impl SavedModes {
    pub fn save(directory: &Path, terminal: BorrowedFd<'_>, mut modes: Termios) -> Self {
        let others = of_others(directory, terminal);
        if let Some(others) = &others {
            others.copy_to(&mut modes);
        }
        let shared = path(directory, terminal).and_then(|path| {
            DirBuilder::new().recursive(true).mode(0o700).create(directory).ok()?;
            let mut file = open(&path, File::options().create(true).write(true))?;
            file.try_lock_shared().ok()?;
            if others.is_none() {
                file.write_all(&serde_json::to_vec(&Modes::of(&modes)).ok()?).ok()?;
                file.stream_position().and_then(|length| file.set_len(length)).ok()?;
            }
            Some((file, path))
        });
        Self { modes, shared }
    }

    /// Returns the modes to put back. `None` if another shim still needs the terminal raw, and will restore it later.
    pub fn release(self) -> Option<Termios> {
        if let Some((file, path)) = &self.shared {
            if file.unlock().is_ok() && matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
                return None;
            }
            let _ = fs::remove_file(path);
        }
        Some(self.modes)
    }
}
