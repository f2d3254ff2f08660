//! The keeper: the parent of one server. It leads a session of its own, writes the server's output to the log, and
//! notes how the server has ended. It then ends all that the server has left, as it does when it gets SIGTERM.
//!
//! The server's output is a terminal, so that no runtime holds lines back in a buffer. Its input is a pipe that stays
//! open and empty. So a watcher that quits at the end of its input goes on, and a tool sees that it cannot prompt.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, setsid, wait};
use rustix::termios::{Winsize, tcsetwinsize};

use super::state::{self, Start};
use crate::common::model::invocation::assignment;
use crate::common::model::report::Failure;
use crate::common::model::settings::shell_command;
use crate::common::proto::{LimitReached, Outcome, Refusal};
use crate::common::servers::log_writer::LogWriter;
use crate::common::servers::{Exit, VARIABLE, Wanted};
use crate::common::sys::descriptors::Holder;
use crate::common::sys::limits::{self, Limits};
use crate::common::sys::poll::{self, Interest};
use crate::common::sys::process::{self, Forker, Launch};
use crate::common::sys::signals::{self, Dispositions, Override, SignalPipe};
use crate::common::sys::spawn::Spawn;
use crate::common::sys::{processes, terminal};
use crate::guest::limits::Watch;

/// How long a server's processes have to end after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);
/// How long processes that were killed may take to end. One that runs as another user cannot be killed.
const KILL_TIMEOUT: Duration = Duration::from_secs(3);
const KILL_INTERVAL: Duration = Duration::from_millis(50);
/// The terminal has no rows, so that a server which clears its screen does not fill the log with empty lines.
const SIZE: Winsize = Winsize { ws_row: 0, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };
/// A terminal holds far less than this many reads' worth.
const MAX_READS: usize = 256;

struct Orders {
    server: Wanted,
    logs: PathBuf,
    state: File,
    /// The lock of all servers. The keeper holds it until its state is written, so that no request finds half a start.
    lock: File,
}

impl Holder for Orders {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.state.as_fd(), self.lock.as_fd()]
    }
}

/// Starts the server in this process's directory and environment. Its keeper gets none of this process's streams.
pub fn start(server: &Wanted, states: &Path, logs: &Path, lock: &File) -> io::Result<()> {
    let state = state::create(states, &server.name)?;
    let orders = Orders { server: server.clone(), logs: logs.into(), state, lock: lock.try_clone()? };
    process::fork_with(orders, |orders| i32::from(keep(orders).is_err())).map(drop)
}

fn keep(Orders { server, logs, state, lock }: Orders) -> io::Result<()> {
    setsid()?;
    // Even a daemon that the server starts then stays a descendant of the keeper.
    set_child_subreaper(Some(getpid()))?;
    let signal_pipe = SignalPipe::new(signals::ENDING.into_iter().chain([libc::SIGCHLD]))?;
    let _log_may_be_too_large = Override::ignore(libc::SIGXFSZ);
    let Wanted { name, command, version, .. } = server;
    state::add(&state, &Start { name: name.clone(), version, keeper: getpid().as_raw_pid(), time: state::now() })?;
    let mut log = LogWriter::open(&logs, &name);
    drop(lock);

    let mut limits = Watch::new();
    limits.reset();
    let mut ran_out_of_memory = false;
    let (code, note) = match Running::start(&command, signal_pipe, &limits) {
        Ok(mut running) => {
            let was_asked = running.watch(&mut log, &mut limits)?;
            let reached = running.code.map(|code| limits.finish(Outcome::Code(code))).unwrap_or_default();
            ran_out_of_memory = reached.iter().any(|limit| matches!(limit, LimitReached::Memory { .. }));
            running.end_all(&mut log)?;
            log_limits(&mut log, reached);
            let code = running.code.unwrap_or(128 + libc::SIGKILL as u8);
            (code, if was_asked { format!("{name} was ended") } else { format!("{name} exited with code {code}") })
        }
        Err(refusal) => {
            let cause = match refusal {
                Refusal::NotFound => "the image has no /bin/sh".into(),
                Refusal::Directory => "the workspace's directory is gone".into(),
                Refusal::ProcessLimit(limit) => LimitReached::Processes(limit).to_string(),
                Refusal::NotRunnable(cause) | Refusal::Failed(cause) => cause,
            };
            log.write(format!("dual: {cause}\n").as_bytes());
            (127, format!("{name} did not start"))
        }
    };
    state::add(&state, &Exit { code, last_lines: log.close(&note), ran_out_of_memory })
}

