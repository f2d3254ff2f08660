//! The socket container. It holds the workspace's guarded socket in a volume, from which a stack's containers mount it.
//!
//! A socket on the host would not do. An engine in a virtual machine cannot mount one, and a mount keeps the socket that
//! was there when its container started, so a daemon that came back with a new socket would have no clients.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::exec::Streams;
use super::helper;
use super::{Engine, ExecRequest, container};
use crate::common::model::invocation::Invocation;
use crate::host::engine::EngineRequest;
use crate::host::state::Home;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::target::{Result, State, TargetError};

const ACTION: &str = "start the socket container";
const ENDING: &str = "-socket";
const FILE_NAME: &str = "docker.sock";
/// A new volume takes this directory's mode from the image, and so any user can write there.
const DIRECTORY: &str = "/tmp";
/// Under a rootless engine, root would be the user, whose `pkill dual` would then end the process.
const USER: &str = "65532:65532";

pub struct Connected {
    /// The socket's path on the engine's machine.
    pub socket: PathBuf,
    pub started_at: String,
    pub streams: Streams,
}

/// The name of the container, and of its volume.
pub fn name(dir: &WorkspaceDir) -> String {
    format!("{}{ENDING}", dir.id)
}

/// The name of the volume, if a mount's source is the guarded socket of some workspace.
pub fn volume_of(source: &Path) -> Option<&str> {
    let name = source.parent()?.parent()?.file_name()?.to_str()?;
    (source.ends_with(FILE_NAME) && name.starts_with("dual-") && name.ends_with(ENDING)).then_some(name)
}

/// Starts the container unless it runs, and opens a connection to its first process.
pub fn connect(home: &Home, dir: &WorkspaceDir, invocation: &Invocation) -> Result<Connected> {
    let (engine, name) = (Engine::find(invocation)?, name(dir));
    let found = match engine.inspect(&name)? {
        Some(found) if matches!(container::state(&found), State::Running | State::Paused) => found,
        _ => {
            let labels = helper::labels(home, &name);
            let volume =
                json!({ "Type": "volume", "Source": name, "Target": DIRECTORY, "VolumeOptions": { "Labels": labels } });
            let body = json!({
                "User": USER,
                "HostConfig": { "NetworkMode": "none", "CapDrop": ["ALL"], "Mounts": [volume] },
            });
            helper::create(&engine, home, &name, &["hold-socket", &format!("{DIRECTORY}/{FILE_NAME}")], body)?;
            engine.call(EngineRequest::new(ACTION, "POST", &format!("/containers/{name}/start")))?;
            engine.inspect(&name)?.ok_or(TargetError::StoppedAtOnce)?
        }
    };
    let volume = found.mounts.iter().flatten().find_map(|mount| mount.source.as_ref());
    let socket = Path::new(volume.ok_or_else(|| TargetError::Foreign(name.clone()))?).join(FILE_NAME);
    // The container may be another build's, and so have its supervisor at another path.
    let mut argv = found.config.and_then(|config| config.entrypoint).unwrap_or_default();
    argv.splice(argv.len().saturating_sub(2).., ["join-socket".into()]);
    let exec = engine.create_exec(&name, Some(USER), ExecRequest { argv, ..ExecRequest::default() }, true)?;
    let streams = engine.start_exec(&exec, false, None)?;
    let started_at = found.state.and_then(|state| state.started_at).unwrap_or_default();
    Ok(Connected { socket, started_at, streams })
}
