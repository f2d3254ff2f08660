//! A helper container that shares a compose service's network, and reports whether the service's servers are ready.
//!
//! From there it sees ports that are not published, on any engine, and it needs nothing of the service's image. It ends
//! with the connection to it, and the engine then removes it.

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;

use bytes::BytesMut;
use serde_json::json;
use tokio_util::codec::Decoder;

use super::services::ServiceContainer;
use super::{Engine, helper};
use crate::common::model::logs::OrLog;
use crate::common::model::readiness::Readiness;
use crate::host::engine::ExecDemuxer;
use crate::host::state::Home;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::{Result, TargetError};

const ACTION: &str = "look at a service's ports";

pub struct Probe<'a> {
    engine: &'a Engine,
    name: String,
    socket: UnixStream,
    /// What has come from the socket, and is not a whole frame yet.
    unread: BytesMut,
    demuxer: ExecDemuxer,
    /// The output since the last whole line.
    line: Vec<u8>,
    latest: Option<Readiness>,
}

impl<'a> Probe<'a> {
    pub fn start(engine: &'a Engine, home: &Home, dir: &WorkspaceDir, service: &ServiceContainer) -> Result<Self> {
        let name = format!("{}-probe{:.8}", dir.id, service.id);
        let host_config = json!({ "NetworkMode": network_of(engine, &service.id)?, "CapDrop": ["ALL"] });
        let (mode, body) = (["probe", &service.program], json!({ "HostConfig": host_config }));
        let streams = helper::run_attached(engine, home, &name, &mode, body, ACTION)?;
        let (socket, early, _) = streams.into_blocking()?;
        socket.set_nonblocking(true).map_err(TargetError::io(ACTION))?;
        let (unread, demuxer) = (early[..].into(), ExecDemuxer::default());
        Ok(Self { engine, name, socket, unread, demuxer, line: Vec::new(), latest: None })
    }

    /// The latest report, which is `None` before the first. It does not wait, and fails if the probe has ended.
    pub fn report(&mut self) -> Result<Option<Readiness>> {
        let mut buffer = [0; 4096];
        loop {
            match self.socket.read(&mut buffer) {
                Ok(0) => return Err(TargetError::Refused { action: ACTION, cause: "the probe has ended".into() }),
                Ok(length) => self.unread.extend(&buffer[..length]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(TargetError::io(ACTION)(error)),
            }
        }
        while let Some(piece) = self.demuxer.decode(&mut self.unread).map_err(TargetError::io(ACTION))? {
            if !piece.is_stderr {
                self.line.extend(piece.bytes);
            }
        }
        while let Some(end) = self.line.iter().position(|&byte| byte == b'\n') {
            self.latest = serde_json::from_slice(self.line.drain(..=end).as_slice()).or_log("read a probe's report");
        }
        Ok(self.latest.clone())
    }
}

/// Podman lets no container from outside a pod join one that is in a pod, as podman-compose's are, but it takes the path of
/// a network namespace.
fn network_of(engine: &Engine, id: &str) -> Result<String> {
    let found = if engine.is_podman() { engine.inspect(id)? } else { None };
    let path = found.and_then(|found| found.network_settings?.sandbox_key).filter(|path| !path.is_empty());
    Ok(path.map_or_else(|| format!("container:{id}"), |path| format!("ns:{path}")))
}

impl Drop for Probe<'_> {
    /// The engine would remove it a moment later, by when the caller may have asked for another probe of that name.
    fn drop(&mut self) {
        self.engine.remove_container(&self.name).or_log("remove a probe");
    }
}
