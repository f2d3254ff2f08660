//! Other processes, as `/proc` lists them. macOS lists none.

use procfs_core::FromRead;
use procfs_core::process::Stat;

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
