//! The `plain` transport: a bare docker exec, for where no supervisor can run.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use rustix::termios::{Termios, tcgetattr};
use tokio_util::codec::Decoder;

use super::{Result, RunError};
use crate::common::command::caller::{RemoteCommand, Streams};
use crate::common::model::invocation::{Invocation, assignment};
use crate::common::model::record::Record;
use crate::common::model::report;
use crate::common::proto::{Outcome, Refusal};
use crate::common::sys::poll::{self, Interest};
use crate::common::sys::signals::{self, LinuxSignal, Override, SignalPipe};
use crate::common::sys::terminal::{Size, in_foreground, set_modes};
use crate::host::engine::{ExecDemuxer, Piece};
use crate::host::target::docker::{Exec, ExecRequest, ExecState};
use crate::host::target::site_of;

const CHUNK: usize = 32 << 10;
/// Docker drops output that is unread two seconds after the command ends, so dual reads ahead of a
/// slow reader by up to this many chunks.
const SPOOL: usize = 1024;
/// If the reader holds dual up for longer than this when the command ends, the engine may have dropped some output.
const ENGINE_DRAIN: Duration = Duration::from_millis(1500);

pub struct Plain {
    exec: Exec,
    has_terminal: bool,
}

impl Plain {
    pub fn open(job: &RemoteCommand, record: &Record, invocation: &Invocation) -> Result<Self> {
        // A docker exec has a terminal for all three streams, or for none.
        let all_terminals = io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal();
        let has_terminal = job.streams == Streams::Callers && all_terminals && in_foreground(io::stdin());
        // A variable that is not UTF-8 only gives a warning, because the caller may not even know of it.
        let variable = |(name, value): &(OsString, OsString)| {
            let what = format!("the variable {} is left out, because it", name.display());
            text(&assignment(name, value), &what).map_err(report::warn).ok()
        };
        let request = ExecRequest {
            argv: job.argv.iter().map(|word| text(word, "an argument")).collect::<Result<_>>()?,
            environment: job.environment.0.iter().filter_map(variable).collect(),
            directory: Some(text(job.directory.as_os_str(), "the directory's name")?),
            terminal: has_terminal.then(|| Size::of(io::stdin())),
        };
        Ok(Self { exec: site_of(&record.spec).exec(record, request, invocation)?, has_terminal })
    }

    pub fn run(self, streams: Streams) -> Result<std::result::Result<Outcome, Refusal>> {
        let _readers_may_leave = Override::ignore(libc::SIGPIPE);
        let (socket, early, _watch) = self.exec.start()?.into_blocking()?;
        let mut output = Output {
            socket,
            demuxer: (!self.has_terminal).then(ExecDemuxer::default),
            input: BytesMut::new(),
            pieces: Vec::new(),
        };
        output.decode(&early);
        // Input is not read until the command is known to run, because `auto` may yet run it on the host.
        let mut is_open = true;
        while is_open && output.pieces.is_empty() && !self.exec.state().map_err(|_| RunError::Lost)?.has_pid {
            if poll::wait(&[(output.socket.as_fd(), Interest::Read)], Some(Duration::from_millis(2)))
                .is_ok_and(|ready| ready[0])
            {
                is_open = output.read();
            }
        }
        if let Some(refusal) = self.refusal(&output.pieces) {
            return Ok(Err(refusal));
        }
        if let Some(signal) = self.relay(output, streams).map_err(RunError::io("carry the command's streams"))? {
            return Ok(Ok(Outcome::Signal(LinuxSignal::of(signal))));
        }
        match self.ending() {
            Some(ExecState { code: Some(code), .. }) if code != 137 || self.outlived_by_container() => {
                Ok(Ok(Outcome::Code(code as u8)))
            }
            _ => Err(RunError::Lost),
        }
    }

    /// The engine reports a command that it could not start as that command's own output.
    fn refusal(&self, pieces: &[Piece]) -> Option<Refusal> {
        let said = String::from_utf8_lossy(&pieces.first()?.bytes);
        let is_from_engine =
            ["OCI runtime exec failed", "Error: runc", "Error: crun"].iter().any(|start| said.starts_with(start));
        if !is_from_engine || self.ending().is_none_or(|state| state.has_pid || state.code == Some(0)) {
            return None;
        }
        Some(if said.contains("chdir") || said.contains("working directory") {
            Refusal::Directory
        } else if said.contains("not found") || said.contains("no such file") {
            Refusal::NotFound
        } else {
            Refusal::NotRunnable("the command: permission denied".into())
        })
    }

    /// How the command ended. `None` means that the engine knows of no end, so the stream broke for another reason.
    fn ending(&self) -> Option<ExecState> {
        let deadline = Instant::now() + Duration::from_secs(2);
        while Instant::now() < deadline {
            match self.exec.state().ok()? {
                state if !state.is_running && state.code.is_some() => return Some(state),
                _ => std::thread::sleep(Duration::from_millis(5)),
            }
        }
        None
    }

    /// Whether the container still runs. The engine learns of a container's death a moment after that of its commands.
    fn outlived_by_container(&self) -> bool {
        std::thread::sleep(Duration::from_millis(200));
        self.exec.container_runs()
    }

