//! Whose container holds a port of the host's, such as one that a checkout started before dual was in use.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::common::model::invocation::Invocation;
use crate::host::docker::Result;
use crate::host::docker::fixed_ports::FixedPorts;
use crate::host::docker::owner::{Found, OWNER, WORKING_DIRECTORY, real_path};
use crate::host::engine::{Client, EngineError};
use crate::host::state::Home;
use crate::host::state::identity::Identity;

/// The directories that tell which checkout started the container, the surest first. It is `None` if no container
/// publishes the port.
pub async fn directories(home: &Home, port: u16, invocation: &Invocation) -> Result<Option<Vec<PathBuf>>> {
    // A workspace in a pod needs no engine.
    let Ok(engine) = Client::find(invocation) else { return Ok(None) };
    let running = match engine.list("/containers/json").await {
        Err(EngineError::Unreachable { .. } | EngineError::PermissionDenied { .. }) => return Ok(None),
        listed => listed?,
    };
    let is_the_port = |open: &Value| open["Type"] == "tcp" && open["PublicPort"] == port;
    let publishes = |entry: &Value| entry["Ports"].as_array().is_some_and(|all| all.iter().any(is_the_port));
    let Some(container) = running.into_iter().find(publishes).map(Found::new) else { return Ok(None) };
    // A number that the engine has picked is no other checkout's too, so whoever uses it means this container.
    if !FixedPorts::default().of_all(&engine, std::slice::from_ref(&container)).await?.contains_key(&port) {
        return Ok(Some(Vec::new()));
    }
    let label = |name: &str| container.labels[name].as_str().map(Path::new).filter(|path| path.is_absolute());
    let owner = label(OWNER).and_then(|label| Identity::with_label(home, label).ok().flatten()?.present_root(home));
    let mounts = container.details["Mounts"].as_array().into_iter().flatten().filter(|mount| mount["Type"] == "bind");
    let mounted = mounts.filter_map(|mount| mount["Source"].as_str().map(Path::new));
    let directories = match label(WORKING_DIRECTORY).or(label(OWNER)) {
        Some(directory) => vec![real_path(directory)],
        None => mounted.map(real_path).collect(),
    };
    Ok(Some(owner.into_iter().chain(directories).collect()))
}
