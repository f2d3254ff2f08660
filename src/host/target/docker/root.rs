//! Runs a command to its end, usually as root. It is a docker exec, so it has no supervisor and no seccomp filter.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use tokio_util::codec::Decoder;

use super::exec::{Streams, watched};
use super::{Engine, ExecRequest};
use crate::common::model::record::Record;
use crate::common::sys::poll;
use crate::host::engine::{ExecDemuxer, Piece};
use crate::host::target::{Result, TargetError};

/// A script that ends its command when its input closes. The engine cannot signal an exec, but it closes the exec's
/// input when dual ends, by whatever cause. The runtime has made the shell the leader of a process group.
pub const END_WITH_INPUT: &str = r#"exec 3<&0 </dev/null
(trap '' TERM; read -r _ <&3; kill -s TERM 0; sleep 2; kill -s KILL 0) >/dev/null 2>&1 &
exec 3<&-; "$@"; code=$?; kill -s KILL $!; exit $code"#;
/// How long the engine may take to report an exit code after the output has ended.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long one of the supervisor's own small commands may take.
const TASK_TIMEOUT: Duration = Duration::from_secs(60);
const ACTION: &str = "run the command";

impl Engine {
    /// Runs a command of the user's. All of its output goes to stderr. Returns its exit code.
    pub fn run_as_root(self, record: &Record, mut request: ExecRequest) -> Result<i64> {
        request.argv.splice(0..0, ["/bin/sh", "-c", END_WITH_INPUT, "sh"].map(String::from));
        let id = self.create_exec(&record.id, Some("0:0"), request, true)?;
        exchange(self.start_exec(&id, false, watched(record))?, &[], None, |piece| {
            // The engine reports a shell that it could not start as the shell's own output.
            if !piece.bytes.starts_with(b"OCI runtime exec failed") {
                // The caller may have closed stderr, which is no reason to stop the command.
                let _ = poll::write_all(io::stderr().as_fd(), &piece.bytes);
            }
        })?;
        match self.exit_code(&id)? {
            (126 | 127, false) => {
                Err(TargetError::Refused { action: ACTION, cause: "the image has no /bin/sh that runs".into() })
            }
            (code, _) => Ok(code),
        }
    }

    /// Runs one of the supervisor's small commands, and says whether it succeeded.
    pub fn exec_as_root(self, record: &Record, argv: Vec<String>) -> Result<bool> {
        Ok(self.run_task(&record.id, watched(record), Some("0"), argv, &[])?.is_some())
    }

    /// Puts these lines in the container's /etc/hosts, in place of those from the last call. Says whether that worked.
    pub fn set_hosts(self, record: &Record, supervisor: &[String], lines: &str) -> Result<bool> {
        // The lines may be too many for an argument, and not every way to an engine passes on the end of the input.
        let argv = [supervisor, &["hosts".into(), lines.len().to_string()]].concat();
        Ok(self.run_task(&record.id, watched(record), Some("0"), argv, lines.as_bytes())?.is_some())
    }

    /// Returns the command's stdout if it exits with 0. Any other end is logged, and gives `None`.
    pub(super) fn run_task(
        &self,
        container: &str,
        watched: Option<&str>,
        user: Option<&str>,
        argv: Vec<String>,
        input: &[u8],
    ) -> Result<Option<Vec<u8>>> {
        let command = argv.join(" ");
        let id = self.create_exec(container, user, ExecRequest { argv, ..ExecRequest::default() }, true)?;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let keep = |piece: Piece| if piece.is_stderr { stderr.extend(piece.bytes) } else { stdout.extend(piece.bytes) };
        exchange(self.start_exec(&id, false, watched)?, input, Some(TASK_TIMEOUT), keep)?;
        let (code, _) = self.exit_code(&id)?;
        if code != 0 {
            log::warn!(
                "`{command}` exited with {code}: {}",
                String::from_utf8_lossy(&[stdout, stderr].concat()).trim()
            );
            return Ok(None);
        }
        Ok(Some(stdout))
    }

    /// The exit code, and whether the command ever started.
    fn exit_code(&self, id: &str) -> Result<(i64, bool)> {
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while Instant::now() < deadline {
            let state = self.exec_state(id)?;
            match state.code {
                Some(code) if !state.is_running => return Ok((code, state.has_pid)),
                _ => std::thread::sleep(Duration::from_millis(5)),
            }
        }
        Err(TargetError::Refused { action: ACTION, cause: "the connection to the engine broke".into() })
    }
}

