//! Prints servers' logs. It only reads files, so a reader that is slow or stopped holds up no server. It runs on the host
//! where the logs are in a mounted directory, and otherwise in the container.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::log_writer::{EXTENSION, MAX_FILE_BYTES};
use crate::common::model::logs::older_file;
use crate::common::model::report::{self, Context, Failure, Result};
use crate::common::sys::poll;
use crate::common::sys::signals::Override;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// One log is read no further than this at a time, because a server may write faster than its log is shown.
const MAX_BYTES_AT_ONCE: u64 = 3 * MAX_FILE_BYTES;

#[derive(Debug, Serialize, Deserialize)]
pub struct Selection {
    /// The servers in the workspace's settings. A server that has left them may still have a log.
    pub configured: Vec<String>,
    /// `None` means all servers.
    pub name: Option<String>,
    pub follows: bool,
}

pub fn show(directory: &Path, selection: &Selection) -> Result<()> {
    let names = selected(selection, super::names_in(directory, EXTENSION))?;
    let width = names.iter().map(String::len).max().unwrap_or_default();
    let log = |name: &String| {
        let prefix = if selection.name.is_some() { String::new() } else { format!("{name:<width$} | ") };
        (prefix, Log { path: super::file(directory, name, EXTENSION), file: None })
    };
    let mut logs: Vec<(String, Log)> = names.iter().map(log).collect();
    if logs.iter().all(|(_, log)| !log.path.exists()) {
        report::note(format!("there is no output yet; `dual up` starts {}", names.join(", ")));
    }
    let _reader_may_leave = Override::ignore(libc::SIGPIPE);
    match print(&mut logs, selection.follows) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("show the servers' output"),
    }
}

fn unknown_name(name: &str, servers: &[String]) -> Failure {
    let known: Vec<&str> = servers.iter().map(String::as_str).collect();
    let hint = match report::closest(name, &known) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if known.is_empty() => return no_servers(),
        None => format!("the servers are {}", known.join(", ")),
    };
    Failure::new(format!("no server is named `{name}`")).hint(hint)
}

fn no_servers() -> Failure {
    Failure::new("this workspace has no servers")
        .hint("list them under [servers] in .dual.toml, as in `web = \"npm run dev\"`; `dual log` shows the audit log")
}

fn selected(selection: &Selection, mut logged: Vec<String>) -> Result<Vec<String>> {
    logged.retain(|name| !selection.configured.iter().any(|own| own.eq_ignore_ascii_case(name)));
    let all = [selection.configured.clone(), logged].concat();
    match &selection.name {
        None if all.is_empty() => Err(no_servers()),
        None => Ok(all),
        Some(name) => match all.iter().find(|known| known.eq_ignore_ascii_case(name)) {
            Some(known) => Ok(vec![known.clone()]),
            None => Err(unknown_name(name, &all)),
        },
    }
}

