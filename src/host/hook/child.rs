//! Runs a function in a child process, so that a crash or a hang in the function cannot affect this process.

use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, kill_process, setrlimit, waitpid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::common::sys::poll::{self, Interest};
use crate::common::sys::{descriptors, process};

const MAX_MEMORY: u64 = 2 << 30;

/// Why the child gave no answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its reader could not run: {0}")]
    Io(#[from] io::Error),
    #[error("its reader ran out of time")]
    TimedOut,
    #[error("its reader was killed by signal {0}")]
    Killed(i32),
    #[error("its reader failed")]
    Failed,
}

pub fn run<T: Serialize + DeserializeOwned>(timeout: Duration, work: impl FnOnce() -> T) -> Result<T, Error> {
    let (reader, mut writer) = io::pipe()?;
    // The closure owns the writer, so the parent's copy is dropped after the fork, and the reader sees end of file when
    // the child exits.
    let child = process::fork(move || {
        confine(timeout);
        let answer = serde_json::to_vec(&work()).map_err(io::Error::from);
        i32::from(answer.and_then(|answer| writer.write_all(&answer)).is_err())
    })?;
    let answer = read_until(reader, Instant::now() + timeout);
    if answer.is_err() {
        let _ = kill_process(child, Signal::KILL);
    }
    let signal = reap(child);
    // Only a complete answer counts as success. The exit status cannot decide, because there is none if SIGCHLD is
    // ignored.
    serde_json::from_slice(&answer?).map_err(|_| signal.map_or(Error::Failed, Error::Killed))
}

/// Limits the child, so that a crash leaves no core file and prints nothing to the agent, and an orphaned child ends by
/// itself.
fn confine(timeout: Duration) {
    for (resource, limit) in [(Resource::Core, 0), (Resource::Cpu, timeout.as_secs() + 2), (Resource::Data, MAX_MEMORY)]
    {
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    if let Ok(null) = descriptors::null() {
        let _ = rustix::stdio::dup2_stderr(null);
    }
}

fn read_until(mut reader: PipeReader, deadline: Instant) -> Result<Vec<u8>, Error> {
    let (mut answer, mut buffer) = (Vec::new(), [0; 1 << 14]);
    loop {
        let left = deadline.checked_duration_since(Instant::now()).ok_or(Error::TimedOut)?;
        if poll::wait(&[(reader.as_fd(), Interest::Read)], Some(left))?[0] {
            match reader.read(&mut buffer) {
                Ok(0) => return Ok(answer),
                Ok(count) => answer.extend_from_slice(&buffer[..count]),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// Waits for the child. Returns the signal that killed it, if any.
fn reap(child: Pid) -> Option<i32> {
    let (_, status) = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty())).ok()??;
    status.terminating_signal()
}
