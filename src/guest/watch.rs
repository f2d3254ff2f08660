//! Checks for `dual doctor` whether a file watcher in the container is told of the host's writes.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::common::model::report::{self, Context, Result};

/// Prints `true` as soon as something in the directory changes, or `false` when the time is up.
pub fn run(directory: &Path, seconds: &OsStr) -> Result<()> {
    let seconds = seconds.to_string_lossy().parse().context("read the time to wait")?;
    report::answer(changes_within(directory, seconds).context(format_args!("watch {}", directory.display()))?)
}

fn changes_within(directory: &Path, seconds: u8) -> io::Result<bool> {
    let watcher = inotify::init(CreateFlags::CLOEXEC)?;
    // Some engines pass a write on as a change of attributes.
    inotify::add_watch(&watcher, directory, WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE)?;
    let timeout = Timespec { tv_sec: seconds.into(), tv_nsec: 0 };
    Ok(poll(&mut [PollFd::new(&watcher, PollFlags::IN)], Some(&timeout))? > 0)
}