fn print(logs: &mut [(String, Log)], follows: bool) -> io::Result<()> {
    let (stdout, mut lines, mut buffer) = (io::stdout(), Lines::default(), vec![0; 64 << 10]);
    loop {
        for (index, (prefix, log)) in logs.iter_mut().enumerate() {
            let mut total = 0;
            while total < MAX_BYTES_AT_ONCE
                && let count @ 1.. = log.read(&mut buffer)?
            {
                poll::write_all(stdout.as_fd(), &lines.mark(index, prefix, &buffer[..count]))?;
                total += count as u64;
            }
        }
        if !follows {
            return poll::write_all(stdout.as_fd(), if lines.unfinished.is_some() { b"\n" } else { b"" });
        }
        if poll::has_failed(stdout.as_fd()) {
            return Ok(());
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Keeps the lines of several logs apart.
#[derive(Default)]
struct Lines {
    /// The log whose last line was printed without its end.
    unfinished: Option<usize>,
}

impl Lines {
    /// The text with the prefix before each line.
    fn mark(&mut self, log: usize, prefix: &str, text: &[u8]) -> Vec<u8> {
        let mut marked = Vec::with_capacity(text.len());
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            if self.unfinished != Some(log) {
                marked.extend(self.unfinished.map(|_| b'\n'));
                marked.extend(prefix.as_bytes());
            }
            marked.extend(line);
            self.unfinished = if line.ends_with(b"\n") { None } else { Some(log) };
        }
        marked
    }
}

/// Reads a log from its oldest line on, across the renaming of its file.
struct Log {
    path: PathBuf,
    file: Option<File>,
}

impl Read for Log {
    /// Returns 0 if there is nothing more for now.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            // The order matters. A file gets no more bytes once it is not the newest, and the newest becomes the older.
            let (newest, older) = (open(&self.path)?, open(&older_file(&self.path))?);
            if let Some(file) = &mut self.file
                && let count @ 1.. = file.read(buffer)?
            {
                return Ok(count);
            }
            let inode = |file: &Option<File>| Some(file.as_ref()?.metadata().ok()?.ino());
            let own = inode(&self.file);
            self.file = match (&newest, &older) {
                _ if own.is_some() && inode(&newest) == own => return Ok(0),
                (_, Some(_)) if inode(&older) != own => older,
                (Some(_), _) => newest,
                (None, _) => return Ok(0),
            };
        }
    }
}

/// The container can write the directory, so a link there is not followed, and a FIFO is not waited for.
fn open(path: &Path) -> io::Result<Option<File>> {
    match File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(io::Error::other(format!("{}: {error}", path.display()))),
        Ok(file) => Ok(Some(file)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::servers::log_writer::LogWriter;

    #[test]
    fn a_reader_misses_nothing_across_the_limit_and_a_restart() {
        let directory = tempfile::tempdir().unwrap();
        let mut log = Log { path: directory.path().join("web.log"), file: None };
        let (mut read, mut written) = (String::new(), String::new());
        assert_eq!(log.read_to_string(&mut read).unwrap(), 0);
        let mut writer = LogWriter::open(directory.path(), "web");
        for number in 0..3500 {
            let line = format!("{number:>999}\n");
            writer.write(line.as_bytes());
            written += &line;
            if number % 1500 == 0 {
                log.read_to_string(&mut read).unwrap();
            }
        }
        LogWriter::open(directory.path(), "web").write(b"second run\n");
        log.read_to_string(&mut read).unwrap();
        let rest = read.strip_prefix(&written).unwrap();
        assert!(rest.starts_with("\ndual: web was started again at 2") && rest.ends_with("Z\nsecond run\n"), "{rest}");
    }

    #[test]
    fn no_line_has_the_words_of_two_servers() {
        let mut lines = Lines::default();
        let pieces = [(0, "one\ntw"), (0, "o\nthr"), (1, "other\n"), (0, "ee\n")];
        let marked = pieces.map(|(log, text)| lines.mark(log, ["a | ", "b | "][log], text.as_bytes())).concat();
        assert_eq!(String::from_utf8_lossy(&marked), "a | one\na | two\na | thr\nb | other\na | ee\n");
    }

    #[test]
    fn a_name_is_found_in_any_case_or_gets_a_suggestion() {
        for (configured, name, expected) in [
            ("Web worker", None, "Web worker old"),
            ("Web worker", Some("WEB"), "Web"),
            ("Web worker", Some("old"), "old"),
            ("Web worker", Some("wroker"), "did you mean `worker`?"),
            ("Web worker", Some("../db"), "the servers are Web, worker, old"),
        ] {
            let configured = configured.split(' ').map(String::from).collect();
            let selection = Selection { configured, name: name.map(String::from), follows: false };
            let found = selected(&selection, vec!["old".into(), "web".into()]);
            assert_eq!(found.map_or_else(|failure| failure.hint.unwrap(), |names| names.join(" ")), expected);
        }
    }
}
