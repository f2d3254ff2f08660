//! Writes a server's output to its log, as plain text and within a limit. Output that cannot be written is dropped, so
//! that a full disk never holds the server up.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anstream::adapter::StripBytes;

use crate::common::model::logs::older_file;

pub const EXTENSION: &str = "log";
/// A log of this size is renamed to its `older_file`, so a server's output takes about twice this much room.
pub const MAX_FILE_BYTES: u64 = 1 << 20;
const LAST_LINES: usize = 20;
const LAST_BYTES: usize = 3000;

pub struct LogWriter {
    path: PathBuf,
    file: Option<File>,
    text: PlainText,
    /// The end of the output. It is also kept here, because a full disk may be why the server has failed.
    last_bytes: VecDeque<u8>,
    /// Why output has been dropped since the last write that worked.
    loss: Option<io::Error>,
}

impl LogWriter {
    /// A log that has an earlier run's output gets a line that sets the new run apart.
    pub fn open(directory: &Path, name: &str) -> Self {
        let path = super::file(directory, name, EXTENSION);
        let has_earlier_run = path.exists();
        let mut log = Self { path, file: None, text: PlainText::default(), last_bytes: VecDeque::new(), loss: None };
        if has_earlier_run {
            log.append(format!("\ndual: {name} was started again at {:.0}\n", jiff::Timestamp::now()).as_bytes());
        } else {
            log.append(b"");
        }
        log
    }

    /// Takes what the server has written to its terminal.
    pub fn write(&mut self, output: &[u8]) {
        let text = self.text.convert(output);
        self.last_bytes.extend(&text);
        self.last_bytes.drain(..self.last_bytes.len().saturating_sub(LAST_BYTES));
        self.append(&text);
    }

    /// Adds a last line of dual's own, and returns the server's last lines.
    pub fn close(mut self, note: &str) -> Vec<String> {
        self.append(format!("{}dual: {note}\n", if self.text.is_in_line { "\n" } else { "" }).as_bytes());
        let text = String::from_utf8_lossy(self.last_bytes.make_contiguous());
        let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        lines[lines.len().saturating_sub(LAST_LINES)..].iter().map(|line| line.to_string()).collect()
    }

    fn append(&mut self, text: &[u8]) {
        let notice = self.loss.as_ref().map(|cause| format!("\ndual: some output is missing here: {cause}\n"));
        let written = notice.iter().map(String::as_bytes).chain([text]).try_for_each(|text| self.try_append(text));
        self.loss = written.err();
    }

    /// The file is opened anew after a failure, and after someone has deleted it.
    fn try_append(&mut self, text: &[u8]) -> io::Result<()> {
        let is_in_place = |file: &File| file.metadata().is_ok_and(|file| file.nlink() > 0);
        let mut file = self.file.take().filter(is_in_place).map_or_else(|| open(&self.path), Ok)?;
        // A file ends with a whole line, if there is one.
        let (lines, rest) = text.split_at(text.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
        file.write_all(lines)?;
        if file.metadata()?.len() >= MAX_FILE_BYTES {
            // The limit holds even if the file cannot be renamed.
            fs::rename(&self.path, older_file(&self.path)).or_else(|_| file.set_len(0))?;
            file = open(&self.path)?;
        }
        file.write_all(rest)?;
        self.file = Some(file);
        Ok(())
    }
}

/// Deletes the logs of all servers but these.
pub fn remove_all_but(directory: &Path, kept: &[&str]) {
    for name in super::names_in(directory, EXTENSION) {
        if !kept.iter().any(|kept| kept.eq_ignore_ascii_case(&name)) {
            let path = super::file(directory, &name, EXTENSION);
            let _ = [older_file(&path), path].map(fs::remove_file);
        }
    }
}

fn open(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), |directory| DirBuilder::new().recursive(true).mode(0o700).create(directory))?;
    File::options().create(true).append(true).mode(0o600).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Takes colours, cursor movements and other control sequences out of a terminal's output.
#[derive(Default)]
struct PlainText {
    stripper: StripBytes,
    is_in_line: bool,
    /// A carriage return has just ended a line, so a line feed after it ends no other.
    has_returned: bool,
}

