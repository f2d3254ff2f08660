//! The container's PID 1.

use std::fs::File;
use std::io::Seek;

use procfs_core::FromRead;
use procfs_core::process::{Stat, StatFlags};

const DYING: u32 = StatFlags::PF_EXITING.union(StatFlags::PF_SIGNALED).bits();

/// PID 1's entry, kept open as it is read before every command.
pub struct Init(Option<File>);

impl Init {
    pub fn open() -> Self {
        Self(File::open("/proc/1/stat").ok())
    }

    /// Whether it has been killed, and is about to take every other process along.
    pub fn is_dying(&self) -> bool {
        let is_killed = |init: Stat| init.signal & 1 << (libc::SIGKILL - 1) != 0 || init.flags & DYING != 0;
        self.0.as_ref().is_some_and(|mut file| file.rewind().is_ok() && Stat::from_read(file).is_ok_and(is_killed))
    }
}
