//! The file that says how a server is. Its keeper has it locked for as long as the server runs, so no state is ever
//! stale. The keeper adds a line of JSON as the server starts, and another as it ends.
//!
//! A keeper outlives an upgrade, so a field may be added but never renamed.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::common::servers::{self, Exit};

const EXTENSION: &str = "state";

pub struct State {
    pub start: Start,
    /// `None` while the server runs.
    pub exit: Option<Exit>,
    /// The keeper was killed, so it may have left some of the server's processes running.
    pub was_killed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub name: String,
    pub version: String,
    /// The keeper's pid, which is also the server's session.
    pub keeper: i32,
    /// The time since the machine's start, which no change of the clock moves.
    pub time: Duration,
}

/// `None` if the server has not been started since the container was.
pub fn read(directory: &Path, name: &str) -> io::Result<Option<State>> {
    let mut file = match File::open(servers::file(directory, name, EXTENSION)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let has_keeper = match file.try_lock_shared() {
        Ok(()) => false,
        Err(TryLockError::WouldBlock) => true,
        Err(TryLockError::Error(error)) => return Err(error),
    };
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let mut lines = bytes.split(|&byte| byte == b'\n');
    let Some(start) = lines.next().and_then(|line| serde_json::from_slice(line).ok()) else { return Ok(None) };
    if has_keeper {
        return Ok(Some(State { start, exit: None, was_killed: false }));
    }
    // A keeper that is killed writes nothing more, and the kernel then kills its server.
    let killed = Exit { code: 128 + libc::SIGKILL as u8, ..Exit::default() };
    let written: Option<Exit> = lines.next().and_then(|line| serde_json::from_slice(line).ok());
    Ok(Some(State { start, was_killed: written.is_none(), exit: written.or(Some(killed)) }))
}

pub fn all(directory: &Path) -> io::Result<Vec<State>> {
    servers::names_in(directory, EXTENSION).iter().filter_map(|name| read(directory, name).transpose()).collect()
}

/// Makes a new, locked file for a keeper, in place of the last one's.
pub fn create(directory: &Path, name: &str) -> io::Result<File> {
    remove(directory, name)?;
    let file = File::create_new(servers::file(directory, name, EXTENSION))?;
    file.lock().map(|()| file)
}

pub fn remove(directory: &Path, name: &str) -> io::Result<()> {
    match fs::remove_file(servers::file(directory, name, EXTENSION)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Adds a `Start` or an `Exit` to a keeper's file.
pub fn add(mut file: &File, line: &impl Serialize) -> io::Result<()> {
    file.write_all((serde_json::to_string(line)? + "\n").as_bytes())
}

pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}
