//! Docker's exec, which runs one more process in a running container.

pub mod container_end;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use bollard::models::{ExecConfig, ExecInspectResponse, IdResponse};
use serde_json::json;

use self::container_end::{ContainerEnd, Watch};
use super::Engine;
use crate::common::model::logs::OrLog;
use crate::common::model::record::Record;
use crate::common::sys::terminal::Size;
use crate::host::engine::EngineRequest;
use crate::host::target::{Connection, Result, TargetError};

const ACTION: &str = "run a command in the container";
/// Detaching cannot be turned off, and the engine holds the first key back until the next, so these are rare keys.
const DETACH_KEYS: &str = "ctrl-^,ctrl-],ctrl-_,ctrl-@,ctrl-^,ctrl-_,ctrl-]";

#[derive(Default)]
pub struct ExecRequest {
    pub argv: Vec<String>,
    pub environment: Vec<String>,
    /// The default is `/`.
    pub directory: Option<String>,
    pub terminal: Option<Size>,
}

/// An exec that has been created. Nothing runs until it is started.
pub struct Exec {
    engine: Engine,
    id: String,
    has_terminal: bool,
    record: Record,
}

/// The streams of a process in a container. Unlike a `Connection`, they can go to another thread.
pub struct Streams {
    socket: OwnedFd,
    /// The output that has been read from the socket already.
    early: Vec<u8>,
    container_end: Option<ContainerEnd>,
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
        Ok(Exec { engine: self, id, has_terminal, record: record.clone() })
    }

    /// Starts a command, and does not wait for it.
    pub(super) fn exec_detached(&self, record: &Record, argv: Vec<String>) -> Result<()> {
        let request = ExecRequest { argv, ..ExecRequest::default() };
        let id = self.create_exec(&record.id, record.user.as_deref(), request, false)?;
        Ok(self
            .call(EngineRequest::new(ACTION, "POST", &format!("/exec/{id}/start")).json(&json!({ "Detach": true })))?)
    }

    /// Returns the exec's id.
    pub(super) fn create_exec(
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
        let request = EngineRequest::new(ACTION, "POST", &format!("/containers/{container}/exec"));
        Ok(self.json::<IdResponse>(request.json(&config).quick())?.id)
    }

    /// `watched` is the exec's container, if that may have the engine's pids. The streams then end with the container.
    pub(super) fn start_exec(&self, id: &str, has_terminal: bool, watched: Option<&str>) -> Result<Streams> {
        let container_end = watched.map(|container| ContainerEnd::of(self, container)).transpose()?;
        let request = EngineRequest::new(ACTION, "POST", &format!("/exec/{id}/start"));
        let request = request.json(&json!({ "Detach": false, "Tty": has_terminal })).quick();
        Ok(Streams { container_end, ..self.take_streams(request)? })
    }

    pub(super) fn take_streams(&self, request: EngineRequest) -> Result<Streams> {
        let (socket, early) = self.wait_for(self.client.take_over(request))?;
        Ok(Streams { socket, early, container_end: None })
    }

    pub(super) fn exec_state(&self, id: &str) -> Result<ExecState> {
        let request = EngineRequest::new("learn how the command ended", "GET", &format!("/exec/{id}/json"));
        let state: ExecInspectResponse = self.json(request.quick())?;
        Ok(ExecState {
            is_running: state.running == Some(true),
            has_pid: state.pid.is_some_and(|pid| pid > 0),
            code: state.exit_code,
        })
    }
}

/// The record's container, if an exec in it would not end with it unless it is watched.
pub(super) fn watched(record: &Record) -> Option<&str> {
    record.has_engines_pids.then_some(&record.id)
}

impl Exec {
    pub fn start(&self) -> Result<Streams> {
        self.engine.start_exec(&self.id, self.has_terminal, watched(&self.record))
    }

    pub fn state(&self) -> Result<ExecState> {
        self.engine.exec_state(&self.id)
    }

    /// A failure is only logged, because the engine refuses this once the command has ended.
    pub fn resize(&self, size: Size) {
        let request = EngineRequest::new("resize the terminal", "POST", &format!("/exec/{}/resize", self.id));
        self.engine.call(request.query("h", size.rows).query("w", size.columns).quick()).or_log("pass on a resize");
    }

    /// Tells a killed command from a container that died, because both give the command the same exit code.
    pub fn container_runs(&self) -> bool {
        self.engine.runs(&self.record.id).unwrap_or(false)
    }
}

impl Streams {
    pub fn into_connection(self) -> Connection {
        Connection::of_exec(self.socket, self.early, self.container_end)
    }

    /// Returns a blocking socket, the output that has been read already, and a watch to keep while the socket is read.
    pub fn into_blocking(self) -> Result<(UnixStream, Vec<u8>, Option<Watch>)> {
        let socket = UnixStream::from(self.socket);
        let watch = socket
            .set_nonblocking(false)
            .and_then(|()| self.container_end.map(|end| end.watch(socket.as_fd())).transpose());
        Ok((socket, self.early, watch.map_err(TargetError::io(ACTION))?))
    }
}