fn log_limits(log: &mut LogWriter, reached: Vec<LimitReached>) {
    reached.into_iter().for_each(|limit| log.write(Failure::from(limit).text().as_bytes()));
}

struct Running {
    pid: Pid,
    /// The server's exit code, once it has exited.
    code: Option<u8>,
    signal_pipe: SignalPipe,
    master: OwnedFd,
    /// While this is open, the master does not report a hang-up.
    _slave: OwnedFd,
    _input: PipeWriter,
}

impl Running {
    fn start(command: &str, signal_pipe: SignalPipe, watch: &Watch) -> Result<Self, Refusal> {
        let ((master, slave), (reader, writer)) = (terminal::open_pty()?, io::pipe()?);
        tcsetwinsize(&slave, SIZE).and_then(|()| rustix::io::ioctl_fionbio(&slave, false)).map_err(io::Error::from)?;
        let variables = std::env::vars_os().filter(|(name, _)| name != VARIABLE);
        let environment: Vec<OsString> = variables.map(|(name, value)| assignment(&name, &value)).collect();
        let argv = shell_command(command);
        let mut limits = Limits::current(limits::umask());
        limits.oom_score = watch.oom_score();
        let spawn = Spawn {
            launch: Launch::new(&argv, &environment)?,
            programs: process::c_strings(&argv[..1])?,
            directory: ".".as_ref(),
            directory_inode: None,
            descriptors: vec![(0, reader.into()), (1, slave.try_clone()?), (2, slave.try_clone()?)],
            foreground: None,
            filter: None,
            limits: &limits,
            signals: &Dispositions::default(),
        };
        let pid = spawn.start(&Forker::new()?).map_err(|refusal| watch.explain(refusal))?;
        // The keeper does no work in the workspace, and must not be taken for a process that does.
        let _ = std::env::set_current_dir("/");
        Ok(Self { pid, code: None, signal_pipe, master, _slave: slave, _input: writer })
    }

    /// Returns false once the server has exited, or true once the keeper is asked to end it.
    fn watch(&mut self, log: &mut LogWriter, limits: &mut Watch) -> io::Result<bool> {
        loop {
            log_limits(log, limits.check());
            let caught = self.wait(log, Some(limits.timeout()))?;
            if caught.is_empty() {
                continue;
            }
            self.reap();
            if self.code.is_some() || caught.iter().any(|signal| signals::ENDING.contains(signal)) {
                return Ok(self.code.is_none());
            }
        }
    }

    /// Asks every descendant to end, and kills those that have not in time.
    fn end_all(&mut self, log: &mut LogWriter) -> io::Result<()> {
        let send = |all: &[i32], signal: i32| all.iter().for_each(|&pid| signals::send(pid, signal));
        let all = processes::descendants(getpid().as_raw_pid());
        send(&all, libc::SIGTERM);
        // A process that is stopped acts on no signal until it is continued.
        send(&all, libc::SIGCONT);
        let started = Instant::now();
        while self.reap() && started.elapsed() < GRACE + KILL_TIMEOUT {
            if started.elapsed() > GRACE {
                send(&processes::descendants(getpid().as_raw_pid()), libc::SIGKILL);
            }
            self.wait(log, Some(KILL_INTERVAL))?;
        }
        self.copy_output(log);
        Ok(())
    }

    /// Waits for output or a signal, and returns the signals.
    fn wait(&self, log: &mut LogWriter, timeout: Option<Duration>) -> io::Result<Vec<i32>> {
        poll::wait(&[self.master.as_fd(), self.signal_pipe.as_fd()].map(|it| (it, Interest::Read)), timeout)?;
        self.copy_output(log);
        Ok(self.signal_pipe.caught())
    }

    fn copy_output(&self, log: &mut LogWriter) {
        let mut buffer = [0; 4096];
        for _ in 0..MAX_READS {
            let Ok(count @ 1..) = rustix::io::read(&self.master, &mut buffer) else { return };
            log.write(&buffer[..count]);
        }
    }

    /// Returns whether any descendant is left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.pid => {
                    let by_signal = status.terminating_signal().map(|signal| 128 + signal);
                    self.code = by_signal.or(status.exit_status()).map(|code| code as u8);
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}
