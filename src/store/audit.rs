//! The audit log: one JSON object a line, private, rotated by size.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Home, files};
use crate::invocation::Invocation;
use crate::policy::{Class, secrets};
use crate::report::{Context, Result};
use crate::sys::process;

const ROTATE_AT: u64 = 4 << 20;
const OLDER_FILES: usize = 3;
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub version: u32,
    pub time: String,
    /// `block`, `confirm`, `decline`, `override` or `redirect`; with `audit = "all"`, `route` or `pass`.
    pub event: String,
    pub argv: Vec<String>,
    pub directory: Option<String>,
    pub parent: Parent,
    pub class: Option<String>,
    pub rule: String,
    /// `shim`, `hook`, `DUAL_ALLOW` or `dual allow`.
    pub via: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Parent {
    pub pid: u32,
    pub name: Option<String>,
}

impl Entry {
    pub fn new(event: &str, invocation: &Invocation, class: Option<Class>, rule: String, via: &str) -> Self {
        let mut argv = invocation.argv.clone();
        argv[0] = invocation.name().into();
        let pid = std::os::unix::process::parent_id();
        Self {
            version: 1,
            time: format!("{:.3}", jiff::Timestamp::now()),
            event: event.into(),
            argv: secrets::mask(&argv),
            directory: invocation.directory.as_ref().map(|directory| directory.display().to_string()),
            parent: Parent { pid, name: process::name_of(pid) },
            class: class.map(|class| class.name().into()),
            rule,
            via: via.into(),
        }
    }
}

/// The current file, then the older ones.
pub fn log_files(home: &Home) -> Vec<PathBuf> {
    let older = (1..=OLDER_FILES).map(|age| format!("audit.{age}.jsonl"));
    std::iter::once("audit.jsonl".into()).chain(older).map(|name: String| home.root.join(name)).collect()
}

pub fn append(home: &Home, entry: &Entry) -> Result<()> {
    files::private_directory(&home.root)?;
    let lock = files::lock_file(&home.root.join("audit.lock"))?;
    // A writer that was stopped while it held the lock must not hang every command after it.
    let started = Instant::now();
    while lock.try_lock().is_err() && started.elapsed() < LOCK_PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
    let paths = log_files(home);
    write_line(&paths, entry).context(format_args!("write the audit log {}", paths[0].display()))
}

fn write_line(paths: &[PathBuf], entry: &Entry) -> io::Result<()> {
    if paths[0].metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() >= ROTATE_AT) {
        for pair in paths.windows(2).rev().filter(|pair| pair[0].exists()) {
            fs::rename(&pair[0], &pair[1])?;
        }
    }
    let mut file = File::options().create(true).read(true).append(true).mode(0o600).open(&paths[0])?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.permissions().mode() & 0o077 != 0 {
        file.set_permissions(Permissions::from_mode(0o600))?;
    }
    // A full disk may have left half a line. It must not spoil this one.
    let mut last = [b'\n'];
    file.read_at(&mut last, metadata.len().saturating_sub(1))?;
    let fresh_line = if last == [b'\n'] { "" } else { "\n" };
    file.write_all(format!("{fresh_line}{}\n", serde_json::to_string(entry)?).as_bytes())
}
