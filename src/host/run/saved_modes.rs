//! A terminal's modes from before any shim made it raw. Shims that overlap on one terminal share
//! them through a locked file, or the second would take the first one's raw modes for the user's.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use rustix::termios::{Termios, tcgetsid};

use crate::common::sys::terminal::Modes;
use crate::host::state::files;

/// Held for as long as this shim has the terminal raw.
pub struct SavedModes {
    pub modes: Termios,
    /// `None` where no file can be written, and this shim acts alone.
    shared: Option<(File, PathBuf)>,
}

fn path(directory: &Path, terminal: BorrowedFd<'_>) -> Option<PathBuf> {
    Some(directory.join(tcgetsid(terminal).ok()?.as_raw_pid().to_string()))
}

/// The user's modes, if another shim has the terminal raw now.
pub fn of_others(directory: &Path, terminal: BorrowedFd<'_>) -> Option<Modes> {
    let path = path(directory, terminal)?;
    let file = files::open_regular(&path, File::options().read(true)).ok()?;
    file.try_lock().is_err().then(|| files::read_json(&path).ok())?
}

impl SavedModes {
    pub fn save(directory: &Path, terminal: BorrowedFd<'_>, mut modes: Termios) -> Self {
        let others = of_others(directory, terminal);
        others.iter().for_each(|others| others.copy_to(&mut modes));
        let shared = path(directory, terminal).and_then(|path| {
            files::private_directory(directory).ok()?;
            let mut file = files::open_regular(&path, File::options().create(true).write(true)).ok()?;
            file.try_lock_shared().ok()?;
            if others.is_none() {
                file.write_all(&serde_json::to_vec(&Modes::of(&modes)).ok()?).ok()?;
                file.stream_position().and_then(|length| file.set_len(length)).ok()?;
            }
            Some((file, path))
        });
        Self { modes, shared }
    }

    /// The modes to put back, unless another shim still needs the terminal raw, and will do that itself.
    pub fn release(self) -> Option<Termios> {
        if let Some((file, path)) = &self.shared {
            file.unlock().ok().and_then(|()| file.try_lock().ok())?;
            let _ = files::remove(path);
        }
        Some(self.modes)
    }
}