    /// Carries the streams until they end. If it returns a signal, this process should end by that signal.
    fn relay(&self, mut output: Output, streams: Streams) -> io::Result<Option<i32>> {
        // Only a terminal in raw mode needs anything done before a signal ends this process.
        let caught: Vec<i32> =
            if self.has_terminal { [&signals::ENDING[..], &[libc::SIGWINCH]].concat() } else { Vec::new() };
        let signal_pipe = SignalPipe::new(caught)?;
        let _raw = self.has_terminal.then(Raw::enter).transpose()?;
        if self.has_terminal {
            self.exec.resize(Size::of(io::stdin()));
        }
        let (report_error, read_errors) = mpsc::channel::<io::Error>();
        if streams == Streams::Callers && in_foreground(io::stdin()) {
            feed(output.socket.try_clone()?, self.has_terminal, report_error)?;
        } else {
            output.socket.shutdown(Shutdown::Write).unwrap_or(());
        }

        let (spool, pieces) = mpsc::sync_channel::<Piece>(SPOOL);
        let files = [io::stdout().as_fd().try_clone_to_owned()?, io::stderr().as_fd().try_clone_to_owned()?];
        let writer = std::thread::spawn(move || {
            pieces.iter().try_for_each(|Piece { is_stderr, bytes }| {
                poll::write_all(files[usize::from(is_stderr || streams == Streams::ToStderr)].as_fd(), &bytes)
            })
        });
        let (mut is_open, mut may_lack_tail) = (true, false);
        loop {
            let since = Instant::now();
            let is_read = output.pieces.drain(..).all(|piece| spool.send(piece).is_ok());
            may_lack_tail |= since.elapsed() > ENGINE_DRAIN && !self.exec.state().is_ok_and(|state| state.is_running);
            if !is_read || !is_open {
                break;
            }
            if poll::wait(&[(output.socket.as_fd(), Interest::Read), (signal_pipe.as_fd(), Interest::Read)], None)?[0] {
                is_open = output.read();
            }
            for signal in signal_pipe.caught() {
                if signal != libc::SIGWINCH {
                    return Ok(Some(signal));
                }
                self.exec.resize(Size::of(io::stdin()));
            }
        }
        drop(spool);
        match writer.join().unwrap_or(Ok(())) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Some(libc::SIGPIPE)),
            Err(error) => Err(error),
            Ok(()) if let Ok(error) = read_errors.try_recv() => {
                Err(io::Error::other(format!("reading its input failed: {error}")))
            }
            Ok(()) if may_lack_tail => Err(io::Error::other(
                "its reader fell so far behind that the engine may have dropped the end; write it to a file first",
            )),
            Ok(()) => Ok(None),
        }
    }
}

/// Refuses what is not UTF-8, because the engine's JSON would silently turn such bytes into U+FFFD.
fn text(word: &OsStr, what: &str) -> Result<String> {
    word.to_str().map(String::from).ok_or_else(|| RunError::NotUtf8(what.into()))
}

/// Copies stdin to the command. The thread ends with the process.
fn feed(mut socket: UnixStream, has_terminal: bool, errors: mpsc::Sender<io::Error>) -> io::Result<()> {
    let mut stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    std::thread::spawn(move || {
        let mut chunk = vec![0; CHUNK];
        while poll::wait(&[(stdin.as_fd(), Interest::Read)], None).is_ok() {
            match stdin.read(&mut chunk) {
                Ok(count) if count > 0 && socket.write_all(&chunk[..count]).is_ok() => {}
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                // A terminal's error is a hang-up, and `nohup` gives its command an input that cannot be read at all.
                Err(error) if !stdin.is_terminal() && error.raw_os_error() != Some(libc::EBADF) => {
                    let _ = errors.send(error);
                    break;
                }
                _ => break,
            }
        }
        // With a terminal, Docker would take this for the end of the output too.
        if !has_terminal {
            let _ = socket.shutdown(Shutdown::Write);
        }
    });
    Ok(())
}

struct Output {
    socket: UnixStream,
    /// `None` with a terminal, whose output comes without frames.
    demuxer: Option<ExecDemuxer>,
    input: BytesMut,
    pieces: Vec<Piece>,
}

impl Output {
    /// Says whether more may come. Podman resets the connection when stdin is left unread.
    fn read(&mut self) -> bool {
        let mut chunk = [0; CHUNK];
        match self.socket.read(&mut chunk) {
            Ok(count) => {
                self.decode(&chunk[..count]);
                count > 0
            }
            Err(error) => error.kind() == io::ErrorKind::Interrupted,
        }
    }

    fn decode(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
        match &mut self.demuxer {
            Some(demuxer) => self.pieces.extend(std::iter::from_fn(|| demuxer.decode(&mut self.input).ok()?)),
            None if bytes.is_empty() => {}
            None => self.pieces.push(Piece { is_stderr: false, bytes: self.input.split().freeze() }),
        }
    }
}

/// Raw mode on stdin, until it is dropped.
struct Raw(Termios);

impl Raw {
    fn enter() -> io::Result<Self> {
        let saved = tcgetattr(io::stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        set_modes(io::stdin(), &raw).map(|()| Self(saved))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = set_modes(io::stdin(), &self.0);
    }
}
