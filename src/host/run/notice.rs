//! Tells the user something while a command runs, and may have the terminal.

use std::fs::File;
use std::io::{IsTerminal, Write, stderr};
use std::os::unix::fs::OpenOptionsExt;

use rustix::fs::{FileType, fstat};

use crate::common::model::report::Failure;
use crate::common::proto::PortNotice;
use crate::common::sys::signals::Override;

/// Says which URL is this worktree's, when the one that its server prints is not. A pipe or a socket at stderr may have
/// a program at its other end, so then the notice goes to the terminal, if there is one.
pub fn say(PortNotice { port, url }: &PortNotice) {
    let notice = Failure::new(format!("localhost:{port} leads to another server; this workspace's is at {url}"));
    let is_file = fstat(stderr()).is_ok_and(|file| FileType::from_raw_mode(file.st_mode) == FileType::RegularFile);
    if is_file || stderr().is_terminal() {
        say_on_stderr(&notice);
    } else if let Ok(terminal) = File::options().write(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty") {
        write(terminal, &notice);
    }
}

pub fn say_on_stderr(notice: &Failure) {
    write(stderr(), notice);
}

fn write(mut stream: impl Write + IsTerminal, notice: &Failure) {
    // The terminal may be raw, this job may be in the background, and a pipe's reader may have left.
    let _may_write = [libc::SIGTTOU, libc::SIGPIPE].map(Override::ignore);
    let text = if stream.is_terminal() { notice.text().replace('\n', "\r\n") } else { notice.text() };
    let _ = stream.write_all(text.as_bytes());
}
