//! The container's processes, as `/proc` lists them.

use std::fs::File;
use std::io::Seek;

use procfs_core::FromRead;
use procfs_core::process::{Stat, StatFlags};

const DYING: u32 = StatFlags::PF_EXITING.union(StatFlags::PF_SIGNALED).bits();

/// Those that are in a process group of their own making, and not in init's.
pub fn all() -> impl Iterator<Item = Stat> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = entries.filter(|entry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit));
    processes.filter_map(|entry| Stat::from_file(entry.path().join("stat")).ok()).filter(|process| process.pgrp > 1)
}

/// Whether it blocks or ignores one of the signals from 1 to 31.
pub fn is_deaf_to(process: &Stat, signal: i32) -> bool {
    (process.blocked | process.sigignore) & 1 << (signal - 1) != 0
}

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
