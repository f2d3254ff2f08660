//! Runs a program for a check, with a time limit, and captures its output.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::common::model::report::{Failure, Result};
use crate::common::sys::{process, signals};
use crate::host::state::programs;

const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    stderr: String,
}

/// Runs a program without the terminal. Returns `None` if the program cannot start or takes too long.
///
/// The output goes to files and not to pipes, because a shell's start-up files may start a daemon that keeps a pipe
/// open.
pub fn capture(command: &mut Command) -> Option<Finished> {
    let (stdout, stderr) = (tempfile::tempfile().ok()?, tempfile::tempfile().ok()?);
    process::in_own_session(command);
    let mut child =
        command.stdin(Stdio::null()).stdout(stdout.try_clone().ok()?).stderr(stderr.try_clone().ok()?).spawn().ok()?;
    let deadline = Instant::now() + TIMEOUT;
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

/// A `dual run` command that runs `argv` in the current workspace's container.
pub fn routed(argv: &[String]) -> Command {
    let mut command = Command::new(programs::own_binary());
    command.arg0("dual").arg("run").args(argv);
    command
}

/// Runs a command that `routed` made, and returns its stdout. If it fails, dual's message on its stderr becomes the
/// error.
pub fn output_of(routed: &mut Command) -> Result<String> {
    let silent =
        || Failure::new("a command in the container did not finish").hint("run `dual down`, then `dual doctor` again");
    let finished = capture(routed).ok_or_else(silent)?;
    if finished.code == Some(0) {
        return Ok(finished.stdout);
    }
    let line = |text: &str| text.trim().trim_start_matches("dual: ").replace('\n', "; ");
    Err(match finished.stderr.split_once("\nhint: ") {
        Some((message, hint)) => Failure::new(line(message)).hint(line(hint)),
        None => Failure::new(line(&finished.stderr)),
    })
}
