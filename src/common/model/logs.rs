//! The log, for finding out what a process did. A daemon writes it to a file of limited size. Any other process
//! writes it to stderr, and only if `DUAL_LOG` is set.
//!
//! Never log an argument, a variable's value or a request's contents: any of them can hold a secret.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use log::{LevelFilter, Log, Metadata, Record};

use super::report::{self, Failure, printable};

pub const VARIABLE: &str = "DUAL_LOG";
const DAEMON_LEVEL: LevelFilter = LevelFilter::Info;
/// A log file of this size is renamed to `older_file`, so a daemon's log takes at most twice this much room.
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_LINE_CHARS: usize = 2000;

/// Holds the file, or `None` for stderr.
struct Logger(Mutex<Option<LogFile>>);

#[derive(Clone)]
struct LogFile {
    path: PathBuf,
    /// This process has written no line yet.
    is_new: bool,
}

static LOGGER: Logger = Logger(Mutex::new(None));

/// Starts the log on stderr, at the level that `DUAL_LOG` names.
pub fn to_stderr(setting: &OsStr) {
    let Some(level) = level(setting) else {
        let message = format!("{VARIABLE} is `{}`, which is not a level", setting.display());
        return report::warn(Failure::new(message).hint("set it to off, error, warn, info, debug or trace"));
    };
    start(None, level);
}

/// Sends the rest of this process's log to the file, and its panics too.
pub fn to_file(path: PathBuf) {
    start(Some(LogFile { path, is_new: true }), DAEMON_LEVEL);
    set_daemon_level(std::env::var_os(VARIABLE).as_deref());
    // Only the place is logged, because a panic's message may quote any value.
    std::panic::set_hook(Box::new(|panic| {
        if let Some(place) = panic.location() {
            log::error!("panicked at {place}");
        }
    }));
}

/// `setting` is a value of `DUAL_LOG`.
pub fn set_daemon_level(setting: Option<&OsStr>) {
    log::set_max_level(setting.and_then(level).unwrap_or(DAEMON_LEVEL));
}

/// Where a log's earlier lines are once its file has been full.
pub fn older_file(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

/// Logs an error that has no caller to go to, as "cannot `doing`".
pub trait OrLog<T> {
    fn or_log(self, doing: &str) -> Option<T>;
}

impl<T, E: Display> OrLog<T> for Result<T, E> {
    fn or_log(self, doing: &str) -> Option<T> {
        self.inspect_err(|error| log::warn!("cannot {doing}: {error}")).ok()
    }
}

fn level(setting: &OsStr) -> Option<LevelFilter> {
    setting.to_str()?.trim().parse().ok()
}

fn start(file: Option<LogFile>, level: LevelFilter) {
    *LOGGER.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner()) = file;
    // The logger is set already in a process that goes from stderr to a file.
    let _ = log::set_logger(&LOGGER);
    log::set_max_level(level);
}

impl Log for Logger {
    /// The libraries' lines are left out, because they quote whole requests.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let (time, pid, text) = (jiff::Timestamp::now(), std::process::id(), printable(&record.args().to_string()));
        let line = format!("{time:.3} {:<5} dual[{pid}] {text:.MAX_LINE_CHARS$}\n", record.level());
        // A log that cannot be written has nowhere to say so.
        let _ = match self.next_file() {
            Some(file) => file.append(&line),
            None => io::stderr().write_all(line.as_bytes()),
        };
    }

    fn flush(&self) {}
}

impl Logger {
    /// The file for the next line. The lock is not held while that is written, because another thread may fork.
    fn next_file(&self) -> Option<LogFile> {
        let mut held = self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let file = held.as_mut()?;
        Some(LogFile { path: file.path.clone(), is_new: std::mem::take(&mut file.is_new) })
    }
}

impl LogFile {
    /// The file is opened for each line, because several processes share it, and a fork closes what it did not open.
    /// What was removed must stay removed, though its daemon has last words. So only a process's first line makes the
    /// file, and no line makes its directory.
    fn append(&self, line: &str) -> io::Result<()> {
        let is_full = self.path.metadata().is_ok_and(|file| file.len() + line.len() as u64 > MAX_FILE_BYTES);
        if is_full {
            fs::rename(&self.path, older_file(&self.path))?;
        }
        let mut options = File::options();
        options.create(self.is_new || is_full).append(true).mode(0o600).custom_flags(libc::O_NONBLOCK);
        options.open(&self.path)?.write_all(line.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logger(path: &Path) -> Logger {
        Logger(Mutex::new(Some(LogFile { path: path.into(), is_new: true })))
    }

    #[test]
    fn a_log_that_was_removed_stays_removed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("router.log");
        let logger = logger(&path);
        logger.next_file().unwrap().append("started\n").unwrap();
        fs::remove_file(&path).unwrap();
        assert!(logger.next_file().unwrap().append("ended\n").is_err());
        assert!(!path.exists());
    }

    #[test]
    fn a_log_keeps_its_newest_lines_within_its_limit() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("broker.log");
        let logger = logger(&path);
        (0..4000).for_each(|number| logger.next_file().unwrap().append(&format!("{number:>999}\n")).unwrap());
        let [older, newer] = [older_file(&path), path].map(|file| fs::read_to_string(file).unwrap());
        assert!(older.len().max(newer.len()) as u64 <= MAX_FILE_BYTES);
        let numbers: Vec<u32> = (older + &newer).lines().map(|line| line.trim().parse().unwrap()).collect();
        assert_eq!(numbers, (2096..4000).collect::<Vec<u32>>());
        assert_eq!(directory.path().read_dir().unwrap().count(), 2);
    }
}
