//! Stands in for `libproc` in the portable build on Linux, so that its callers run there as they do on macOS.

use std::fs;
use std::path::PathBuf;

use procfs_core::net::TcpNetEntries;
use procfs_core::process;
use procfs_core::{ExplicitSystemInfo, FromRead, FromReadSI};

/// `tests/rigs/xnu-quirks.c` hides /proc under its usual name, because macOS has none.
const PROC: &str = "/./proc";

pub struct ProcessSocket {
    pub pid: i32,
    pub local_port: u16,
    /// This is 0 for a listener.
    pub peer_port: u16,
}

/// The fields that macOS has of Linux's `Stat`, under the same names.
#[derive(Clone)]
pub struct Stat {
    pub pid: i32,
    pub ppid: i32,
    pub pgrp: i32,
    pub starttime: u64,
    /// `T` if the process is stopped, `Z` if it has ended, and otherwise `R`.
    pub state: char,
}

pub fn pids() -> Vec<i32> {
    let entries = fs::read_dir(PROC).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn sockets() -> impl Iterator<Item = ProcessSocket> {
    let is_little_endian = cfg!(target_endian = "little");
    let system = ExplicitSystemInfo { boot_time_secs: 0, ticks_per_second: 0, page_size: 0, is_little_endian };
    let tables = ["tcp", "tcp6"].map(|name| TcpNetEntries::from_file(format!("{PROC}/net/{name}"), &system));
    let all: Vec<_> = tables.into_iter().flatten().flat_map(|table| table.0).collect();
    let descriptors = |pid| fs::read_dir(format!("{PROC}/{pid}/fd")).into_iter().flatten().flatten();
    pids().into_iter().flat_map(move |pid| descriptors(pid).map(move |link| (pid, link))).filter_map(
        move |(pid, link)| {
            let target = link.path().read_link().ok()?;
            let inode: u64 = target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?;
            let socket = all.iter().find(|socket| socket.inode == inode)?;
            Some(ProcessSocket {
                pid,
                local_port: socket.local_address.port(),
                peer_port: socket.remote_address.port(),
            })
        },
    )
}

pub fn working_directory(pid: i32) -> Option<PathBuf> {
    fs::read_link(format!("{PROC}/{pid}/cwd")).ok()
}

pub fn program(pid: i32) -> Option<PathBuf> {
    fs::read_link(format!("{PROC}/{pid}/exe")).ok()
}

pub fn name_of(pid: u32) -> Option<String> {
    process::Stat::from_file(format!("{PROC}/{pid}/stat")).ok().map(|process| process.comm)
}

pub fn stat(pid: i32) -> Option<Stat> {
    let process::Stat { ppid, pgrp, starttime, state, .. } = FromRead::from_file(format!("{PROC}/{pid}/stat")).ok()?;
    let state = match state {
        'T' | 't' => 'T',
        'Z' => 'Z',
        _ => 'R',
    };
    Some(Stat { pid, ppid, pgrp, starttime, state })
}

pub fn arguments(pid: i32) -> Option<Vec<String>> {
    let bytes = fs::read(format!("{PROC}/{pid}/cmdline")).ok()?;
    Some(String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect())
}

pub fn assignments(pid: i32) -> Option<Vec<u8>> {
    fs::read(format!("{PROC}/{pid}/environ")).ok()
}
