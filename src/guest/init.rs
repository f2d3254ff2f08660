//! The process with which the container ends.

use std::fs::File;
use std::io::{self, Read, Seek};

use procfs_core::FromRead;
use procfs_core::process::{Stat, StatFlags};

use crate::common::sys::processes;

const DYING: u32 = StatFlags::PF_EXITING.union(StatFlags::PF_SIGNALED).bits();

/// The pid of the container's first process. That is 1, unless the container shares the host's pids, and then it is
/// this process. So only the listener may call this.
pub fn pid() -> u32 {
    if processes::is_of_this_container(1) { 1 } else { std::process::id() }
}

/// The first process's `/proc/PID/stat`. It is kept open, because it is read before every command.
pub struct Init(Option<File>);

impl Init {
    pub fn open(pid: u32) -> Self {
        Self(File::open(format!("/proc/{pid}/stat")).ok())
    }

    /// Whether the first process has been killed, so that every other process is about to be killed too.
    pub fn is_dying(&self) -> bool {
        let Some(mut file) = self.0.as_ref() else { return false };
        let is_killed = |init: Stat| init.signal & 1 << (libc::SIGKILL - 1) != 0 || init.flags & DYING != 0;
        let mut text = [0; 1024];
        match file.rewind().and_then(|()| file.read(&mut text)) {
            Ok(length) => Stat::from_read(&text[..length]).is_ok_and(is_killed),
            Err(error) => is_gone(&error),
        }
    }
}

fn is_gone(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ESRCH)
}
