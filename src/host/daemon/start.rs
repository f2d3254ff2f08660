//! The caller's half of a daemon's start: whether one is needed, and the command that starts it.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::Daemon;
use super::confinement::Confinement;
use crate::common::model::invocation::Invocation;
use crate::common::sys::{process, scheduling, sockets};
use crate::host::state::{Home, programs};

/// The pause between looks at a daemon that another command is starting.
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Absent,
    /// The daemon runs, but is more confined than this process, which should therefore replace it.
    Confined,
    Running,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The daemon has said why it cannot run.
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Daemon {
    /// This wakes no other process, so a warm command can afford it. A daemon whose lock cannot be looked at counts
    /// as absent, because the attempt to start one then reports the cause.
    pub fn presence(&self) -> Presence {
        // Without O_NONBLOCK, a FIFO in the file's place would block the call.
        let Ok(file) = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.lock) else {
            return Presence::Absent;
        };
        if !matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) {
            return Presence::Absent;
        }
        let has_record = file.metadata().is_ok_and(|metadata| metadata.len() > 0);
        if has_record && Confinement::is_worse_in(&file) { Presence::Confined } else { Presence::Running }
    }

    /// Repeats `ask` until the daemon answers. It starts the daemon where none runs, or only a more confined one.
    pub(super) fn ask_or_start<T>(
        &self,
        invocation: &Invocation,
        timeout: Duration,
        ask: impl Fn() -> io::Result<T>,
    ) -> Result<T, StartError> {
        let deadline = Instant::now() + timeout;
        if self.presence() == Presence::Confined {
            self.start(invocation)?;
        }
        loop {
            match ask() {
                Ok(answer) => return Ok(answer),
                Err(error) if Instant::now() > deadline => return Err(error.into()),
                Err(_) => self.start(invocation)?,
            }
            if sockets::connect(&self.socket).is_err() {
                std::thread::sleep(PAUSE);
            }
        }
    }

    /// Returns once the new daemon listens, or has found that another has the lock.
    pub(super) fn start(&self, invocation: &Invocation) -> Result<(), StartError> {
        let mut parent = self.command(&programs::own_binary(), invocation).stderr(Stdio::piped()).spawn()?;
        // The daemon closes its stderr when it is ready, or says there why it is not.
        let complaint = parent.stderr.take().map(io::read_to_string).transpose();
        // Waiting fails only for a caller that ignores SIGCHLD.
        let _ = parent.wait();
        match complaint? {
            Some(cause) if !cause.is_empty() => Err(StartError::Failed(cause)),
            _ => Ok(()),
        }
    }

    /// The command ends at once, and leaves a child to be the daemon. The daemon gets all of the caller's variables,
    /// because any of them may be part of a login to an engine or a cluster.
    pub fn command(&self, binary: &Path, invocation: &Invocation) -> Command {
        let mut command = Command::new(binary);
        command.env_clear().envs(invocation.environment.iter().cloned());
        invocation.aim_at_engine(&mut command);
        command.arg(self.role).args(&self.workspace_id);
        detach(command, &self.home)
    }
}

/// Runs this binary in another role, apart from the terminal, streams and directory of this process.
pub fn detached_command(home: &Home, arguments: &[impl AsRef<OsStr>]) -> Command {
    let mut command = Command::new(programs::own_binary());
    command.args(arguments);
    detach(command, home)
}

fn detach(mut command: Command, home: &Home) -> Command {
    scheduling::end_bulk();
    command.arg0("dual").env("DUAL_HOME", &home.root).current_dir("/").env_remove("PWD");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    process::in_own_session(&mut command);
    command
}