impl PlainText {
    fn convert(&mut self, output: &[u8]) -> Vec<u8> {
        let mut text = Vec::with_capacity(output.len());
        for piece in output.split_inclusive(|byte| b"\r\n".contains(byte)) {
            let end = piece.last().copied().filter(|byte| b"\r\n".contains(byte));
            for printable in self.stripper.strip_next(&piece[..piece.len() - usize::from(end.is_some())]) {
                text.extend(printable);
                (self.is_in_line, self.has_returned) = (true, false);
            }
            match end {
                // A progress bar draws over its line, and each of its states becomes a line here.
                Some(b'\r') if self.is_in_line => {
                    text.push(b'\n');
                    self.has_returned = true;
                }
                Some(b'\n') if !std::mem::take(&mut self.has_returned) => text.push(b'\n'),
                _ => {}
            }
            if end.is_some() {
                // A sequence that is never ended must not swallow all later output.
                (self.stripper, self.is_in_line) = (StripBytes::new(), false);
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminals_output_becomes_plain_lines_however_it_is_cut() {
        for (output, expected) in [
            ("a\r\n\r\nb\tc", "a\n\nb\tc"),
            ("a\r\r\nb\r\r\n", "a\nb\n"),
            ("\x1b[1;32mgrün\x1b[0m\r\n", "grün\n"),
            ("\x1b[2J\x1b[H\x1b]0;title\x07ready\x07\r\n", "ready\n"),
            ("\r10%\r\x1b[K20%\r\x1b[K\r\ndone\r\n", "10%\n20%\ndone\n"),
            ("\x1b]never ended\r\nnext\r\n", "\nnext\n"),
        ] {
            for size in [1, 2, output.len()] {
                let mut text = PlainText::default();
                let converted: Vec<u8> = output.as_bytes().chunks(size).flat_map(|chunk| text.convert(chunk)).collect();
                assert_eq!(String::from_utf8_lossy(&converted), expected, "{output:?} in pieces of {size}");
            }
        }
    }

    #[test]
    fn a_log_keeps_its_newest_whole_lines_within_its_limit() {
        let directory = tempfile::tempdir().unwrap();
        let mut log = LogWriter::open(directory.path(), "Web");
        let output: String = (0..3500).map(|number| format!("{number:>999}\n")).collect();
        output.as_bytes().chunks(4096).for_each(|chunk| log.write(chunk));
        let path = directory.path().join("web.log");
        let [older, newer] = [older_file(&path), path].map(|file| fs::read_to_string(file).unwrap());
        assert!((older.len() as u64).abs_diff(MAX_FILE_BYTES) < 5000 && older.ends_with('\n'));
        assert!(output.ends_with(&format!("\n{older}{newer}")));
        assert_eq!(directory.path().read_dir().unwrap().count(), 2);
    }

    #[test]
    fn a_log_goes_on_after_its_deletion_and_keeps_its_limit_if_it_cannot_be_renamed() {
        let directory = tempfile::tempdir().unwrap();
        let (mut log, path) = (LogWriter::open(directory.path(), "web"), directory.path().join("web.log"));
        fs::remove_file(&path).unwrap();
        log.write(b"next\n");
        assert_eq!(fs::read_to_string(&path).unwrap(), "next\n");
        fs::create_dir(older_file(&path)).unwrap();
        (0..1500).for_each(|number| log.write(format!("{number:>999}\n").as_bytes()));
        assert!(path.metadata().unwrap().len() < MAX_FILE_BYTES);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_full_disk_loses_output_and_the_log_says_so() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("web.log");
        std::os::unix::fs::symlink("/dev/full", &path).unwrap();
        let mut log = LogWriter::open(directory.path(), "web");
        log.write(b"lost\r\n");
        fs::remove_file(&path).unwrap();
        log.write(b"kept");
        assert_eq!(log.close("web has ended"), ["lost", "kept"]);
        let expected =
            "\ndual: some output is missing here: No space left on device (os error 28)\nkept\ndual: web has ended\n";
        assert_eq!(fs::read_to_string(path).unwrap(), expected);
    }
}
