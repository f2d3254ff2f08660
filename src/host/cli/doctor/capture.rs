//! Runs the programs that the checks ask.

use std::fs::File;
use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::common::sys::{process, signals};

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a program away from the terminal. `None` if it cannot start, or takes too long: a shell's
/// start-up files can do anything, so its output goes to files, which no daemon can hold us to.
pub fn capture(command: &mut Command) -> Option<Finished> {
    let (stdout, stderr) = (tempfile::tempfile().ok()?, tempfile::tempfile().ok()?);
    process::in_own_session(command);
    let mut child =
        command.stdin(Stdio::null()).stdout(stdout.try_clone().ok()?).stderr(stderr.try_clone().ok()?).spawn().ok()?;
    let deadline = Instant::now() + Duration::from_secs(15);
    while child.try_wait().ok()?.is_none() {
        if Instant::now() > deadline {
            signals::send(-(child.id() as i32), libc::SIGKILL);
            let _ = child.wait();
            return None;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let text = |mut file: File| {
        let mut bytes = Vec::new();
        file.rewind()
            .and_then(|()| file.read_to_end(&mut bytes))
            .ok()
            .map(|_| String::from_utf8_lossy(&bytes).into_owned())
    };
    Some(Finished { code: child.wait().ok()?.code(), stdout: text(stdout)?, stderr: text(stderr)? })
}