/// Returns when the exec's output ends. `timeout` limits each wait for the command.
///
/// A broken connection counts as the end of the output, because Podman resets it. The exit code then tells the rest.
fn exchange(streams: Streams, input: &[u8], timeout: Option<Duration>, mut on_output: impl FnMut(Piece)) -> Result<()> {
    let (mut socket, early, _watch) = streams.into_blocking()?;
    let mut unread = BytesMut::from(&early[..]);
    // macOS refuses these on a socket whose peer has closed, where nothing can block any more.
    let _ = socket.set_write_timeout(timeout).and(socket.set_read_timeout(timeout));
    if let Err(error) = socket.write_all(input) {
        log::warn!("cannot send a command its input: {error}");
    }
    let (mut demuxer, mut chunk) = (ExecDemuxer::default(), [0; 32 << 10]);
    loop {
        while let Some(piece) = demuxer.decode(&mut unread).map_err(TargetError::io(ACTION))? {
            on_output(piece);
        }
        match socket.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(TargetError::io(ACTION)(io::ErrorKind::TimedOut.into()));
            }
            Ok(0) | Err(_) => return Ok(()),
            Ok(count) => unread.extend_from_slice(&chunk[..count]),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::os::unix::net::UnixListener;

    use super::*;
    use crate::common::model::invocation::Invocation;

    /// Plays an engine whose exec prints `output` and exits with `code`. Returns when it has told the code. If
    /// `container_ends`, the exec's connection stays open, as it does on Docker.
    fn play_engine(listener: &UnixListener, output: &[u8], code: i32, container_ends: bool) {
        let mut _open_exec;
        loop {
            let mut client = BufReader::new(listener.accept().unwrap().0);
            let head: Vec<String> =
                (&mut client).lines().map(io::Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            client.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
            let body = if head[0].contains("/wait ") {
                format!(r#"{{"StatusCode": {code}}}"#)
            } else {
                format!(r#"{{"Id": "a", "Running": false, "Pid": 7, "ExitCode": {code}}}"#)
            };
            let response = if head[0].contains("/start ") {
                let head = b"HTTP/1.1 101 -\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n";
                [&head[..], output].concat()
            } else {
                format!("HTTP/1.1 200 -\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into()
            };
            client.get_mut().write_all(&response).unwrap();
            if head[0].contains("/exec/a/json ") {
                return;
            }
            if container_ends && head[0].contains("/start ") {
                _open_exec = client;
            }
        }
    }

    /// Runs `task` against an engine that `play_engine` plays.
    fn with_engine<T>(
        output: &'static [u8],
        code: i32,
        container_ends: bool,
        task: impl FnOnce(Engine) -> Result<T>,
    ) -> T {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("engine");
        let listener = UnixListener::bind(&socket).unwrap();
        let environment = vec![("DOCKER_HOST".into(), format!("unix://{}", socket.display()).into())];
        let engine = Engine::find(&Invocation { environment, ..Default::default() }).unwrap();
        let player = std::thread::spawn(move || play_engine(&listener, output, code, container_ends));
        let outcome = task(engine).unwrap();
        player.join().unwrap();
        outcome
    }

    #[test]
    fn a_task_ends_with_a_container_that_has_the_engines_pids() {
        let record = r#"{"version": 1, "id": "c", "name": "", "shape": {}, "environment": [], "user": null, "build": "",
            "reach": {"Plain": {"why": ""}}, "is_set_up": true, "has_engines_pids": true}"#;
        let record: Record = serde_json::from_str(record).unwrap();
        assert!(!with_engine(b"", 137, true, |engine| engine.exec_as_root(&record, vec!["task".into()])));
    }

    #[test]
    fn a_task_has_succeeded_only_if_it_exits_with_0() {
        let (warning, answer) = (b"\x02\0\0\0\0\0\0\x02no", b"\x01\0\0\0\0\0\0\x02ok");
        for (output, code, expected) in [
            (&b""[..], 137, None),
            (b"", 0, Some("")),
            (warning, 0, Some("")),
            (answer, 0, Some("ok")),
            (answer, 1, None),
        ] {
            let printed =
                with_engine(output, code, false, |engine| engine.run_task("c", None, None, vec!["task".into()], &[]));
            assert_eq!(printed.as_deref(), expected.map(str::as_bytes), "{output:?} {code}");
        }
    }
}
