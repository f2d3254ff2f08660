//! Tells the user which URL is this worktree's, when the one that its server prints is not.

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;

use rustix::fs::{FileType, fstat};

use crate::common::model::report::Failure;
use crate::common::proto::PortNotice;
use crate::common::sys::signals::Override;

/// Writes the notice to stderr if that is a terminal or a file. A pipe or a socket may have a program at its other end,
/// so then the notice goes to the terminal, if there is one.
pub fn say(PortNotice { port, url }: &PortNotice) {
    let text = Failure::new(format!("localhost:{port} leads to another server; this workspace's is at {url}")).text();
    // The terminal may be raw, and this job may be in the background.
    let (for_terminal, _may_write) = (text.replace('\n', "\r\n"), Override::ignore(libc::SIGTTOU));
    let mut stderr = std::io::stderr();
    let _ = if stderr.is_terminal() {
        stderr.write_all(for_terminal.as_bytes())
    } else if fstat(&stderr).is_ok_and(|file| FileType::from_raw_mode(file.st_mode) == FileType::RegularFile) {
        stderr.write_all(text.as_bytes())
    } else {
        let terminal = File::options().write(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty");
        terminal.and_then(|mut terminal| terminal.write_all(for_terminal.as_bytes()))
    };
}
