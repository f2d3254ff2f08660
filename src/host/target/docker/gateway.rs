//! The gateway container. It is in the engine's own network namespace, and so can listen on a stack's bridges where a
//! process on the host cannot. It lasts only as long as the connection to it.

use std::os::fd::OwnedFd;

use serde_json::{Value, json};

use super::archive::Archive;
use super::{Engine, host_image, image};
use crate::common::model::invocation::Invocation;
use crate::host::engine::EngineRequest;
use crate::host::state::Home;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::bundle::Bundle;
use crate::host::target::{Connection, Result, TargetError};

const ACTION: &str = "start the gateway container";

/// The streams of a gateway container that has been started. Unlike a `Connection`, they can go to another thread.
pub struct Streams(OwnedFd, Vec<u8>);

impl Streams {
    pub fn into_connection(self) -> Connection {
        Connection::of_exec(self.0, self.1)
    }
}

pub fn name(dir: &WorkspaceDir) -> String {
    format!("{}-gateway", dir.id)
}

pub fn start(home: &Home, dir: &WorkspaceDir, invocation: &Invocation) -> Result<Streams> {
    let (engine, name, image) = (Engine::find(invocation)?, name(dir), host_image::name()?);
    let facts = engine.facts()?;
    let bundle = Bundle::for_engine(home, &facts.architecture).map_err(TargetError::NoSupervisor)?;
    if image::inspect(&engine, &image)?.is_none() {
        host_image::import(&engine)?;
    }
    engine.remove_container(&name)?;
    let body = json!({
        "Image": image,
        "Entrypoint": ([bundle.command(), vec!["gateway".into()]].concat()),
        "AttachStdin": true,
        "OpenStdin": true,
        "StdinOnce": true,
        "StopSignal": "SIGKILL",
        "HostConfig": {
            "NetworkMode": "host",
            "AutoRemove": true,
            "UsernsMode": facts.users.namespace_mode(),
            "CapDrop": ["ALL"],
            // They are for ports below 1024, and for binding to a device before Linux 5.7.
            "CapAdd": ["NET_BIND_SERVICE", "NET_RAW"],
            // The output is the connections' bytes.
            "LogConfig": { "Type": "none" },
        },
    });
    engine.json::<Value>(EngineRequest::new(ACTION, "POST", "/containers/create").query("name", &name).json(&body))?;
    let mut archive = Archive::new();
    archive.bundle(&bundle)?;
    engine.upload(&name, archive)?;
    let attach = EngineRequest::new(ACTION, "POST", &format!("/containers/{name}/attach"));
    let attach = ["stream", "stdin", "stdout", "stderr"].iter().fold(attach, |request, part| request.query(part, 1));
    let (socket, early) = engine.wait_for(engine.client.take_over(attach))?;
    engine.call(EngineRequest::new(ACTION, "POST", &format!("/containers/{name}/start")))?;
    Ok(Streams(socket, early))
}
