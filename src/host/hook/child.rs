//! Does a piece of work in a child process, so that no crash or hang in it can end or hold this one.

use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, kill_process, setrlimit, waitpid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::common::sys::poll::{self, Interest};
use crate::common::sys::{descriptors, process};

const MAX_MEMORY: u64 = 2 << 30;

/// Why there is no answer.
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
    // The closure takes our copy of the writer with it, so the child's end gives end of file.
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
    // Only a whole answer counts. The status does not: with SIGCHLD ignored there is none.
    serde_json::from_slice(&answer?).map_err(|_| signal.map_or(Error::Failed, Error::Killed))
}

/// A child that fails leaves no core file and no words for the agent, and one that is orphaned ends.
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

/// Returns the signal that killed it, if one did.
fn reap(child: Pid) -> Option<i32> {
    let (_, status) = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty())).ok()??;
    status.terminating_signal()
}
