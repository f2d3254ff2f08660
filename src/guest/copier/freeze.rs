//! Pauses a container that the engine cannot pause, as a rootless engine without control groups cannot.
//!
//! This runs in the container's pid namespace, and holds every thread as a debugger would. Unlike SIGSTOP, that reaches
//! the first process too, no parent notices it, and the kernel ends it when this process ends.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use procfs_core::FromRead;
use procfs_core::process::Stat;

use crate::common::sys::{process, processes};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Returns when no thread of another container runs in this pid namespace. They stay so until the calling thread ends.
pub fn all() -> io::Result<()> {
    let (deadline, mut held) = (Instant::now() + TIMEOUT, HashSet::new());
    // A thread may start another just before it stops, so the last look must begin after all were seen stopped.
    let mut quiet_looks = 0;
    while quiet_looks < 2 {
        quiet_looks += 1;
        for thread in threads().filter(|thread| !"ZX".contains(thread.state)) {
            if thread.state == 't' && held.contains(&thread.pid) {
                continue;
            }
            quiet_looks = 0;
            // This fails for a moment for a thread that is ending.
            let outcome = if held.contains(&thread.pid) { Ok(()) } else { process::hold_thread(thread.pid) };
            if Instant::now() > deadline {
                let cause = outcome.err().map_or("it does not stop".into(), |error| error.to_string());
                return Err(io::Error::other(format!("{}: {cause}", thread.comm)));
            }
            held.extend(outcome.is_ok().then_some(thread.pid));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

fn threads() -> impl Iterator<Item = Stat> {
    let entries = |directory: PathBuf| directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let is_others = |process: &PathBuf| {
        let pid = process.file_name().and_then(|name| name.to_str()?.parse().ok());
        pid.is_some_and(|pid| !processes::is_of_this_container(pid))
    };
    let threads = entries("/proc".into()).filter(is_others).flat_map(move |process| entries(process.join("task")));
    threads.filter_map(|thread| Stat::from_file(thread.join("stat")).ok())
}
