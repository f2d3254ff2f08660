//! The processes that the tools choose from.

use std::path::Path;
use std::time::Duration;

use procfs_core::process::{Stat, Status};
use procfs_core::{FromRead, Uptime};

use crate::common::proto::SUPERVISE;
use crate::common::sys::processes;

/// The kernel cuts a process's name to this many bytes.
const NAME_LENGTH: usize = 15;
/// Linux reports times in these units on every processor that dual runs on.
const TICKS_PER_SECOND: u64 = 100;

#[derive(Debug, Clone, Default)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub terminal: u64,
    pub state: char,
    pub age: Duration,
    pub real_user: u32,
    pub effective_user: u32,
    pub real_group: u32,
    pub name: String,
    pub arguments: Vec<String>,
}

impl Process {
    /// The container's processes in the order of their pids, without this process and dual's supervisor.
    pub fn all() -> Vec<Self> {
        let uptime = Uptime::from_file("/proc/uptime").map(|uptime| uptime.uptime_duration()).unwrap_or_default();
        let others = processes::of_this_container().into_iter().filter(|stat| stat.pid != std::process::id() as i32);
        let read = others.filter_map(|stat| Self::read(stat, uptime));
        read.filter(|process| process.arguments.iter().all(|word| word != SUPERVISE)).collect()
    }

    fn read(stat: Stat, uptime: Duration) -> Option<Self> {
        let status = Status::from_file(format!("/proc/{}/status", stat.pid)).ok()?;
        Some(Self {
            pid: stat.pid,
            parent: stat.ppid,
            group: stat.pgrp,
            session: stat.session,
            terminal: stat.tty_nr.unsigned_abs().into(),
            state: stat.state,
            age: uptime.saturating_sub(Duration::from_millis(stat.starttime * 1000 / TICKS_PER_SECOND)),
            real_user: status.ruid,
            effective_user: status.euid,
            real_group: status.rgid,
            arguments: processes::arguments(stat.pid)?,
            name: stat.comm,
        })
    }

    pub fn command_line(&self) -> String {
        if self.arguments.is_empty() { self.name.clone() } else { self.arguments.join(" ") }
    }

    /// The name in full, if the kernel has cut it and the program or its script shows the rest.
    pub fn full_name(&self) -> &str {
        let mut words = self.arguments.iter().map(|word| file_name(word));
        let longer = words.find(|word| self.name.len() == NAME_LENGTH && word.starts_with(&self.name));
        longer.unwrap_or(&self.name)
    }

    pub fn runs_file(&self, file: &str) -> bool {
        Path::new(file).canonicalize().is_ok_and(|real| processes::program(self.pid) == Some(real))
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn user_id(name: &str) -> Result<u32, String> {
    id_in("/etc/passwd", name)
}

pub fn group_id(name: &str) -> Result<u32, String> {
    id_in("/etc/group", name)
}

/// A static binary cannot ask the image's libc for a name, so this reads the file.
fn id_in(file: &str, name: &str) -> Result<u32, String> {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    let listed = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split(':').nth(1));
    listed.unwrap_or(name).parse().map_err(|_| format!("{file} has no such name"))
}
