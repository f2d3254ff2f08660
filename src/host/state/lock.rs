//! Locks on files. Only "would block" means that a lock is busy; any other error is a failure.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{Result, StateError, files};

/// How long to wait for a lock that is held only for a moment.
pub const BRIEF_WAIT: Duration = Duration::from_secs(2);

/// An open file that can be locked. Dropping it releases the lock.
#[derive(Debug)]
pub struct Lock {
    file: File,
    path: PathBuf,
}

#[derive(Debug, Clone, Copy)]
pub enum Mode {
    Exclusive,
    Shared,
}

impl Lock {
    /// A file that is there already can be locked by a caller that may not write it.
    pub fn on_file(path: &Path) -> Result<Self> {
        let opened = files::open_regular(path, File::options().create(true).append(true).mode(0o600))
            .or_else(|error| files::open_regular(path, File::options().read(true)).map_err(|_| error));
        Ok(Self { file: opened.map_err(StateError::opening("open", path))?, path: path.into() })
    }

    /// Locking a directory leaves no file behind. The directory is made if need be.
    pub fn on_directory(path: &Path) -> Result<Self> {
        files::private_directory(path)?;
        let opened = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path);
        Ok(Self { file: opened.map_err(StateError::opening("open", path))?, path: path.into() })
    }

    /// Returns false if another process has the lock.
    pub fn try_take(&self, mode: Mode) -> Result<bool> {
        let attempt = match mode {
            Mode::Exclusive => self.file.try_lock(),
            Mode::Shared => self.file.try_lock_shared(),
        };
        match attempt {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(cause)) => Err(StateError::Lock { path: self.path.clone(), cause }),
        }
    }

    /// Returns false if the lock was busy for all that time. Its holder may be stopped, so every wait has an end.
    pub fn try_take_within(&self, mode: Mode, timeout: Duration, mut on_wait: impl FnMut()) -> Result<bool> {
        let (deadline, mut pause) = (Instant::now() + timeout, Duration::from_micros(500));
        while !self.try_take(mode)? {
            if Instant::now() > deadline {
                return Ok(false);
            }
            on_wait();
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(20));
        }
        Ok(true)
    }

    /// Waits for the lock, and fails when the time is up.
    pub fn take(self, mode: Mode, timeout: Duration) -> Result<Self> {
        if self.try_take_within(mode, timeout, || {})? { Ok(self) } else { Err(self.timed_out()) }
    }

    /// Leaves the lock to the program that this process is about to become, which has it until it ends.
    pub fn keep_after_exec(self) -> std::io::Result<()> {
        rustix::io::fcntl_setfd(&self.file, rustix::io::FdFlags::empty())?;
        std::mem::forget(self);
        Ok(())
    }

    pub fn timed_out(&self) -> StateError {
        StateError::Locked(self.path.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_lock_times_out_and_is_free_once_dropped() {
        let directory = tempfile::tempdir().unwrap();
        let open = || Lock::on_file(&directory.path().join("lock")).unwrap();
        let held = open().take(Mode::Shared, Duration::ZERO).unwrap();
        assert!(open().try_take(Mode::Shared).unwrap());
        assert!(matches!(open().take(Mode::Exclusive, Duration::from_millis(5)), Err(StateError::Locked(_))));
        drop(held);
        open().take(Mode::Exclusive, Duration::from_secs(60)).unwrap();
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_lock_that_the_system_refuses_is_an_error_at_once() {
        // The kernel refuses to lock a descriptor that only names a file.
        let file = File::options().read(true).custom_flags(libc::O_PATH).open("/").unwrap();
        let taken =
            Lock { file, path: "/".into() }.try_take_within(Mode::Exclusive, BRIEF_WAIT, || panic!("it waited"));
        assert!(matches!(taken, Err(StateError::Lock { .. })));
    }
}
