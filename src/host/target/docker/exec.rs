//! Docker's exec.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use bollard::exec::ResizeExecOptions;
use bollard::models::ExecConfig;
use hyper::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;

use super::Engine;
use crate::common::model::logs::OrLog;
use crate::common::model::record::Record;
use crate::common::sys::poll::{self, Interest};
use crate::common::sys::terminal::Size;
use crate::host::target::Result;

const HOSTS_TIMEOUT: Duration = Duration::from_secs(60);
/// Detaching cannot be turned off, and the first key is held back until the next. So: a rare one.
const DETACH_KEYS: &str = "ctrl-^,ctrl-],ctrl-_,ctrl-@,ctrl-^,ctrl-_,ctrl-]";

#[derive(Default)]
pub struct ExecRequest {
    pub argv: Vec<String>,
    pub environment: Vec<String>,
    /// `/` unless given.
    pub directory: Option<String>,
    pub terminal: Option<Size>,
}

/// An exec that has been made. Nothing runs until it is started.
pub struct Exec {
    engine: Engine,
    id: String,
    has_terminal: bool,
}

pub struct ExecState {
    pub is_running: bool,
    pub has_pid: bool,
    pub code: Option<i64>,
}

impl Engine {
    pub fn exec(self, record: &Record, request: ExecRequest) -> Result<Exec> {
        let has_terminal = request.terminal.is_some();
        let id = self.create_exec(&record.id, record.user.as_deref(), request, true)?;
        Ok(Exec { engine: self, id, has_terminal })
    }

    pub(super) fn exec_detached(&self, record: &Record, argv: Vec<String>) -> Result<()> {
        let id = self.create_exec(
            &record.id,
            record.user.as_deref(),
            ExecRequest { argv, ..ExecRequest::default() },
            false,
        )?;
        let options = bollard::exec::StartExecOptions { detach: true, ..Default::default() };
        self.call("run a command in the container", self.docker.start_exec(&id, Some(options))).map(drop)
    }

    /// Waits for it, though not for long. Says whether it ended without a word.
    pub fn exec_as_root(self, record: &Record, argv: Vec<String>) -> Result<bool> {
        let id = self.create_exec(&record.id, Some("0"), ExecRequest { argv, ..ExecRequest::default() }, true)?;
        let (socket, early) = Exec { engine: self, id, has_terminal: false }.start()?;
        let ready = poll::wait(&[(socket.as_fd(), Interest::Read)], Some(Duration::from_secs(5)));
        Ok(early.is_empty() && ready.is_ok_and(|ready| ready[0]) && rustix::io::read(&socket, &mut [0]) == Ok(0))
    }

    /// Puts these lines in the container's /etc/hosts, in place of those from the last call. Says whether that worked.
    pub fn set_hosts(self, record: &Record, supervisor: &[String], lines: &str) -> Result<bool> {
        // They may be too many for a command line, and not every way to an engine passes on the end of the input.
        let argv = [supervisor, &["hosts".into(), lines.len().to_string()]].concat();
        let id = self.create_exec(&record.id, Some("0"), ExecRequest { argv, ..ExecRequest::default() }, true)?;
        let (socket, mut said) = Exec { engine: self, id, has_terminal: false }.start()?;
        let mut socket = UnixStream::from(socket);
        let mut exchange = || {
            socket.set_nonblocking(false)?;
            socket.set_write_timeout(Some(HOSTS_TIMEOUT)).and(socket.set_read_timeout(Some(HOSTS_TIMEOUT)))?;
            socket.write_all(lines.as_bytes())?;
            socket.read_to_end(&mut said)
        };
        Ok(exchange().or_log("send the host's names").is_some() && said.is_empty())
    }

    fn create_exec(
        &self,
        container: &str,
        user: Option<&str>,
        request: ExecRequest,
        is_attached: bool,
    ) -> Result<String> {
        let config = ExecConfig {
            attach_stdin: Some(is_attached),
            attach_stdout: Some(is_attached),
            attach_stderr: Some(is_attached),
            tty: Some(request.terminal.is_some()),
            console_size: request.terminal.map(|size| vec![size.rows.into(), size.columns.into()]),
            detach_keys: request.terminal.map(|_| DETACH_KEYS.into()),
            cmd: Some(request.argv),
            env: Some(request.environment),
            working_dir: Some(request.directory.unwrap_or_else(|| "/".into())),
            user: user.map(String::from),
            ..ExecConfig::default()
        };
        Ok(self.call("run a command in the container", self.with_short_timeout().create_exec(container, config))?.id)
    }
}

impl Exec {
    /// Returns the exec's socket and what has been read from it already. bollard's `start_exec`
    /// would keep the socket, and its decoder drops bytes of a terminal's output.
    pub fn start(&self) -> Result<(OwnedFd, Vec<u8>)> {
        let upgrade = async {
            let body = serde_json::json!({ "Detach": false, "Tty": self.has_terminal }).to_string();
            let request = Request::post(format!("/exec/{}/start", self.id))
                .header(header::CONTENT_TYPE, "application/json")
                .header(header::CONNECTION, "Upgrade")
                .header(header::UPGRADE, "tcp")
                .body(bollard::body_full(body.into()))?;
            let response = self.engine.connector.ask(request, StatusCode::SWITCHING_PROTOCOLS).await?;
            let upgraded = hyper::upgrade::on(response).await?.downcast::<TokioIo<tokio::net::UnixStream>>();
            let parts = upgraded.map_err(|_| io::Error::other("the connection was not given back"))?;
            Ok((parts.io.into_inner().into_std()?.into(), parts.read_buf.to_vec()))
        };
        self.engine.call("run a command in the container", upgrade)
    }

    pub fn state(&self) -> Result<ExecState> {
        let state =
            self.engine.call("learn how the command ended", self.engine.with_short_timeout().inspect_exec(&self.id))?;
        Ok(ExecState {
            is_running: state.running == Some(true),
            has_pid: state.pid.is_some_and(|pid| pid > 0),
            code: state.exit_code,
        })
    }

    /// It fails once the command has ended, which is no matter.
    pub fn resize(&self, size: Size) {
        let options = ResizeExecOptions { height: size.rows, width: size.columns };
        let _ = self.engine.run(self.engine.with_short_timeout().resize_exec(&self.id, options));
    }

    /// A container that dies under a command gives it the exit code of a kill.
    pub fn container_runs(&self, record: &Record) -> bool {
        self.engine.runs(&record.id).unwrap_or(false)
    }
}
