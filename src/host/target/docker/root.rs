//! Runs a command as root to its end. It is a docker exec, so no supervisor and no filter is above it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use rustix::io::Errno;
use tokio_util::codec::Decoder;

use super::{Engine, Exec, ExecDemuxer, ExecRequest};
use crate::common::model::record::Record;
use crate::common::sys::poll::{self, Interest};
use crate::host::target::{Result, TargetError};

/// The engine cannot signal an exec, but it closes the exec's input when dual ends, by whatever cause.
/// The runtime has made the shell the leader of a process group.
pub const END_WITH_INPUT: &str = r#"exec 3<&0 </dev/null
(trap '' TERM; read -r _ <&3; kill -s TERM 0; sleep 2; kill -s KILL 0) >/dev/null 2>&1 &
exec 3<&-; "$@"; code=$?; kill -s KILL $!; exit $code"#;
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

impl Engine {
    /// All of its output goes to stderr. Returns its exit code.
    pub fn run_as_root(self, record: &Record, mut request: ExecRequest) -> Result<i64> {
        request.argv.splice(0..0, ["/bin/sh", "-c", END_WITH_INPUT, "sh"].map(String::from));
        let exec = self.exec(&Record { user: Some("0:0".into()), ..record.clone() }, request)?;
        let (socket, early) = exec.start()?;
        show(socket.as_fd(), early[..].into()).map_err(TargetError::io("show the command's output"))?;
        exit_code(&exec)
    }
}

fn show(socket: BorrowedFd<'_>, mut input: BytesMut) -> io::Result<()> {
    let (mut demuxer, mut chunk) = (ExecDemuxer::default(), [0; 32 << 10]);
    loop {
        while let Some(piece) = demuxer.decode(&mut input)? {
            // The engine reports a shell that it could not start as the shell's own output.
            if !piece.bytes.starts_with(b"OCI runtime exec failed") {
                // The caller may have closed it, which is no reason to stop the command.
                let _ = poll::write_all(io::stderr().as_fd(), &piece.bytes);
            }
        }
        poll::wait(&[(socket, Interest::Read)], None)?;
        match rustix::io::read(socket, &mut chunk) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            // Podman resets the connection.
            Ok(0) | Err(_) => return Ok(()),
            Ok(count) => input.extend_from_slice(&chunk[..count]),
        }
    }
}

fn exit_code(exec: &Exec) -> Result<i64> {
    let (deadline, action) = (Instant::now() + EXIT_TIMEOUT, "run the command");
    while Instant::now() < deadline {
        let state = exec.state()?;
        match state.code.filter(|_| !state.is_running) {
            Some(126 | 127) if !state.has_pid => {
                return Err(TargetError::Refused { action, cause: "the image has no /bin/sh that runs".into() });
            }
            Some(code) => return Ok(code),
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    }
    Err(TargetError::Refused { action, cause: "the connection to the engine broke".into() })
}
